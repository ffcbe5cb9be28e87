//! How a state is laid out as keys and values, in any store.

use crate::store::Bytes;

/// A key's first byte says what it holds.
pub mod table {
    /// The module's key; the value is its expiry, then its bytes.
    pub const DATA: u8 = b'd';
    pub const HEADER: u8 = b'h';
    /// The holder, then a serial number; the value is an [`Undelivered`](crate::Undelivered).
    pub const OUTBOX: u8 = b'o';
    /// The due time, then the module's key; the value is the timer's length.
    pub const TIMERS: u8 = b't';
}

/// Whether the key's table is read in order.
pub fn is_ordered(key: &[u8]) -> bool {
    matches!(key.first(), Some(&(table::OUTBOX | table::TIMERS)))
}

/// Most keys and values are small, and take one allocation or none.
pub fn joined(parts: &[&[u8]]) -> Bytes {
    let (mut small, mut length) = ([0; 256], 0);
    for part in parts {
        let Some(room) = small.get_mut(length..length + part.len()) else {
            return parts.concat().into();
        };
        room.copy_from_slice(part);
        length += part.len();
    }
    Bytes::new(&small[..length])
}

pub fn data_key(key: &[u8]) -> Bytes {
    joined(&[&[table::DATA], key])
}

pub fn outbox_key(holder: &str, serial: u64) -> Bytes {
    joined(&[&[table::OUTBOX], holder.as_bytes(), &serial.to_be_bytes()])
}

pub fn timer_key(due: u64, key: &[u8]) -> Bytes {
    joined(&[&[table::TIMERS], &due.to_be_bytes(), key])
}

/// The big-endian number that opens a key or value, and the rest.
pub fn split_number(bytes: &[u8]) -> (u64, &[u8]) {
    bytes.split_first_chunk().map_or((0, &[]), |(number, rest)| (u64::from_be_bytes(*number), rest))
}
