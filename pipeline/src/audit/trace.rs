//! Reads a sink's output beside the audit log, and tells which modules handled which lines.
//!
//! Equal events have equal digests. Within a stream a boundary's position decides between them, and
//! where nothing does, the lines in doubt are reported as unknown rather than guessed at.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead};
use std::ops::RangeInclusive;

use sealpipe_core::ModuleStamp;
use sealpipe_policy::Digest;

use super::boundaries::Boundary;

/// Lines of output, counted from 1, that the same modules handled.
pub struct Stretch {
    pub lines: RangeInclusive<u64>,
    /// `None` if the boundaries do not tell.
    pub modules: Option<Vec<ModuleStamp>>,
}

/// `log` may hold other events, and repeats. `output` is in the order in which the sink wrote it.
pub fn trace(sink: &str, log: impl BufRead, output: impl BufRead) -> io::Result<Vec<Stretch>> {
    let boundaries = boundaries_of(sink, log)?;
    let mut lines_with: HashMap<_, Vec<u64>> =
        boundaries.iter().map(|boundary| (boundary.first_event_digest.0, Vec::new())).collect();
    let mut total = 0;
    for line in output.split(b'\n') {
        total += 1;
        if let Some(lines) = lines_with.get_mut(&Digest::of(bare(&line?)).0) {
            lines.push(total);
        }
    }

    let (mut starts, mut placed) = (BTreeMap::from([(1, None)]), None::<(&Boundary, u64)>);
    for boundary in &boundaries {
        let lines = &lines_with[&boundary.first_event_digest.0];
        let lines =
            &lines[lines.partition_point(|&line| placed.is_some_and(|(_, at)| line <= at))..];
        let expected = match placed {
            Some((last, at)) if last.stream == boundary.stream => {
                Some(at.saturating_add(boundary.position - last.position))
            }
            Some(_) => None,
            None => (boundary.position == 0).then_some(1),
        };
        let exact = expected.filter(|line| lines.binary_search(line).is_ok());
        // The boundary is somewhere from `first` to `last`.
        let (first, last) = (exact.or(lines.first().copied()), exact.or(lines.last().copied()));
        if let Some(doubt) = first.into_iter().chain(expected).min() {
            starts.split_off(&doubt);
            starts.insert(doubt, None);
        }
        if let Some(line) = last {
            starts.insert(line, Some(&boundary.modules));
            placed = Some((boundary, line));
        }
    }
    starts.retain(|&line, _| line <= total);
    let ends = starts.keys().skip(1).map(|next| next - 1).chain([total]);
    let stretches = starts.iter().zip(ends);
    Ok(stretches
        .map(|((&start, modules), end)| Stretch { lines: start..=end, modules: modules.cloned() })
        .collect())
}

/// Stream by stream, each in the order of its positions.
fn boundaries_of(sink: &str, log: impl BufRead) -> io::Result<Vec<Boundary>> {
    let (mut streams, mut found) = (HashMap::new(), BTreeMap::new());
    for line in log.split(b'\n') {
        let boundary = serde_json::from_slice::<Boundary>(bare(&line?)).ok();
        if let Some(boundary) = boundary.filter(|boundary| boundary.sink == sink) {
            let next = streams.len();
            let stream = *streams.entry(boundary.stream.clone()).or_insert(next);
            found.insert((stream, boundary.position), boundary);
        }
    }
    Ok(found.into_values().collect())
}

fn bare(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

#[test]
fn lines_are_attributed_only_where_the_boundaries_leave_no_doubt() {
    // Each boundary is a stream, a position, its first line and a version. Each letter is a line.
    for (case, boundaries, output, want) in [
        ("a swap", "s0a1 s2c2", "abcd", "1122"),
        ("recorded out of order, and twice", "s2c2 s0a1 s2c2", "abcd", "1122"),
        ("equal events", "s0a1 s2a2", "aaaa", "1122"),
        ("an earlier file left out", "s0a1 s2c2", "bcd", "?22"),
        ("a restart", "s0a1 t0c2", "abcd", "1122"),
        ("repeats after a crash", "s0a1 t0b2", "abcbcd", "1??222"),
        ("a crash before the boundary's event", "s0a1 s2c2 t0d3", "abd", "113"),
        ("a boundary's event is missing", "s0a1 s2c2", "abde", "11??"),
    ] {
        let record = |word: &str| {
            let [stream, position, first, version] = [0, 1, 2, 3].map(|at| &word[at..=at]);
            let module = serde_json::json!({"component": "", "name": "", "version": version, "digest": "", "revision": ""});
            let boundary = serde_json::json!({
                "revision": "", "config_digest": "", "sink": "out", "source": "", "offset": 0, "modules": [module],
                "stream": stream, "position": position.parse::<u64>().unwrap(), "first_event_digest": Digest::of(first.as_bytes()),
            });
            format!("{boundary}\r\n")
        };
        let log: String = boundaries.split(' ').map(record).collect();
        let output: String = output.chars().flat_map(|line| [line, '\n']).collect();
        let stretches = trace("out", log.as_bytes(), output.as_bytes()).unwrap();
        let versions = stretches.into_iter().map(|Stretch { lines, modules }| {
            modules.as_ref().map_or("?", |modules| &modules[0].version).repeat(lines.count())
        });
        assert_eq!(versions.collect::<String>(), want, "{case}");
    }
}
