//! The socket in `data_dir` through which `sealpipe top` and `sealpipe tap` watch a running pipeline.
//!
//! - It only shows. No request changes what the pipeline does, or makes it wait.
//! - Only the pipeline's own user and root are answered.
//! - A connection brings one line of JSON, and gets a line of JSON for each answer.

mod client;
mod server;
mod status;
mod taps;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::SocketAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::client::{Client, Tapped};
pub(crate) use self::server::Server;
pub use self::status::{ComponentStatus, Status};
pub(crate) use self::taps::Taps;

pub(crate) const SOCKET: &str = "control.sock";
/// Of the requests and answers. A package may be upgraded while the old pipeline runs.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    request: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Status,
    /// With no `outputs`, those that sinks read. With no `rate`, as many events as the reader takes.
    Tap {
        outputs: Vec<String>,
        rate: Option<usize>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer<'a> {
    Refused(String),
    Status(Status),
    #[serde(borrow)]
    Tapped(Tapped<'a>),
}

/// A tapped event, byte for byte.
type Event<'a> = &'a RawValue;

/// Binds or connects. A socket's path may have only about 100 bytes, so a longer one is reached
/// through its open folder.
fn at_socket<T>(data_dir: &Path, open: impl FnOnce(&SocketAddr) -> io::Result<T>) -> io::Result<T> {
    if let Ok(address) = SocketAddr::from_pathname(data_dir.join(SOCKET)) {
        return open(&address);
    }
    let folder = File::open(data_dir)?;
    open(&SocketAddr::from_pathname(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?)
}
