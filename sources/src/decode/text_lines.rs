//! Keeps in one event the lines of plain text that can only be redacted together.
//!
//! - On its own, a line of a private key is only base64. A key ends with the first line that
//!   cannot be part of one.
//! - On its own, a line of a pretty-printed prompt is only words. Such a block opens with a line
//!   that ends in `{` or `[`, and holds the indented lines after it and the one that closes it.

/// Enough for a whole line of a key, and for the end of the line that opens one.
const TAIL_BYTES: usize = 160;
const KEY_OPENERS: [&[u8]; 2] = [b"PRIVATE KEY-----", b"PRIVATE KEY BLOCK-----"];
const KEY_HEADERS: [&[u8]; 4] = [b"Proc-Type:", b"DEK-Info:", b"Version:", b"Comment:"];

/// Finds the ends of events in input that comes in parts.
#[derive(Default)]
pub struct TextLines {
    joins_blocks: bool,
    /// The end of the line so far.
    tail: Vec<u8>,
    in_key: bool,
    in_block: bool,
}

impl TextLines {
    pub fn new(joins_blocks: bool) -> Self {
        Self { joins_blocks, ..Self::default() }
    }

    /// The position just past the next end. If there is none, all of `text` has been taken in.
    pub fn next(&mut self, text: &[u8]) -> Option<usize> {
        let mut start = 0;
        loop {
            let first = text.get(start)?;
            if self.in_block && self.tail.is_empty() && !first.is_ascii_whitespace() {
                self.in_block = false;
                if !self.in_key && !b"}]".contains(first) {
                    return Some(start);
                }
            }
            let end = memchr::memchr(b'\n', &text[start..]).map(|length| start + length);
            self.remember(&text[start..end.unwrap_or(text.len())]);
            start = end? + 1;
            let line = self.tail.trim_ascii();
            self.in_key = opens_key(line) || (self.in_key && continues_key(line));
            self.in_block |= self.joins_blocks && matches!(line, [.., b'{' | b'[']);
            self.tail.clear();
            if !self.in_key && !self.in_block {
                return Some(start);
            }
        }
    }

    fn remember(&mut self, part: &[u8]) {
        self.tail.extend_from_slice(&part[part.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }
}

fn opens_key(line: &[u8]) -> bool {
    const DASHES: &[u8] = b"-----";
    KEY_OPENERS.iter().any(|opener| line.ends_with(opener))
        && memchr::memmem::rfind(&line[..line.len() - DASHES.len()], DASHES)
            .is_some_and(|at| line[at + DASHES.len()..].starts_with(b"BEGIN "))
}

fn continues_key(line: &[u8]) -> bool {
    line.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
        || KEY_HEADERS.iter().any(|header| line.starts_with(header))
}
