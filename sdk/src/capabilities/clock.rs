//! The time, and how the batch being processed arrived.

/// Times are microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub now: i64,
    /// When a live source received this batch. `None` for recorded input, such as a file.
    pub received_at: Option<i64>,
    /// A caller is waiting for this batch's findings, so they must not be put off.
    pub reply_awaited: bool,
}

#[cfg(target_family = "wasm")]
pub fn current() -> Moment {
    let moment = crate::wasm::bindings::sealpipe::module::clock::current();
    Moment { now: moment.now, received_at: moment.received_at, reply_awaited: moment.reply_awaited }
}

/// In unit tests all input is recorded input.
#[cfg(not(target_family = "wasm"))]
pub fn current() -> Moment {
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64);
    Moment { now, ..Moment::default() }
}
