//! Guests ask for a digest by key name; key bytes stay in the host.

use wasmtime::component::{HasSelf, Linker};

use crate::GrantedKey;
use crate::bindings::sealpipe::module::hmac;
use crate::fault::Fault;
use crate::instance::Guest;

pub struct Hmac(pub Vec<GrantedKey>);

impl hmac::Host for Hmac {
    fn sha256(&mut self, key_name: String, message: Vec<u8>) -> wasmtime::Result<Vec<u8>> {
        let granted = self.0.iter().find(|granted| granted.name == key_name);
        Ok(granted
            .ok_or(Fault::Misuse("asked for a key that it was not granted"))?
            .key
            .digest(&message)
            .into())
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    hmac::add_to_linker::<_, HasSelf<Hmac>>(linker, |guest| &mut guest.hmac)
}
