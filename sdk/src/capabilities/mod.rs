//! What the host lends. A module lists those that it calls under `capabilities` in its manifest.
//!
//! In native unit tests, each runs on the library that the host uses, and state is kept in memory.

pub mod clock;
pub mod digest;
pub mod fetch;
pub mod hmac;
pub mod receipts;
pub mod search;
pub mod signatures;
pub mod state;
