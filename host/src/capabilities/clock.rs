//! The time of the call under way. It stands still during a call, so it is no use as a timing probe.

use wasmtime::component::{HasSelf, Linker};

use crate::bindings::sealpipe::module::clock;
use crate::instance::Guest;

#[derive(Default)]
pub struct Clock {
    pub now_millis: u64,
    pub received_at_micros: Option<i64>,
    pub reply_awaited: bool,
}

impl clock::Host for Clock {
    fn current(&mut self) -> wasmtime::Result<clock::Moment> {
        Ok(clock::Moment {
            now: self.now_millis as i64 * 1000,
            received_at: self.received_at_micros,
            reply_awaited: self.reply_awaited,
        })
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    clock::add_to_linker::<_, HasSelf<Clock>>(linker, |guest| &mut guest.clock)
}
