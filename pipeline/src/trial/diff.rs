//! Runs two modules on the same events, and counts how their verdicts and outputs differ.
//!
//! - It reports where and how, never a value. [`withheld`](super::withheld) decides about keys.
//! - Memory does not grow with the input, but for the words that were redacted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use sealpipe_core::{Events, Outputs};
use sealpipe_json::{Indexer, Kind, Value};
use serde_json::json;

use super::withheld::{Withheld, is_like_a_name};
use super::{Trial, Trials};
use crate::SingleModule;

/// Further places are counted under a path of one hidden key.
const MAX_PLACES: usize = 10_000;
const MAX_EXAMPLES: usize = 3;
const HIDDEN: &str = "*";
const EVENTS: &str = "event";

#[derive(Default)]
pub struct Differences {
    titles: [String; 2],
    events: u64,
    differing: u64,
    malformed: usize,
    verdicts: BTreeMap<String, Tally>,
    places: BTreeMap<Place, Tally>,
    /// The places as they may be shown. Two that then look alike stay apart, as their counts overlap.
    shown: Vec<(Place, Tally)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    change: &'static str,
    output: String,
    path: Vec<Step>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Key(String),
    Element,
}

/// The events that it applies to, by their numbers from 1. Number 0 is the end of the input.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Tally {
    count: u64,
    last: Option<u64>,
    examples: Vec<u64>,
}

/// What one version made of one event.
#[derive(Default)]
struct Handled<'a> {
    kept: Option<Value<'a>>,
    rejected_for: Option<&'a str>,
    records: BTreeMap<&'a str, Vec<Value<'a>>>,
}

impl Trials {
    pub fn diff(&self, old: &SingleModule, new: &SingleModule) -> anyhow::Result<Differences> {
        let mut trials = [self.start(old)?, self.start(new)?];
        let mut found =
            Differences { titles: trials.each_ref().map(Trial::title), ..Differences::default() };
        let (mut input, mut withheld) = (self.read(&trials[0])?, Withheld::default());
        while let Some(batches) = input.next_batches()? {
            for batch in batches {
                let outputs = [trials[0].process(&batch)?, trials[1].process(&batch)?];
                let mut by_offset = outputs.each_ref().map(by_offset);
                for (index, event) in batch.documents().roots().enumerate() {
                    let both = by_offset
                        .each_mut()
                        .map(|side| side.remove(&batch.offset(index)).unwrap_or_default());
                    both.iter()
                        .flat_map(|side| side.kept)
                        .for_each(|kept| withheld.compare(event, kept));
                    found.events += 1;
                    found.differing += u64::from(found.compare(found.events, Some(event), &both));
                }
            }
        }
        found.malformed = input.malformed;
        let last = [trials[0].finish()?, trials[1].finish()?]
            .map(|named| Outputs { named, ..Outputs::default() });
        found.compare(
            0,
            None,
            &last.each_ref().map(|side| by_offset(side).remove(&0).unwrap_or_default()),
        );

        for (mut place, tally) in std::mem::take(&mut found.places) {
            for step in &mut place.path {
                if let Step::Key(key) = step
                    && (withheld.hides(key) || redacts(&mut trials, key)?)
                {
                    *key = HIDDEN.into();
                }
            }
            found.shown.push((place, tally));
        }
        found.shown.sort();
        Ok(found)
    }
}

/// Whether either version would take this text out of a value, had it stood in one.
fn redacts(trials: &mut [Trial; 2], text: &str) -> anyhow::Result<bool> {
    let mut probe = Events::default();
    probe.push_record(&mut Indexer::new(2), 0, &json!({"note": text}));
    let probe = Arc::new(probe);
    for trial in trials {
        let kept = trial.process(&probe)?.events;
        if kept.documents().roots().any(|event| !event.walk().any(|node| node.is(text))) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn by_offset(outputs: &Outputs) -> HashMap<u64, Handled<'_>> {
    let mut handled = HashMap::<_, Handled<'_>>::new();
    for (index, event) in outputs.events.documents().roots().enumerate() {
        handled.entry(outputs.events.offset(index)).or_default().kept = Some(event);
    }
    for reject in &outputs.rejects {
        handled.entry(reject.offset).or_default().rejected_for = Some(&reject.reason);
    }
    for (output, records) in &outputs.named {
        for (index, record) in records.documents().roots().enumerate() {
            let of_event = handled.entry(records.offset(index)).or_default();
            of_event.records.entry(output).or_default().push(record);
        }
    }
    handled
}

impl Handled<'_> {
    fn verdict(&self) -> String {
        match (self.kept, self.rejected_for) {
            (Some(_), _) => "kept".into(),
            (_, Some(reason)) => format!("rejected ({reason})"),
            _ => "filtered".into(),
        }
    }
}

