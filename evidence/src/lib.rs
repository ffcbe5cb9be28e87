//! Canonical JSON and the record formats of the controls, shared by modules, the CLI and producers.

pub mod artifact;
pub mod canary;
pub mod canonical;
pub mod chunk;
mod digest;
pub mod gate;
pub mod mcp;
pub mod reason;
pub mod receipt;
pub mod registry;
pub mod reports;
mod signed;
pub mod turn;

pub use digest::Digest;
pub use signed::Signed;
