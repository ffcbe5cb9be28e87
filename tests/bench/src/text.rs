//! The free text that fills an event up to its size.

use std::fmt::Write;

/// Far more than a compressor's window, and than the longest piece.
const POOL_BYTES: usize = 8 << 20;
const WORDS: &str = "the a of to and in is for that it with as on be at by this from or an can you \
    your please order refund account customer status invoice shipping delivery payment request \
    summary report policy document search result model answer question support team update change \
    error value number table query file project meeting schedule tomorrow key token access review";

pub struct Pool(String);

impl Pool {
    pub fn prose() -> Self {
        let words: Vec<_> = WORDS.split(' ').collect();
        Self::fill(|text| match fastrand::u8(..60) {
            0 => write!(text, "done.\n\nThen"),
            1 => write!(text, "\"{}\"", words[fastrand::usize(..words.len())]),
            2 | 3 => write!(text, "{},", fastrand::u32(..100_000)),
            _ => write!(text, "{}", words[fastrand::usize(..words.len())]),
        })
    }

    /// Made-up secrets, one after another.
    pub fn secrets() -> Self {
        let random = |length| (0..length).map(|_| fastrand::alphanumeric()).collect::<String>();
        Self::fill(|text| match fastrand::u8(..4) {
            0 => write!(text, "ghp_{}", random(36)),
            1 => write!(text, "AKIA{}", (0..16).map(|_| fastrand::uppercase()).collect::<String>()),
            2 => write!(text, "sk-proj-{}", random(48)),
            _ => write!(text, "postgres://app:{}@db/orders", random(20)),
        })
    }

    fn fill(mut word: impl FnMut(&mut String) -> std::fmt::Result) -> Self {
        let mut text = String::new();
        while text.len() < POOL_BYTES {
            word(&mut text).expect("a string takes all");
            text.push(' ');
        }
        Self(text)
    }

    /// Whole words, at least one, of about this length.
    pub fn piece(&self, bytes: usize) -> &str {
        let next_space = |from: usize| from + self.0[from..].find(' ').expect("words are short");
        let start = next_space(fastrand::usize(..POOL_BYTES - bytes - 1024)) + 1;
        &self.0[start..next_space(start + bytes.max(1))]
    }
}
