//! Reads a sink's output beside the audit log, and tells which modules handled which lines.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::ops::RangeInclusive;

use sealpipe_core::ModuleStamp;
use sealpipe_policy::Digest;

use super::boundaries::Boundary;

/// Lines of output, counted from 1, that the same modules handled.
pub struct Stretch {
    pub lines: RangeInclusive<u64>,
    /// `None` before the first boundary that the output holds.
    pub modules: Option<Vec<ModuleStamp>>,
}

/// `log` may hold other events, and repeats. `output` is in the order in which the sink wrote it.
pub fn trace(sink: &str, log: impl BufRead, output: impl BufRead) -> io::Result<Vec<Stretch>> {
    let mut waiting = boundaries_of(sink, log)?;
    let (mut stretches, mut current) = (Vec::<Stretch>::new(), None::<(Boundary, u64)>);
    for (number, line) in (1..).zip(output.split(b'\n')) {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii_end();
        // Equal events have equal digests, so within a stream the position decides.
        let is_due = |next: &Boundary| match &current {
            Some((last, from)) if last.stream == next.stream => {
                next.position.checked_sub(last.position) == Some(number - from)
            }
            _ => true,
        };
        let opened = waiting
            .get_mut(&Digest::of(line).0)
            .and_then(|candidates| Some(candidates.remove(candidates.iter().position(is_due)?)));
        match (opened, stretches.last_mut()) {
            (None, Some(last)) => last.lines = *last.lines.start()..=number,
            (opened, _) => {
                let modules = opened.as_ref().map(|boundary| boundary.modules.clone());
                stretches.push(Stretch { lines: number..=number, modules });
                current = opened.map(|boundary| (boundary, number));
            }
        }
    }
    Ok(stretches)
}

/// By the digest of their first event.
fn boundaries_of(sink: &str, log: impl BufRead) -> io::Result<HashMap<[u8; 32], Vec<Boundary>>> {
    let mut found = HashMap::<_, Vec<Boundary>>::new();
    for line in log.split(b'\n') {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let Ok(boundary) = serde_json::from_slice::<Boundary>(line) else { continue };
        let known = found.entry(boundary.first_event_digest.0).or_default();
        let is_repeat = |other: &Boundary| {
            (&other.stream, other.position) == (&boundary.stream, boundary.position)
        };
        if boundary.sink == sink && !known.iter().any(is_repeat) {
            known.push(boundary);
        }
    }
    Ok(found)
}
