//! What the host lends. A module lists those that it calls under `capabilities` in its manifest.
//!
//! In native unit tests, each runs on the same library that the host uses.

pub mod hmac;
pub mod search;
