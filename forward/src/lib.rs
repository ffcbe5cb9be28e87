//! Fluentd's Forward protocol, version 1.5, for both ends of a connection.
//!
//! No tree is built in either direction. Every function that reads takes any bytes, never panics,
//! and allocates nothing for a length that is only announced. No error quotes its input.

mod error;
#[cfg(test)]
mod fuzz;
pub mod handshake;
mod message;
mod msgpack;
pub mod pack;
#[cfg(test)]
mod tests;
mod to_json;

pub use error::Error;
pub use message::{Compression, Entries, Entry, MAX_TAG_BYTES, Message, acknowledged_chunk};
pub use msgpack::{Extent, Reader, Scanner, Token, read_small_value};
pub use to_json::{Transcoder, to_json};
