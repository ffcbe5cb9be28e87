//! Finds keywords, in raw JSON or in a decoded string.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::prefilter::Prefilter;
use crate::{BadPattern, Pattern};

const MAX_SPELLINGS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Decoded,
    /// As JSON may spell it with no needless escape.
    Raw,
}

pub struct Keywords {
    prefilter: Prefilter,
    /// In order of their bytes.
    literals: Vec<Literal>,
    /// By folded first byte.
    families: Box<[Family; 256]>,
}

/// The literals that start with one byte.
struct Family {
    literals: Range<usize>,
    /// One bit for each [`second_byte`] that one of them allows.
    second_bytes: u64,
    all_start_words: bool,
}

struct Literal {
    /// Its first eight bytes under `mask`, for a quick refusal.
    head: u64,
    mask: u64,
    folded: Vec<u8>,
    /// The patterns that it calls for, and whether only at the start of a word.
    users: Vec<(usize, bool)>,
}

impl Keywords {
    pub fn new(patterns: &[Pattern], form: Form) -> Result<Self, BadPattern> {
        let mut users: BTreeMap<Vec<u8>, Vec<(usize, bool)>> = BTreeMap::new();
        for (index, pattern) in patterns.iter().enumerate() {
            for keyword in &pattern.keywords {
                let spellings = spellings(&keyword.text, form)
                    .map_err(|problem| BadPattern { pattern: index, problem: problem.into() })?;
                for spelling in spellings {
                    let folded = spelling.bytes().map(fold).collect();
                    users.entry(folded).or_default().push((index, keyword.starts_word));
                }
            }
        }
        let prefilter = Prefilter::new(users.keys().map(Vec::as_slice));
        let literals = Vec::from_iter(users.into_iter().map(Literal::new));
        let families = Box::new(std::array::from_fn(|byte| Family::new(&literals, byte)));
        Ok(Self { prefilter, literals, families })
    }

    /// Calls `visit` with the offset and pattern of each keyword that starts in `range`, in order.
    /// It may return an offset to skip to.
    pub fn each(
        &self,
        text: &[u8],
        range: Range<usize>,
        mut visit: impl FnMut(usize, usize) -> Option<usize>,
    ) {
        if self.literals.is_empty() {
            return;
        }
        self.prefilter.each(text, range, &mut |at| {
            let (before, rest) = text.split_at(at);
            let (family, head) = (&self.families[usize::from(fold(rest[0]))], first_word(rest));
            if family.second_bytes & second_byte((head >> 8) as u8) == 0 {
                return at + 1;
            }
            let opening = self.literals[family.literals.clone()].iter();
            for literal in opening.filter(|literal| head & literal.mask == literal.head) {
                if !literal.opens(rest) {
                    continue;
                }
                for &(pattern, starts_word) in &literal.users {
                    if !(starts_word && ends_in_word(before))
                        && let Some(next) = visit(at, pattern)
                    {
                        return next;
                    }
                }
            }
            at + if family.all_start_words { digits_to_pass(before, rest).max(1) } else { 1 }
        });
    }
}

impl Family {
    fn new(all: &[Literal], first: usize) -> Self {
        let start = |byte| all.partition_point(|literal| usize::from(literal.folded[0]) < byte);
        let literals = start(first)..start(first + 1);
        let members = || all[literals.clone()].iter();
        let allowed =
            |literal: &Literal| literal.folded.get(1).map_or(u64::MAX, |b| second_byte(*b));
        Self {
            second_bytes: members().map(allowed).fold(0, |all, bits| all | bits),
            all_start_words: members().flat_map(|literal| &literal.users).all(|user| user.1),
            literals,
        }
    }
}

#[inline]
fn second_byte(byte: u8) -> u64 {
    1 << (fold(byte) % 64)
}

/// The length of the run of digits that opens `rest`, unless an escape that ends inside it may let
/// a word start there. Every digit of a long number would otherwise be a candidate.
#[inline]
fn digits_to_pass(before: &[u8], rest: &[u8]) -> usize {
    if !rest[0].is_ascii_digit() || before.iter().rev().take(5).any(|byte| b"\\%".contains(byte)) {
        return 0;
    }
    rest.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

impl Literal {
    fn new((folded, users): (Vec<u8>, Vec<(usize, bool)>)) -> Self {
        let telling_bits = |byte: &u8| match byte {
            b'a'..=b'z' => !0x20,
            b'0' => 0xf0,
            _ => 0xff,
        };
        let mask = first_word(&Vec::from_iter(folded.iter().map(telling_bits)));
        Self { head: first_word(&folded) & mask, mask, folded, users }
    }

    fn opens(&self, text: &[u8]) -> bool {
        text.len() >= self.folded.len() && self.folded.iter().zip(text).all(|(a, b)| *a == fold(*b))
    }
}

#[inline]
fn fold(byte: u8) -> u8 {
    if byte.is_ascii_digit() { b'0' } else { byte.to_ascii_lowercase() }
}

#[inline]
fn first_word(text: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    u64::from_le_bytes(text.first_chunk().copied().unwrap_or_else(padded))
}

/// True for a letter or digit that is not the tail of `\n`, `\u00e9`, `%20`, `\x20` or a colour code.
fn ends_in_word(before: &[u8]) -> bool {
    let are_hex = |digits: &[&u8]| digits.iter().all(|digit| digit.is_ascii_hexdigit());
    match before {
        [] | [.., b'\\', _] => false,
        [.., b'\\', b'u', a, b, c, d] if are_hex(&[a, b, c, d]) => false,
        [.., b'%', a, b] | [.., b'%', b'2', b'5', a, b] | [.., b'\\', b'x', a, b]
            if are_hex(&[a, b]) =>
        {
            false
        }
        [.., b'[' | b';', b'0'..=b'9', b'm']
        | [.., b'[' | b';', b'0'..=b'9', b'0'..=b'9', b'm'] => false,
        [.., last] => last.is_ascii_alphanumeric(),
    }
}

fn spellings(keyword: &str, form: Form) -> Result<Vec<String>, &'static str> {
    if keyword.is_empty() {
        return Err("a keyword is empty");
    } else if form == Form::Decoded {
        return Ok(vec![keyword.into()]);
    }
    let mut spellings = vec![String::new()];
    for letter in keyword.chars() {
        let mut forms = Vec::new();
        match "\"\\\x08\x0c\n\r\t".find(letter) {
            Some(at) => forms.push(format!("\\{}", &"\"\\bfnrt"[at..=at])),
            None => forms.push(letter.to_string()),
        }
        if !(' '..='~').contains(&letter) {
            let units = letter.encode_utf16(&mut [0; 2]).to_vec();
            forms.push(units.iter().map(|unit| format!("\\u{unit:04x}")).collect());
        }
        spellings = spellings
            .iter()
            .flat_map(|head| forms.iter().map(move |form| format!("{head}{form}")))
            .collect();
        if spellings.len() > MAX_SPELLINGS {
            return Err("a keyword has over four characters that JSON may escape; shorten it");
        }
    }
    Ok(spellings)
}
