//! Decides which modules may run and which documents may be believed.
//!
//! - A [`VerifiedModule`] or [`VerifiedDocument`] holds the very bytes that were checked. Nothing
//!   outside this crate can make one, and no path is read twice.
//! - Verification is offline. Only an `oci://` reference uses the network.
//! - A signer is trusted for one [`Purpose`], and its signature counts for no other.
//! - Every file is read under a size limit.

mod config;
mod digest;
mod files;
#[cfg(test)]
mod fuzz;
mod history;
mod manifest;
mod oci;
mod private_key;
mod public_key;
mod refusal;
mod revocation;
mod signature;
mod signer;
mod sigstore;
mod single;
mod transport_profile;
mod trust;
mod verified;

pub use config::{TrustConfig, TrustError};
pub use digest::Digest;
pub use files::{default_bundle_path, read_signable, signature_files};
pub use history::VersionHistory;
pub use manifest::{MANIFEST_SECTION, Manifest, Role, imported_capabilities};
pub use oci::{DockerConfig, Reference, push_module};
pub use private_key::{KeyFile, KeyPaths, PrivateKey};
pub use public_key::PublicKey;
pub use refusal::{Cause, Refusal};
pub use signer::{Identity, Purpose};
pub use sigstore::TrustedRoot;
pub use single::{FileCheck, load_signed_config};
pub use transport_profile::TransportProfile;
pub use trust::Trust;
pub use verified::{VerifiedDocument, VerifiedModule};
