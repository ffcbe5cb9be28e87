//! State and timers, which the host keeps across traps, swaps and restarts.
//!
//! The manifest needs a `state_version`, which must change whenever old values cannot be read.
//! What a call writes is stored with what it emits, in one transaction, or not at all.

use std::time::Duration;

#[cfg(not(target_family = "wasm"))]
use self::native as host;
#[cfg(target_family = "wasm")]
use crate::wasm::bindings::sealpipe::module::state as host;

/// A key has up to 256 bytes, and a value up to 16 MiB.
pub fn get(key: &[u8]) -> Option<Vec<u8>> {
    get_many(&[key.to_vec()]).pop().flatten()
}

pub fn get_many(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
    host::get(keys)
}

/// The entry lasts at least for `keep`, by the progress of the slowest input.
pub fn put(key: &[u8], value: &[u8], keep: Duration) {
    host::put(key, value, millis(keep));
}

pub fn delete(key: &[u8]) {
    host::delete(key);
}

/// [`Transform::fire`](crate::Transform::fire) gets the key once every input has caught up to `after`
/// from now. A timer cannot be cancelled, so look at the state when it fires.
pub fn set_timer(key: &[u8], after: Duration) {
    host::set_timer(key, millis(after));
}

/// The state is at its bound, and the module should take on no new work.
pub fn is_full() -> bool {
    host::is_full()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// For unit tests: one state a thread, which never expires or fills.
#[cfg(not(target_family = "wasm"))]
pub(crate) mod native {
    use std::cell::RefCell;
    use std::collections::HashMap;

    thread_local! {
        static ENTRIES: RefCell<HashMap<Vec<u8>, Vec<u8>>> = RefCell::default();
        static TIMERS: RefCell<Vec<Vec<u8>>> = RefCell::default();
    }

    pub fn reset() {
        ENTRIES.take();
        TIMERS.take();
    }

    pub fn take_timers() -> Vec<Vec<u8>> {
        TIMERS.take()
    }

    pub fn get(keys: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        ENTRIES.with_borrow(|entries| keys.iter().map(|key| entries.get(key).cloned()).collect())
    }

    pub fn put(key: &[u8], value: &[u8], _keep_ms: u64) {
        ENTRIES.with_borrow_mut(|entries| entries.insert(key.into(), value.into()));
    }

    pub fn delete(key: &[u8]) {
        ENTRIES.with_borrow_mut(|entries| entries.remove(key));
    }

    pub fn set_timer(key: &[u8], _after_ms: u64) {
        TIMERS.with_borrow_mut(|timers| timers.push(key.into()));
    }

    pub fn is_full() -> bool {
        false
    }
}
