//! Reads the tokens of one document.
//!
//! A first pass marks every byte at which a string may end. Finding a string's end is then a load
//! and a bit count, where a vector comparison for each string would wait twice as long on the last.

use fearless_simd::{prelude::*, u8x64};

use crate::node::ESCAPED;
use crate::text::hex_unit;
use crate::{Error, Facts, Kind, Problem};

const LANES: usize = 64;

/// One bit for each quote, backslash or control character of a text, and for each place past its end.
#[derive(Default)]
pub struct Stops(Vec<[u8; 8]>);

impl Stops {
    /// Also checks that the text is UTF-8.
    #[inline(always)]
    fn mark<S: Simd>(&mut self, simd: S, text: &[u8]) -> Result<&[u8], Error> {
        let (blocks, rest) = text.as_chunks::<LANES>();
        if self.0.len() < blocks.len() + 2 {
            self.0.resize(blocks.len() + 2, [0; 8]);
        }
        let mut all = u8x64::splat(simd, 0);
        for (block, stops) in blocks.iter().zip(&mut self.0) {
            *stops = stops_of(simd, block, &mut all).to_le_bytes();
        }
        let last = match text.last_chunk() {
            Some(block) => stops_of(simd, block, &mut all) >> 1 >> (LANES - 1 - rest.len()),
            None => {
                let mut padded = [0; LANES];
                padded[..rest.len()].copy_from_slice(rest);
                stops_of(simd, &padded, &mut all)
            }
        };
        self.0[blocks.len()] = (last | u64::MAX << rest.len()).to_le_bytes();
        if all.simd_gt(0x7f).to_bitmask() != 0 && simdutf8::basic::from_utf8(text).is_err() {
            let valid = str::from_utf8(text).map_or_else(|error| error.valid_up_to(), str::len);
            return Err(Problem::InvalidUtf8.at(valid));
        }
        Ok(self.0.as_flattened())
    }
}

#[inline(always)]
fn stops_of<S: Simd>(simd: S, block: &[u8; LANES], all: &mut u8x64<S>) -> u64 {
    let bytes = u8x64::from_slice(simd, block);
    *all |= bytes;
    (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_lt(b' ')).to_bitmask()
}

pub struct Scanner<'a, S> {
    simd: S,
    stops: &'a [u8],
    pub text: &'a [u8],
    pub at: usize,
    pub facts: Facts,
    /// Some string escapes printable ASCII needlessly.
    pub disguised: bool,
}

impl<'a, S: Simd> Scanner<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, text: &'a [u8], stops: &'a mut Stops) -> Result<Self, Error> {
        let stops = stops.mark(simd, text)?;
        Ok(Self { simd, stops, text, at: 0, facts: Facts::default(), disguised: false })
    }

    #[inline(always)]
    pub fn expected(&self, wanted: &'static str) -> Error {
        if self.at < self.text.len() { Problem::Expected(wanted) } else { Problem::UnexpectedEnd }
            .at(self.at)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.facts.line_breaks = true,
                control => return Some(control),
            }
            self.at += 1;
        }
    }

    /// Moves from an opening quote to just past the closing one, and returns the string's flags.
    #[inline(always)]
    pub fn string(&mut self) -> Result<u32, Error> {
        let mut flags = 0;
        self.at += 1;
        loop {
            self.skip_plain_text();
            match self.text.get(self.at) {
                Some(b'"') => {
                    self.at += 1;
                    return Ok(flags);
                }
                Some(b'\\') => {
                    flags = ESCAPED;
                    self.escape()?;
                    if self.text.get(self.at) != Some(&b'\\') {
                        self.skip_usual_escapes();
                    }
                }
                Some(_) => return Err(Problem::ControlCharacter.at(self.at)),
                None => return Err(Problem::UnexpectedEnd.at(self.at)),
            }
        }
    }

    #[inline(always)]
    fn skip_plain_text(&mut self) {
        loop {
            let word =
                self.stops[self.at / 8..].first_chunk().expect("the marks reach past the end");
            let stops = u64::from_le_bytes(*word) >> (self.at % 8);
            if stops != 0 {
                self.at += stops.trailing_zeros() as usize;
                return;
            }
            self.at += LANES - self.at % 8;
        }
    }

    /// Passes `\"`, `\\` and `\n` a block at a time, since JSON held in a string has one every few bytes.
    #[inline(always)]
    fn skip_usual_escapes(&mut self) {
        const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        while let Some(block) = self.text[self.at..].first_chunk::<LANES>() {
            let bytes = u8x64::from_slice(self.simd, block);
            let (quotes, backslashes) =
                (bytes.simd_eq(b'"').to_bitmask(), bytes.simd_eq(b'\\').to_bitmask());
            // Subtracting a run of backslashes flips every other bit of it, whichever place it starts at.
            let openers = backslashes & ((backslashes << 1 | ODD).wrapping_sub(backslashes) ^ ODD);
            let usual = quotes | backslashes | bytes.simd_eq(b'n').to_bitmask();
            let stops = quotes & !(openers << 1)
                | openers & !(usual >> 1)
                | bytes.simd_lt(b' ').to_bitmask();
            self.at += stops.trailing_zeros() as usize;
            if stops != 0 {
                return;
            }
        }
    }

    #[inline(always)]
    fn escape(&mut self) -> Result<(), Error> {
        let (length, disguised) = match self.text.get(self.at + 1) {
            Some(b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't') => (2, false),
            Some(b'/') => (2, true),
            Some(b'u') if let Some(unit) = hex_unit(&self.text[self.at + 2..]) => {
                (6, (0x20..0x7f).contains(&unit))
            }
            _ => return Err(Problem::BadEscape.at(self.at)),
        };
        self.at += length;
        self.disguised |= disguised;
        Ok(())
    }

    #[inline(always)]
    pub fn scalar(&mut self) -> Result<Kind, Error> {
        let (kind, length) = match self.text[self.at..] {
            [b'-' | b'0'..=b'9', ..] => return self.number().map(|()| Kind::Number),
            [b'n', b'u', b'l', b'l', ..] => (Kind::Null, 4),
            [b't', b'r', b'u', b'e', ..] => (Kind::True, 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Kind::False, 5),
            _ => return Err(self.expected("a JSON value")),
        };
        self.at += length;
        Ok(kind)
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), Error> {
        self.eat(|byte| byte == b'-');
        if !self.eat(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.eat(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.eat(|byte| matches!(byte, b'e' | b'E')) {
            self.eat(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Error> {
        let start = self.at;
        while self.eat(|byte| byte.is_ascii_digit()) {}
        if self.at == start { Err(self.expected("a digit")) } else { Ok(()) }
    }

    #[inline(always)]
    fn eat(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let found = self.text.get(self.at).is_some_and(|&byte| wanted(byte));
        if found {
            self.at += 1;
        }
        found
    }
}
