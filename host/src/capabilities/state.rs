//! A guest's view of its transform's state. The state is lent for one call at a time.

use std::time::Duration;

use sealpipe_state::State;
use wasmtime::component::{HasSelf, Linker};

use crate::bindings::sealpipe::module::state as wit;
use crate::fault::Fault;
use crate::instance::Guest;

const MAX_KEY_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 16 << 20;
/// What one call may read and write, since the host holds all of it until the commit.
const MAX_CALL_BYTES: usize = 128 << 20;
/// About what the host spends on an entry besides its bytes.
const ENTRY_OVERHEAD: usize = 128;

#[derive(Default)]
pub struct Lent {
    pub state: Option<State>,
    now_millis: u64,
    room: usize,
    waited_before: Duration,
}

impl Lent {
    pub fn new(state: Option<State>, now_millis: u64) -> Self {
        let mut lent = Self { state, now_millis, room: MAX_CALL_BYTES, ..Self::default() };
        lent.waited_before = lent.waited();
        lent
    }

    /// How long this call has waited for a shared store, which is not the module's running time.
    pub fn waited(&mut self) -> Duration {
        let shared = self.state.as_mut().and_then(State::shared);
        shared.map_or(Duration::ZERO, |shared| shared.waited() - self.waited_before)
    }

    fn spend(&mut self, key: &[u8], value_bytes: usize) -> Result<&mut State, Fault> {
        if key.len() > MAX_KEY_BYTES || value_bytes > MAX_VALUE_BYTES {
            return Err(Fault::Misuse("used a state key or value that is too large"));
        }
        self.room = self
            .room
            .checked_sub(key.len() + value_bytes + ENTRY_OVERHEAD)
            .ok_or(Fault::OutOfMemory)?;
        self.state
            .as_mut()
            .ok_or(Fault::Misuse("used state outside a call, or with no `state_version`"))
    }
}

fn store_fault(cause: anyhow::Error) -> Fault {
    Fault::Store(format!("{cause:#}"))
}

impl wit::Host for Lent {
    fn get(&mut self, keys: Vec<Vec<u8>>) -> wasmtime::Result<Vec<Option<Vec<u8>>>> {
        let get = |key: Vec<u8>| {
            let value = self.spend(&key, 0)?.get(&key).map_err(store_fault)?;
            self.spend(&[], value.as_ref().map_or(0, Vec::len))?;
            Ok(value)
        };
        keys.into_iter().map(get).collect()
    }

    fn put(&mut self, key: Vec<u8>, value: Vec<u8>, keep_ms: u64) -> wasmtime::Result<()> {
        let expires_at = self.now_millis.saturating_add(keep_ms);
        Ok(self.spend(&key, value.len())?.put(&key, &value, expires_at).map_err(store_fault)?)
    }

    fn delete(&mut self, key: Vec<u8>) -> wasmtime::Result<()> {
        Ok(self.spend(&key, 0)?.delete(&key).map_err(store_fault)?)
    }

    fn set_timer(&mut self, key: Vec<u8>, after_ms: u64) -> wasmtime::Result<()> {
        let now = self.now_millis;
        self.spend(&key, 0)?.set_timer(&key, now, Duration::from_millis(after_ms));
        Ok(())
    }

    fn is_full(&mut self) -> wasmtime::Result<bool> {
        Ok(self.spend(&[], 0)?.is_full())
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wit::add_to_linker::<_, HasSelf<Lent>>(linker, |guest| &mut guest.state)
}
