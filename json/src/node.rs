//! The index's entries. Their layout is part of the module contract, in `sdk/wit/module.wit`.

/// One key or value: start offset, end offset, and a word of kind, flags and payload.
pub type Node = [u32; 3];

pub(crate) const KIND_MASK: u32 = 0b111;
/// The string holds a backslash.
pub(crate) const ESCAPED: u32 = 1 << 3;
/// On the root: some string of the document escapes printable ASCII that needs no escape.
pub(crate) const DISGUISED: u32 = 1 << 4;
/// The payload is a container's number of descendants, or a key's hash.
pub(crate) const PAYLOAD_SHIFT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Key,
    Array,
    Object,
}

impl Kind {
    #[inline]
    pub(crate) fn of(word: u32) -> Self {
        match word & KIND_MASK {
            0 => Self::Null,
            1 => Self::False,
            2 => Self::True,
            3 => Self::Number,
            4 => Self::String,
            5 => Self::Key,
            6 => Self::Array,
            _ => Self::Object,
        }
    }
}

/// The 27-bit hash that the index stores for a decoded key. Equal hashes prove nothing.
#[inline]
pub const fn key_hash(key: &[u8]) -> u32 {
    const fn mix(hash: u64, word: u64) -> u64 {
        (hash.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
    let mut hash = key.len() as u64;
    let last = if let Some(last) = key.last_chunk::<8>() {
        let mut rest = key;
        while let Some((word, after)) = rest.split_first_chunk::<8>()
            && !after.is_empty()
        {
            hash = mix(hash, u64::from_le_bytes(*word));
            rest = after;
        }
        u64::from_le_bytes(*last)
    } else if let (Some(head), Some(tail)) = (key.first_chunk::<4>(), key.last_chunk::<4>()) {
        u32::from_le_bytes(*head) as u64 | (u32::from_le_bytes(*tail) as u64) << 32
    } else if let [first, ..] = key {
        *first as u64 | (key[key.len() / 2] as u64) << 8 | (key[key.len() - 1] as u64) << 16
    } else {
        0
    };
    (mix(hash, last) >> (32 + PAYLOAD_SHIFT)) as u32
}
