//! Both ends of `chunk-verifier`: writing the manifests that it reads, and checking the receipts that
//! it gives. See `docs/modules/chunk-verifier.md`.
//!
//! - Calls block, and may be made from several threads at once, but not from async code.
//! - No error quotes a chunk's text or embedding.

mod kms;
mod receipt;
mod writer;

use std::thread;
use std::time::Duration;

pub use crate::kms::Kms;
pub use crate::receipt::verify_receipt;
pub use crate::writer::{Chunk, ChunkSigner, ManifestWriter, Written};

/// Tries four times in all, while the failure is one that may pass.
fn retry<T, E>(
    mut attempt: impl FnMut() -> Result<T, E>,
    may_pass: fn(&E) -> bool,
) -> Result<T, E> {
    for pause in [100, 400, 1600] {
        match attempt() {
            Err(error) if may_pass(&error) => thread::sleep(Duration::from_millis(pause)),
            result => return result,
        }
    }
    attempt()
}