impl Differences {
    pub fn is_empty(&self) -> bool {
        self.verdicts.is_empty() && self.shown.is_empty()
    }

    /// True if they differ.
    fn compare(
        &mut self,
        number: u64,
        input: Option<Value<'_>>,
        [old, new]: &[Handled<'_>; 2],
    ) -> bool {
        let mut differs = old.verdict() != new.verdict();
        if differs {
            let change = format!("{} -> {}", old.verdict(), new.verdict());
            self.verdicts.entry(change).or_default().add(number);
        }
        let mut walk = |output: &str, values| {
            let mut place = Place { change: "", output: output.into(), path: Vec::new() };
            differs |= self.walk(number, &mut place, values);
        };
        if old.kept.is_some() && new.kept.is_some() {
            walk(EVENTS, [input, old.kept, new.kept]);
        }
        for output in old.records.keys().chain(new.records.keys()).collect::<BTreeSet<_>>() {
            let [old, new] =
                [old, new].map(|side| side.records.get(output).map_or(&[][..], Vec::as_slice));
            for at in 0..old.len().max(new.len()) {
                walk(output, [None, old.get(at).copied(), new.get(at).copied()]);
            }
        }
        differs
    }

    /// `values` stand at one place in the input, the old output and the new one.
    fn walk(&mut self, number: u64, place: &mut Place, values: [Option<Value<'_>>; 3]) -> bool {
        let [input, old, new] = values.map(|value| value.map(Value::raw));
        if old == new {
            return false;
        }
        let mut is_explained = false;
        let mut descend = |step, values| {
            place.path.push(step);
            is_explained |= self.walk(number, place, values);
            place.path.pop();
        };
        match [values[1], values[2]].map(|value| value.map(Value::kind)) {
            [Some(Kind::Object), Some(Kind::Object)] => {
                let mut members = BTreeMap::<_, [_; 3]>::new();
                for (side, object) in values.iter().enumerate() {
                    for (key, value) in object.iter().flat_map(|object| object.members()) {
                        members.entry(key.decoded()).or_default()[side] = Some(value);
                    }
                }
                for (key, values) in members {
                    let name = str::from_utf8(&key).ok().filter(|_| is_like_a_name(&key));
                    descend(Step::Key(name.unwrap_or(HIDDEN).into()), values);
                }
            }
            [Some(Kind::Array), Some(Kind::Array)] => {
                let mut lists = values.map(|list| list.into_iter().flat_map(Value::elements));
                while let values = lists.each_mut().map(Iterator::next)
                    && values.iter().any(Option::is_some)
                {
                    descend(Step::Element, values);
                }
            }
            _ => {}
        }
        if !is_explained {
            let change = match (old, new) {
                (_, None) if input.is_none() => "added only by OLD",
                (None, _) if input.is_none() => "added only by NEW",
                (None, _) if new == input => "removed only by OLD",
                (_, None) if old == input => "removed only by NEW",
                _ if new == input => "changed only by OLD",
                _ if old == input => "changed only by NEW",
                _ => "different in each",
            };
            let mut place = Place { change, ..place.clone() };
            if self.places.len() >= MAX_PLACES && !self.places.contains_key(&place) {
                place.path = vec![Step::Key(HIDDEN.into())];
            }
            self.places.entry(place).or_default().add(number);
        }
        true
    }
}

impl Tally {
    fn add(&mut self, number: u64) {
        if self.last.replace(number) != Some(number) {
            self.count += 1;
            self.examples.push(number);
            self.examples.truncate(MAX_EXAMPLES);
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, what: &str) -> fmt::Result {
        let name =
            |number: &u64| if *number == 0 { "the end".into() } else { format!("#{number}") };
        let examples: Vec<_> = self.examples.iter().map(name).collect();
        writeln!(f, "{:>9}  {what}  (at {})", self.count, examples.join(", "))
    }
}

impl fmt::Display for Differences {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { titles: [old, new], events, differing, malformed, .. } = self;
        writeln!(f, "OLD  {old}\nNEW  {new}\n{differing} of {events} events come out differently")?;
        if *malformed > 0 {
            writeln!(f, "{malformed} malformed lines reached neither module")?;
        }
        if !self.verdicts.is_empty() {
            writeln!(f, "\nverdicts")?;
        }
        self.verdicts.iter().try_for_each(|(change, tally)| tally.write(f, change))?;
        let mut heading = "";
        for (Place { change, output, path }, tally) in &self.shown {
            if std::mem::replace(&mut heading, change) != *change {
                writeln!(f, "\n{change}")?;
            }
            let steps = path.iter().map(|step| match step {
                Step::Key(key) => format!(".{key}"),
                Step::Element => "[]".into(),
            });
            tally.write(f, &format!("{output}{}", steps.collect::<String>()))?;
        }
        Ok(())
    }
}
