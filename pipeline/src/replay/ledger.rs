//! The ids of the records that have been replayed, one a line after a line with the format.
//!
//! An id is added only once its event is durable. A torn line or a lost tail means a repeat, never a loss.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use sealpipe_core::durable;

const FORMAT: &str = "sealpipe.replayed.v1";

pub type RecordId = [u8; 32];

pub struct Ledger {
    file: File,
}

impl Ledger {
    /// Also returns the ids that it holds.
    pub fn open(path: &Path) -> io::Result<(Self, HashSet<RecordId>)> {
        if !path.exists() {
            durable::create_once(path, FORMAT.as_bytes())?;
        }
        let file = File::options().read(true).append(true).open(path)?;
        let mut lines = BufReader::new(&file).split(b'\n');
        if lines.next().transpose()?.is_none_or(|first| first != FORMAT.as_bytes()) {
            return Err(io::Error::other("this release does not know its format"));
        }
        let mut earlier = HashSet::new();
        for line in lines {
            let mut id = [0; 32];
            earlier.extend(hex::decode_to_slice(line?, &mut id).is_ok().then_some(id));
        }
        Ok((Self { file }, earlier))
    }

    /// The line end comes first, so that an id never continues a torn one.
    pub fn add(&mut self, id: RecordId) -> io::Result<()> {
        self.file.write_all(format!("\n{}", hex::encode(id)).as_bytes())
    }

    pub fn close(self) -> io::Result<()> {
        self.file.sync_data()
    }
}
