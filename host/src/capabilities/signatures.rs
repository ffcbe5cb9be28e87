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
        let verify = |check: &wit::Check| match (
            check.public_key[..].try_into(),
            check.signature[..].try_into(),
        ) {
            (Ok(public_key), Ok(signature)) => self.0.verify(public_key, &check.message, signature),
            _ => false,
        };
        each(&checks, verify)
    }

    fn verify_p256(&mut self, checks: Vec<wit::Check>) -> wasmtime::Result<Vec<bool>> {
        each(&checks, |check| {
            let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &check.public_key);
            key.verify(&check.message, &check.signature).is_ok()
        })
    }
}

fn each(
    checks: &[wit::Check],
    verify: impl FnMut(&wit::Check) -> bool,
) -> wasmtime::Result<Vec<bool>> {
    if checks.len() > MAX_CHECKS {
        return Err(Fault::Misuse("asked for too many signature checks at once").into());
    }
    Ok(checks.iter().map(verify).collect())
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wit::add_to_linker::<_, HasSelf<Signatures>>(linker, |guest| &mut guest.signatures)
}
