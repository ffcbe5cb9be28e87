//! Ticks off the events of an NDJSON file, such as a sink's output or an export from a log store.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, ensure};
use sealpipe_evidence::Digest;
use sealpipe_json::{Indexer, MAX_DOCUMENT_BYTES, Value};
use sha2::{Digest as _, Sha256};

use crate::Ledger;

impl Ledger {
    /// Returns the digest of all that was read. `time_field` holds when an event was delivered, in RFC 3339.
    pub fn observe_lines(
        &mut self,
        input: impl Read,
        time_field: Option<&str>,
    ) -> anyhow::Result<Digest> {
        let mut input = BufReader::with_capacity(256 << 10, input);
        let (mut indexer, mut line, mut nodes, mut digest) =
            (Indexer::new(usize::MAX), Vec::new(), Vec::new(), Sha256::new());
        for number in 1u64.. {
            line.clear();
            nodes.clear();
            if input.by_ref().take(MAX_DOCUMENT_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0
            {
                break;
            }
            digest.update(&line);
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if text.is_empty() {
                continue;
            }
            let facts = indexer
                .index(text, &mut nodes)
                .with_context(|| format!("line {number} is not one JSON object"))?;
            ensure!(
                text.starts_with(b"{") && facts.duplicate_key.is_none(),
                "line {number} is not an object with distinct keys"
            );
            let event = Value::root(text, &nodes);
            self.observe(
                event,
                time_field.and_then(|path| event.get_dotted(path)?.as_str()?.parse().ok()),
            );
        }
        Ok(Digest(digest.finalize().into()))
    }
}
