//! A queue on disk in front of a sink, so that an outage of the sink does not pause input.
//!
//! [`record`] is the format, [`log`] writes and deletes the files, [`reader`] reads them back,
//! [`Spool`] joins these to acknowledgements, and [`relay`] runs it beside the sink.

#[cfg(test)]
mod fuzz;
mod log;
mod reader;
mod record;
mod relay;
mod spool;
#[cfg(test)]
mod tests;

pub use record::Cipher;
pub use relay::may_have_backlog;
use schemars::JsonSchema;
use sealpipe_core::{ByteSize, KeyStore, OptionError, Sink};
use serde::{Deserialize, Serialize};
pub use spool::{Item, Spool};

/// Bytes that a disk buffer holds, and the most that it may.
pub const BUFFER_BYTES: &str = "buffer_bytes";
pub const BUFFER_MAX_BYTES: &str = "buffer_max_bytes";
/// The reason of a reject record that keeps damaged bytes rather than an event.
pub const BUFFER_DAMAGED: &str = "buffer_damaged";

const DEFAULT_QUEUE: ByteSize = ByteSize(8 << 20);
const SMALLEST_ON_DISK: ByteSize = ByteSize(1 << 20);

/// A sink's `buffer` table.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BufferConfig {
    /// Whether they wait in memory or on disk.
    #[serde(rename = "type")]
    medium: Medium,
    /// Required on disk, where it is at least 1 MiB. One batch that is larger passes alone.
    /// Default: `"8 MiB"` in memory.
    max_size: Option<ByteSize>,
    /// On disk, in place of `max_size`: a [signed transport profile](buffers.md#a-signed-capacity).
    profile: Option<String>,
    /// The only choice: input pauses.
    when_full: WhenFull,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Medium {
    #[default]
    Memory,
    Disk,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WhenFull {
    #[default]
    Block,
    #[schemars(skip)]
    DropNewest,
}

impl BufferConfig {
    /// Takes the size from the profile, if there is one. `capacity` verifies and reads it.
    pub fn with_profile(
        self,
        capacity: impl FnOnce(&str) -> Result<u64, OptionError>,
    ) -> Result<Self, OptionError> {
        let Some(profile) = &self.profile else { return Ok(self) };
        let refuse = |problem, fix| Err(OptionError::new("profile", problem, fix));
        if self.medium != Medium::Disk {
            return refuse("a profile sets the size of a disk buffer", "add `type = \"disk\"`");
        } else if self.max_size.is_some() {
            return refuse("both it and `max_size` set the size", "remove `max_size`");
        }
        match ByteSize(capacity(profile)?) {
            size if size < SMALLEST_ON_DISK => {
                refuse("its size is too small for a disk buffer", "sign one with 1048576 or more")
            }
            size => Ok(Self { max_size: Some(size), ..self }),
        }
    }

    /// The most that waits in memory for the sink.
    pub fn queue_bytes(&self) -> usize {
        self.max_size.filter(|_| self.medium == Medium::Memory).unwrap_or(DEFAULT_QUEUE).bytes()
    }

    /// Puts `sink` behind a disk buffer if one is asked for, or if an earlier config has left a
    /// backlog. It encrypts if events may be unredacted.
    pub fn wrap(
        &self,
        sink: Box<dyn Sink>,
        keys: &KeyStore,
        allow_unredacted: bool,
    ) -> Result<Box<dyn Sink>, OptionError> {
        let refuse = |key, problem, fix| Err(OptionError::new(key, problem, fix));
        if self.when_full != WhenFull::Block {
            return refuse("when_full", "sealpipe never drops events", "write \"block\"");
        }
        let (keys, encrypts) = (keys.clone(), allow_unredacted);
        let buffered = |max_bytes, only_for_backlog| -> Box<dyn Sink> {
            Box::new(relay::Buffered { sink, max_bytes, keys, encrypts, only_for_backlog })
        };
        match (&self.medium, self.max_size) {
            (Medium::Memory, _) => Ok(buffered(self.queue_bytes() as u64, true)),
            (Medium::Disk, None) => refuse(
                "",
                "a disk buffer needs `max_size`",
                "add the room that the longest outage takes, such as `max_size = \"10 GiB\"`",
            ),
            (Medium::Disk, Some(size)) if size < SMALLEST_ON_DISK => {
                refuse("max_size", "too small for a disk buffer", "use \"1 MiB\" or more")
            }
            (Medium::Disk, Some(ByteSize(max_bytes))) => Ok(buffered(max_bytes, false)),
        }
    }
}
