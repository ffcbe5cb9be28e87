//! Keeps what was read back, and which writes failed, in one NDJSON file a month.

use std::io::{self, IoSlice};
use std::path::Path;

use anyhow::Context;
use jiff::Timestamp;
use sealpipe_archive::Head;
use sealpipe_core::disk::{Disk, RealDisk};
use sealpipe_objects::Receipt;
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Record<'a> {
    Stored {
        #[serde(flatten)]
        receipt: &'a Receipt,
        #[serde(skip_serializing_if = "Option::is_none")]
        head: Option<&'a Head>,
    },
    Error {
        uri: String,
        reason: &'static str,
        failed_at: Timestamp,
    },
}

#[derive(Serialize)]
struct Line<'a> {
    schema_version: &'static str,
    #[serde(flatten)]
    record: Record<'a>,
}

/// The records are durable when this returns.
pub fn keep<'a>(dir: &Path, records: impl IntoIterator<Item = Record<'a>>) -> anyhow::Result<()> {
    let mut text = Vec::new();
    for record in records {
        serde_json::to_writer(
            &mut text,
            &Line { schema_version: "sealpipe.write_receipt.v1", record },
        )?;
        text.push(b'\n');
    }
    let path = dir.join(format!("receipts-{}.ndjson", Timestamp::now().strftime("%Y-%m")));
    if text.is_empty() {
        return Ok(());
    }
    append(dir, &path, &text).with_context(|| format!("cannot write {}", path.display()))
}

fn append(dir: &Path, path: &Path, text: &[u8]) -> io::Result<()> {
    const LONGEST_LINE: u64 = 16 << 10;
    RealDisk.create_dir(dir)?;
    let mut file = RealDisk.open(path)?;
    // A crash or a full disk may have left half a line.
    let size = file.stat()?.size;
    let start = size.saturating_sub(LONGEST_LINE);
    let tail = file.read(start, (size - start) as usize)?;
    let whole = start + memchr::memrchr(b'\n', &tail).map_or(0, |end| end as u64 + 1);
    if whole < size {
        file.truncate(whole)?;
    }
    file.append_all(&mut [IoSlice::new(text)], &mut 0)?;
    file.sync()?;
    if whole == 0 { RealDisk.sync_dir(dir) } else { Ok(()) }
}
