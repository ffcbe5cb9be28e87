//! One event as a module sees it, and what the module can do about it.

use sealpipe_json::{Documents, Editor, Value};

use crate::Transform;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Pass it on, with any edits.
    Keep,
    /// Leave it out on purpose. No record is kept.
    Filter,
    /// Send a reject record to `NAME.dropped`. Edits are discarded.
    Reject(Reason),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub code: &'static str,
    pub message: String,
    pub barred: bool,
}

impl Reason {
    /// The code is in snake case. The message is stored in the clear, so it must not quote the event.
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), barred: false }
    }

    /// The event must not be kept, even encrypted, except for a break-glass key.
    pub fn barred(self) -> Self {
        Self { barred: true, ..self }
    }
}

pub struct Event<'a> {
    text: &'a [u8],
    root: Value<'a>,
    effects: &'a mut Effects,
}

impl<'a> Event<'a> {
    /// The event's object, as it arrived. Edits do not show in it.
    pub fn root(&self) -> Value<'a> {
        self.root
    }

    /// The event's JSON text, as it arrived.
    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// Its place in the batch that [`Transform::prepare`] saw.
    pub fn index(&self) -> usize {
        self.effects.event
    }

    pub fn edit(&mut self) -> &mut Editor {
        &mut self.effects.editor
    }

    /// See [`Effects::emit`].
    pub fn emit(&mut self, output: &str, json: Vec<u8>) {
        self.effects.emit(output, json);
    }

    /// See [`Effects::count`].
    pub fn count(&mut self, name: &'static str, rule: &str) {
        self.effects.count(name, rule);
    }

    pub fn effects(&mut self) -> &mut Effects {
        self.effects
    }
}

/// What comes of a call, besides the verdicts.
#[derive(Default)]
pub struct Effects {
    event: usize,
    editor: Editor,
    pub(crate) emitted: Vec<Emitted>,
    pub(crate) counts: Vec<Count>,
}

impl Effects {
    /// Sends a JSON object to one of [`Transform::outputs`], whatever the verdict.
    pub fn emit(&mut self, output: &str, json: Vec<u8>) {
        self.emitted.push(Emitted { output: output.to_owned(), event: self.event, json });
    }

    /// Adds one to the metric `module_NAME_total` for this rule. Neither may come from an event.
    pub fn count(&mut self, name: &'static str, rule: &str) {
        match self.counts.iter_mut().find(|count| count.rule == rule && count.name == name) {
            Some(count) => count.amount += 1,
            None => self.counts.push(Count { name, rule: rule.to_owned(), amount: 1 }),
        }
    }
}

pub(crate) struct Emitted {
    pub output: String,
    pub event: usize,
    pub json: Vec<u8>,
}

pub(crate) struct Count {
    pub name: &'static str,
    pub rule: String,
    pub amount: u32,
}

/// Runs a transform over a batch, and reports each event's verdict with the edits that go with it.
pub(crate) fn run<T: Transform>(
    transform: &mut T,
    batch: Documents<'_>,
    mut report: impl FnMut(usize, Verdict, &mut Editor),
) -> Effects {
    let mut effects = Effects::default();
    transform.prepare(batch);
    for (index, root) in batch.roots().enumerate() {
        effects.event = index;
        let verdict =
            transform.apply(&mut Event { text: batch.line(index), root, effects: &mut effects });
        if verdict != Verdict::Keep {
            effects.editor.clear();
        }
        report(index, verdict, &mut effects.editor);
    }
    effects
}
