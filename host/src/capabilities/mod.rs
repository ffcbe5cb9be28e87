//! What the host lends to modules, one capability a file. Only those that a manifest lists are linked.

pub mod clock;
pub mod digest;
pub mod fetch;
pub mod hmac;
pub mod receipts;
pub mod search;
pub mod signatures;
pub mod state;

use wasmtime::component::Linker;

use crate::instance::Guest;

type Link = fn(&mut Linker<Guest>) -> wasmtime::Result<()>;

pub const ALL: [(&str, Link); 8] = [
    ("clock", clock::link),
    ("digest", digest::link),
    ("fetch", fetch::link),
    ("hmac", hmac::link),
    ("receipts", receipts::link),
    ("search", search::link),
    ("signatures", signatures::link),
    ("state", state::link),
];
