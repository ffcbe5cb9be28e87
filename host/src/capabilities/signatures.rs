//! Signature verification on behalf of a guest.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use wasmtime::component::{HasSelf, Linker};

use crate::bindings::sealpipe::module::signatures as wit;
use crate::ed25519::Verifier;
use crate::fault::Fault;
use crate::instance::Guest;

/// The deadline cannot interrupt the host, so one request must stay short.
const MAX_CHECKS: usize = 16_384;

#[derive(Default)]
pub struct Signatures(Verifier);

impl wit::Host for Signatures {
    fn verify_ed25519(&mut self, checks: Vec<wit::Check>) -> wasmtime::Result<Vec<bool>> {
        let checks = bounded(&checks)?.iter();
        let checks = checks.map(|check| [&check.public_key[..], &check.message, &check.signature]);
        Ok(self.0.verify_each(&checks.collect::<Vec<_>>()))
    }

    fn verify_p256(&mut self, checks: Vec<wit::Check>) -> wasmtime::Result<Vec<bool>> {
        let holds = |check: &wit::Check| {
            let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &check.public_key);
            key.verify(&check.message, &check.signature).is_ok()
        };
        Ok(bounded(&checks)?.iter().map(holds).collect())
    }
}

fn bounded(checks: &[wit::Check]) -> wasmtime::Result<&[wit::Check]> {
    if checks.len() > MAX_CHECKS {
        return Err(Fault::Misuse("asked for too many signature checks at once").into());
    }
    Ok(checks)
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wit::add_to_linker::<_, HasSelf<Signatures>>(linker, |guest| &mut guest.signatures)
}
