//! What the host lends to modules, one capability a file. Only those that a manifest lists are linked.

pub mod hmac;
pub mod search;

use wasmtime::component::Linker;

use crate::instance::Guest;

type Link = fn(&mut Linker<Guest>) -> wasmtime::Result<()>;

pub const ALL: [(&str, Link); 2] = [("hmac", hmac::link), ("search", search::link)];
