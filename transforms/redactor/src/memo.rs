//! Remembers what the rules say about names and short values, since streams repeat them.
//!
//! - A verdict is reused only for the same bytes; the hash just picks where to look.
//! - Memory is fixed: a new text takes the place of an old one.

use sealpipe_sdk::json::{Kind, Value, key_hash};

use crate::names;
use crate::pairs::Role;
use crate::rules::{RuleBits, Rules};

const SLOTS: usize = 4096;
const MAX_TEXT_BYTES: usize = 160;

/// What a name calls for.
#[derive(Clone, Copy, Default)]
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

#[derive(Default)]
pub struct Memos {
    names: Memo<Name>,
    values: Memo<u128>,
}

impl Memos {
    /// For a key, or for a string that serves as a name.
    #[inline(always)]
    pub fn name(&mut self, rules: &Rules, name: Value<'_>) -> &Name {
        let raw = name.unquoted();
        let hash = if name.kind() == Kind::Key { name.key_hash() } else { key_hash(raw) };
        self.names.get(hash, raw, || judge_name(rules, name))
    }

    /// One bit for each of [`Rules::value_patterns`] that matches.
    pub fn value(&mut self, rules: &Rules, text: &[u8]) -> u128 {
        *self.values.get(key_hash(&text[..text.len().min(MAX_TEXT_BYTES)]), text, || {
            let found = rules.value_patterns.find(&String::from_utf8_lossy(text));
            found.iter().fold(0, |bits, found| bits | 1 << found.pattern)
        })
    }
}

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

type Slot<T> = Option<(Vec<u8>, T)>;

/// Two texts may share a hash's place, so that a chance collision costs nothing.
struct Memo<T> {
    slots: Box<[Slot<T>; SLOTS]>,
    unremembered: T,
}

impl<T: Copy + Default> Default for Memo<T> {
    fn default() -> Self {
        let slots =
            vec![None; SLOTS].try_into().unwrap_or_else(|_| unreachable!("the length fits"));
        Self { slots, unremembered: T::default() }
    }
}

impl<T: Copy> Memo<T> {
    #[inline(always)]
    fn get(&mut self, hash: u32, text: &[u8], judge: impl FnOnce() -> T) -> &T {
        let at = hash as usize % SLOTS;
        if !self.holds(at, text) {
            return self.get_slowly(at, text, judge);
        }
        self.slots[at].as_ref().map_or(&self.unremembered, |(_, verdict)| verdict)
    }

    #[inline(always)]
    fn holds(&self, at: usize, text: &[u8]) -> bool {
        self.slots[at].as_ref().is_some_and(|(known, _)| same(known, text))
    }

    #[cold]
    #[inline(never)]
    fn get_slowly(&mut self, mut at: usize, text: &[u8], judge: impl FnOnce() -> T) -> &T {
        if self.holds(at ^ 1, text) {
            at ^= 1;
        } else if text.len() > MAX_TEXT_BYTES {
            self.unremembered = judge();
            return &self.unremembered;
        } else {
            if self.slots[at].is_some() {
                self.slots.swap(at, at ^ 1);
            }
            self.slots[at] = Some((text.to_vec(), judge()));
        }
        self.slots[at].as_ref().map_or(&self.unremembered, |(_, verdict)| verdict)
    }
}

/// `a == b`, a word at a time. In WebAssembly that operator calls a loop over single bytes.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk::<N>() && a.last_chunk::<N>() == b.last_chunk::<N>()
    }
    a.len() == b.len()
        && match a.len() {
            8.. => {
                a.last_chunk::<8>() == b.last_chunk::<8>()
                    && a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).all(|(a, b)| a == b)
            }
            4.. => ends::<4>(a, b),
            2.. => ends::<2>(a, b),
            _ => ends::<1>(a, b),
        }
}
