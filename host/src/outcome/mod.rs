//! Checks what a module answered and builds the outputs from it. Nothing in an answer is trusted.

use std::sync::Arc;

use sealpipe_core::{Events, Limits, Original, Outputs, Reject};
use sealpipe_json::{Indexer, Splice};

use crate::bindings::exports::sealpipe::module::transform as wit;
use crate::fault::Fault;

const MAX_MESSAGE_CHARS: usize = 300;

/// A call that went well.
#[derive(Default)]
pub struct Answer {
    pub outputs: Outputs,
    pub filtered: usize,
    pub counts: Vec<wit::Count>,
}

impl Answer {
    /// Joins the answers to parts of one batch.
    pub fn append(&mut self, Self { outputs, filtered, counts }: Self) {
        Arc::make_mut(&mut self.outputs.events)
            .extend_from(&outputs.events, 0..outputs.events.len());
        for (name, records) in outputs.named {
            output_named(&mut self.outputs.named, &name, &records)
                .extend_from(&records, 0..records.len());
        }
        self.outputs.rejects.extend(outputs.rejects);
        self.filtered += filtered;
        self.counts.extend(counts);
    }
}

/// Whether a name is fit for a reason code, an output or a metric.
pub fn is_code(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

pub struct Reader<'a> {
    pub events: &'a Arc<Events>,
    pub outputs: &'a [String],
    pub indexer: &'a mut Indexer,
    pub limits: &'a Limits,
    /// The module may only emit its events as they are.
    pub only_routes: bool,
}

