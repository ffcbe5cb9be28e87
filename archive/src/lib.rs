//! The sealed archive: segments of NDJSON in zstd, each with a signed manifest that names the one before.
//!
//! [`Draft`] and [`Chain`] write one. [`Archive`] reads one with only public keys, and verifies as it
//! reads. `docs/archive.md` describes the format.

mod chain;
mod check;
mod custody;
mod draft;
mod format;
mod merkle;
mod proof;
mod reader;
mod report;
mod retention;
mod signers;
#[cfg(test)]
mod tests;
mod trailer;

pub use chain::{Chain, Sealed};
pub use check::{Check, check_bucket};
pub use custody::Custody;
pub use draft::{Draft, Unsealed};
pub use format::{Contents, Extent, Head, Lineage, MAX_EVENT_BYTES_IN_SEGMENT, Manifest, Part};
pub use proof::Proof;
pub use reader::{Archive, Item};
pub use report::{Fault, FaultKind, Report};
pub use retention::{Label, Retention, RetentionPolicy};
pub use signers::Signers;
