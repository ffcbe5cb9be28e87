//! Finds the messages in a stream of server-sent events, however it is cut into pieces.

use std::sync::Arc;

use crate::capture::{Budget, Capture};

const BOM: &[u8] = "\u{feff}".as_bytes();
/// More than a BOM and any name that matters.
const MAX_NAME_BYTES: usize = 8;

pub struct Events {
    pub has_id: bool,
    budget: Arc<Budget>,
    data: Capture,
    line: Line,
    /// So an LF that comes next ends no line of its own.
    is_after_cr: bool,
}

enum Line {
    Name(Vec<u8>),
    Data,
    Other,
}

impl Events {
    pub fn new(budget: &Arc<Budget>) -> Self {
        let (data, line) = (Capture::new(budget), Line::Name(Vec::new()));
        Self { has_id: false, budget: budget.clone(), data, line, is_after_cr: false }
    }

    /// Each event's data comes with the spaces and line ends that JSON ignores.
    pub fn push(&mut self, mut bytes: &[u8], mut found: impl FnMut(&Capture)) {
        while let Some(&first) = bytes.first() {
            let is_second_half =
                std::mem::replace(&mut self.is_after_cr, first == b'\r') && first == b'\n';
            let length = match first {
                _ if is_second_half => 1,
                b'\r' | b'\n' => {
                    self.end_line(&mut found);
                    1
                }
                _ => self.read(bytes),
            };
            bytes = &bytes[length..];
        }
    }

    /// Takes some of a line, and says how much.
    fn read(&mut self, bytes: &[u8]) -> usize {
        let Line::Name(name) = &mut self.line else {
            let length = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
            if matches!(self.line, Line::Data) {
                self.data.push(&bytes[..length]);
            }
            return length;
        };
        if bytes[0] == b':' || name.len() == MAX_NAME_BYTES {
            let name = name.strip_prefix(BOM).unwrap_or(name);
            self.has_id |= name == b"id";
            self.line = if name == b"data" { Line::Data } else { Line::Other };
        } else {
            name.push(bytes[0]);
        }
        1
    }

    fn end_line(&mut self, found: &mut impl FnMut(&Capture)) {
        match std::mem::replace(&mut self.line, Line::Name(Vec::new())) {
            Line::Data => self.data.push(b"\n"),
            Line::Name(name) if name.is_empty() && self.data.length() > 0 => {
                found(&std::mem::replace(&mut self.data, Capture::new(&self.budget)));
            }
            Line::Name(_) | Line::Other => {}
        }
    }
}

#[test]
fn events_are_found_with_any_line_end_and_in_pieces_of_any_size() {
    let stream = "\u{feff}data: 1\n\n: data: no\nevent: message\ndata:[2,\ndata: 3]\nid: 7\n\nmetadata: 4\n\ndata: 5\n";
    for line_end in ["\n", "\r\n", "\r"] {
        let stream = stream.replace('\n', line_end);
        for size in 1..=stream.len() {
            let (mut events, mut found) = (Events::new(&Budget::new(100)), Vec::new());
            for piece in stream.as_bytes().chunks(size) {
                events.push(piece, |data| found.push(data.as_ref().to_vec()));
            }
            assert_eq!(found, [&b" 1\n"[..], b"[2,\n 3]\n"], "{line_end:?} {size}");
            assert!(events.has_id);
        }
    }
}