impl Reader<'_> {
    pub fn read(mut self, outcome: wit::Outcome) -> Result<Answer, Fault> {
        if outcome.verdicts.len() != self.events.len() {
            return Err(Fault::Misuse("did not give one verdict for each event"));
        }
        if outcome.counts.iter().any(|count| !is_code(&count.name) || count.rule.len() > 128) {
            return Err(Fault::Misuse("misnamed a count"));
        }
        if self.only_routes && outcome.verdicts.contains(&wit::Verdict::Keep) {
            return Err(Fault::Misuse("kept an event, and has no main output"));
        }
        let mut is_left_out: Vec<_> =
            outcome.verdicts.iter().map(|verdict| *verdict == wit::Verdict::Filter).collect();
        let outputs = Outputs {
            events: self.kept(&outcome)?,
            named: self.named(&outcome.emitted, &mut is_left_out)?,
            rejects: self.rejects(&outcome.verdicts, outcome.rejections)?,
        };
        let filtered = is_left_out.into_iter().filter(|is_left_out| *is_left_out).count();
        Ok(Answer { outputs, filtered, counts: outcome.counts })
    }

    /// Masks and digests can be longer than what they replace.
    fn max_bytes(&self) -> usize {
        (4 * self.limits.max_event_bytes.bytes()).clamp(1 << 20, 2 * Limits::LARGEST_EVENT)
    }

    fn kept(&mut self, outcome: &wit::Outcome) -> Result<Arc<Events>, Fault> {
        let (events, max_bytes) = (self.events, self.max_bytes());
        if outcome.splices.is_empty()
            && outcome.verdicts.iter().all(|verdict| *verdict == wit::Verdict::Keep)
        {
            return Ok(events.clone());
        }
        let documents = events.documents();
        let room = documents.text.len() + outcome.spliced_text.len();
        let mut kept = Events::with_capacity(events.origin().clone(), room, documents.nodes.len());
        let mut edits = outcome.splices.chunk_by(|a, b| a.event == b.event).peekable();
        let mut new_text = &outcome.spliced_text[..];
        let (mut untouched_from, mut resolved) = (0, Vec::new());
        for (index, verdict) in outcome.verdicts.iter().enumerate() {
            let is_kept = *verdict == wit::Verdict::Keep;
            let splices = edits.next_if(|splices| is_kept && splices[0].event as usize == index);
            if is_kept && splices.is_none() {
                continue;
            }
            kept.extend_from(events, untouched_from..index);
            untouched_from = index + 1;
            if let Some(splices) = splices {
                resolve(splices, documents.line(index).len(), &mut new_text, &mut resolved)
                    .ok_or(Fault::Misuse("spliced outside its event"))?;
                kept.push_spliced(self.indexer, max_bytes, (events, index), &resolved)
                    .map_err(Fault::BadJson)?;
            }
        }
        kept.extend_from(events, untouched_from..events.len());
        match edits.next() {
            Some(_) => Err(Fault::Misuse(
                "gave splices out of order, or for an event that it did not keep",
            )),
            None => Ok(Arc::new(kept)),
        }
    }

    /// An event that is emitted unchanged keeps its index, and does not count as left out.
    fn named(
        &mut self,
        emitted: &[wit::Emitted],
        is_left_out: &mut [bool],
    ) -> Result<Vec<(String, Events)>, Fault> {
        let max_bytes = self.max_bytes();
        let mut named: Vec<(String, Events)> = Vec::new();
        for record in emitted {
            let event = (!self.events.is_empty()).then_some(record.event as usize);
            if !self.outputs.contains(&record.output) || event >= Some(self.events.len()) {
                return Err(Fault::Misuse("emitted on an undeclared output, or for no event"));
            }
            let output = output_named(&mut named, &record.output, self.events);
            if let Some(event) =
                event.filter(|&event| self.events.documents().line(event) == record.json)
            {
                output.extend_from(self.events, event..event + 1);
                is_left_out[event] = false;
                continue;
            } else if self.only_routes {
                return Err(Fault::Misuse("changed an event, and may only route it"));
            }
            let offset = event.map_or(0, |event| self.events.offset(event));
            output
                .push_with(self.indexer, max_bytes, offset, |text| {
                    text.extend_from_slice(&record.json)
                })
                .map_err(Fault::BadJson)?;
        }
        Ok(named)
    }

    fn rejects(
        &self,
        verdicts: &[wit::Verdict],
        rejections: Vec<wit::Rejection>,
    ) -> Result<Vec<Reject>, Fault> {
        let rejected =
            || (0..verdicts.len()).filter(|&index| verdicts[index] == wit::Verdict::Reject);
        if rejected().count() != rejections.len()
            || rejections.iter().any(|rejection| !is_code(&rejection.reason))
        {
            return Err(Fault::Misuse("did not give one reason code for each rejected event"));
        }
        let reject = |(index, rejection): (usize, wit::Rejection)| {
            let message: String = rejection.message.chars().take(MAX_MESSAGE_CHARS).collect();
            let mut reject = Reject::event(self.events, index, rejection.reason, message);
            if let (true, Original::Bytes(bytes)) = (rejection.barred, &mut reject.original) {
                reject.original = Original::Barred(std::mem::take(bytes));
            }
            reject
        };
        Ok(rejected().zip(rejections).map(reject).collect())
    }
}

/// The events of one named output, added to the list if they are the first.
fn output_named<'a>(
    named: &'a mut Vec<(String, Events)>,
    name: &str,
    like: &Events,
) -> &'a mut Events {
    let at = named.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
        named.push((name.to_owned(), Events::new(like.origin().clone())));
        named.len() - 1
    });
    &mut named[at].1
}

/// `None` if the splices overlap or reach outside the event or their text.
fn resolve<'a>(
    splices: &[wit::Splice],
    event_bytes: usize,
    new_text: &mut &'a [u8],
    resolved: &mut Vec<Splice<'a>>,
) -> Option<()> {
    resolved.clear();
    let mut done = 0;
    for splice in splices {
        let (start, end) = (splice.start as usize, splice.end as usize);
        if ![done, start, end, event_bytes].is_sorted() {
            return None;
        }
        resolved.push((start..end, new_text.split_off(..splice.length as usize)?));
        done = end;
    }
    Some(())
}

#[cfg(test)]
mod fuzz;
