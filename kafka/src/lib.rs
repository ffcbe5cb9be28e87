//! What the Kafka source and sink share: how they connect, and how they word a failure.

mod connection;
mod native;
mod problem;
mod security;

pub use connection::{Connection, Settings, check_topic, milliseconds};
pub use native::NativeOptions;
pub use problem::{LastError, Problem};
pub use security::{Sasl, Tls};
