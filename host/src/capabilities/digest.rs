//! Plain digests, on the CPU's SHA instructions.

use sha2::{Digest as _, Sha256};
use wasmtime::component::{HasSelf, Linker};

use crate::bindings::sealpipe::module::digest;
use crate::instance::Guest;

pub struct Digest;

impl digest::Host for Digest {
    fn sha256(&mut self, message: Vec<u8>) -> wasmtime::Result<Vec<u8>> {
        Ok(Sha256::digest(message).to_vec())
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    digest::add_to_linker::<_, HasSelf<Digest>>(linker, |guest| &mut guest.digest)
}
