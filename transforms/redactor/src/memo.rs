//! Remembers what the rules say about names and short values, since streams repeat them.
//!
//! - A verdict is reused only for the same bytes; the hash just picks where to look.
//! - Memory is fixed: a new text takes the place of an old one.

use fearless_simd::{Level, dispatch, prelude::*, u8x32};
use sealpipe_sdk::json::{Value, key_hash};

use crate::names;
use crate::pairs::Role;
use crate::rules::{PathState, RuleBits, Rules, Scopes, VALUE_SETS};

const SLOTS: usize = 4096;
const MAX_TEXT_BYTES: usize = 160;
const HEAD_BYTES: usize = 32;
const SCOPE_SLOTS: usize = 61;

/// What a name calls for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Name {
    pub rules: RuleBits,
    /// Nameless rules that do not apply to it.
    pub excluded: RuleBits,
    pub role: Role,
    /// A text rule matches the name itself.
    pub has_match: bool,
    /// Any of the above, apart from `excluded`.
    pub matters: bool,
}

/// One bit for each value test: whether it has been run, and whether it matched.
#[derive(Clone, Copy, Default)]
struct Tests {
    run: u128,
    matched: u128,
}

pub struct Memos {
    names: Memo<Name>,
    values: Memo<Tests>,
    /// A key's latest step along the paths: from where, and to where.
    steps: Memo<(PathState, PathState)>,
    scopes: [Option<(Scopes, RuleBits)>; SCOPE_SLOTS],
}

impl Default for Memos {
    fn default() -> Self {
        let (names, values, steps) = Default::default();
        Self { names, values, steps, scopes: [None; SCOPE_SLOTS] }
    }
}

impl Memos {
    #[inline(always)]
    pub fn key(&mut self, rules: &Rules, key: Value<'_>) -> &Name {
        let hash = key.key_hash();
        if self.names.starts_with_known(hash, key.onward(), key.span().len() - 2) {
            return &self.names.slots[hash as usize % SLOTS].verdict;
        }
        self.names.get(hash, key.unquoted(), || judge_name(rules, key))
    }

    /// For any string that serves as a name.
    pub fn name(&mut self, rules: &Rules, name: Value<'_>) -> &Name {
        self.names.get(hash(name.unquoted()), name.unquoted(), || judge_name(rules, name))
    }

    /// Whether a rule's `value` or `unless` matches the text that `raw` stands for.
    pub fn test<T: AsRef<str>>(
        &mut self,
        rules: &Rules,
        test: usize,
        raw: &[u8],
        text: impl FnOnce() -> T,
    ) -> bool {
        let known = self.values.get(hash(raw), raw, Tests::default);
        if known.run >> test & 1 == 0 {
            let set = test % VALUE_SETS;
            for found in rules.value_patterns[set].find(text().as_ref()) {
                known.matched |= 1 << (found.pattern * VALUE_SETS + set);
            }
            known.run |= 1 << test;
        }
        known.matched >> test & 1 != 0
    }

    pub fn step(&mut self, rules: &Rules, from: PathState, key: Value<'_>) -> PathState {
        let known = self.steps.get(hash(key.unquoted()), key.unquoted(), Default::default);
        if known.0 != from {
            *known = (from, rules.paths.step(from, &key.as_str().unwrap_or_default()));
        }
        known.1
    }

    /// The field rules that these scopes allow.
    #[inline]
    pub fn allowed(&mut self, rules: &Rules, scopes: Scopes) -> RuleBits {
        match &mut self.scopes[scopes as usize % SCOPE_SLOTS] {
            Some((known, allowed)) if *known == scopes => *allowed,
            slot => slot.insert((scopes, rules.allowed_in(scopes))).1,
        }
    }
}

#[inline]
fn hash(text: &[u8]) -> u32 {
    key_hash(&text[..text.len().min(MAX_TEXT_BYTES)])
}

#[cold]
fn judge_name(all: &Rules, name: Value<'_>) -> Name {
    let text = name.as_str().unwrap_or_default();
    let words = names::words(&text);
    let (rules, excluded) = all.named(&text, &words);
    let role = Role::of(&words);
    let matches = all.text_patterns.find(&text);
    let has_match = matches.iter().any(|found| all.of_text_pattern(found.pattern).is_some());
    Name {
        rules,
        excluded,
        role,
        has_match,
        matters: rules != 0 || role != Role::None || has_match,
    }
}

/// Two texts may share a hash's place, so that a chance collision costs little.
struct Memo<T> {
    slots: Box<[Slot<T>; SLOTS]>,
    unremembered: T,
}

#[derive(Clone, Default)]
struct Slot<T> {
    /// The text's first bytes, padded with zeros.
    head: [u8; HEAD_BYTES],
    length: Option<u8>,
    tail: Box<[u8]>,
    verdict: T,
}

impl<T: Copy + Default> Default for Memo<T> {
    fn default() -> Self {
        let slots = vec![Slot::default(); SLOTS].try_into();
        let slots = slots.unwrap_or_else(|_| unreachable!("the length fits"));
        Self { slots, unremembered: T::default() }
    }
}

impl<T: Copy> Memo<T> {
    /// Whether the hash's own slot holds the `length` bytes after the quote that opens `quoted`. It may
    /// say no wrongly. It reads past them and masks, since a branch on each key's length would be slow.
    #[inline(always)]
    fn starts_with_known(&self, hash: u32, quoted: &[u8], length: usize) -> bool {
        let slot = &self.slots[hash as usize % SLOTS];
        let Some(text) = quoted.first_chunk::<{ HEAD_BYTES + 1 }>() else { return false };
        let equal = dispatch!(Level::new(), simd => {
            u8x32::from_slice(simd, &text[1..]).simd_eq(u8x32::from_slice(simd, &slot.head)).to_bitmask()
        });
        equal.trailing_ones() as usize >= length && slot.length == Some(length as u8)
    }

    #[inline(never)]
    fn get(&mut self, hash: u32, text: &[u8], judge: impl FnOnce() -> T) -> &mut T {
        if text.len() > MAX_TEXT_BYTES {
            self.unremembered = judge();
            return &mut self.unremembered;
        }
        let (at, length) = (hash as usize % SLOTS, Some(text.len() as u8));
        let (start, tail) = text.split_at(text.len().min(HEAD_BYTES));
        let holds = |slot: &Slot<T>| {
            slot.length == length
                && same(&slot.head[..start.len()], start)
                && same(&slot.tail, tail)
        };
        if holds(&self.slots[at]) {
            return &mut self.slots[at].verdict;
        } else if holds(&self.slots[at ^ 1]) {
            return &mut self.slots[at ^ 1].verdict;
        } else if self.slots[at].length.is_some() {
            self.slots.swap(at, at ^ 1);
        }
        let mut head = [0; HEAD_BYTES];
        head[..start.len()].copy_from_slice(start);
        self.slots[at] = Slot { head, length, tail: tail.into(), verdict: judge() };
        &mut self.slots[at].verdict
    }
}

/// `a == b` for texts of one length. In WebAssembly that operator calls a loop over single bytes.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        8.. => {
            a.last_chunk::<8>() == b.last_chunk::<8>()
                && a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).all(|(a, b)| a == b)
        }
        _ => a.iter().zip(b).all(|(a, b)| a == b),
    }
}
