//! Lays the events of one request out as messages. Neighbours with one tag share a message.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use schemars::JsonSchema;
use sealpipe_forward::handshake::random;
use sealpipe_forward::pack::Packer;
use sealpipe_forward::{MAX_TAG_BYTES, Scanner};
use sealpipe_json::{Indexer, Value};
use serde::Deserialize;

use crate::network::Compression;

/// Sixteen bytes in base64. Each message ends with its chunk.
const CHUNK_BYTES: usize = 24;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// A message for each event.
    Message,
    /// An array of events.
    Forward,
    /// The same as one binary value, which Fluentd stores without decoding it.
    PackedForward,
}

pub struct Encoder {
    pub tag: String,
    pub tag_key: Option<String>,
    pub timestamp_key: String,
    pub mode: Mode,
    pub compression: Compression,
}

/// The entries that wait to become one message.
#[derive(Default)]
struct Run {
    tag: String,
    entries: Packer,
    count: usize,
}

impl Encoder {
    pub fn encode<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let (mut indexer, mut nodes, now) =
            (Indexer::new(usize::MAX), Vec::new(), Timestamp::now());
        let (mut body, mut run) = (Packer::default(), Run::default());
        let (mut compressor, mut chunk) =
            (self.compression.compressor(), u128::from_be_bytes(random()));
        let mut close = |run: &mut Run| {
            if run.count == 0 {
                return;
            }
            let entries = run.entries.bytes();
            match (self.mode, &mut compressor) {
                (Mode::Message, _) => body.array(4).str(&run.tag).raw(entries).map(2),
                (Mode::Forward, _) => {
                    body.array(3).str(&run.tag).array(run.count).raw(entries).map(2)
                }
                (Mode::PackedForward, None) => body.array(3).str(&run.tag).bin(entries).map(2),
                (Mode::PackedForward, Some(gzip)) => {
                    body.array(3).str(&run.tag).bin(&gzip.compress(entries));
                    body.map(3).str("compressed").str("gzip")
                }
            };
            chunk = chunk.wrapping_add(1);
            body.str("size").unsigned(run.count as u64);
            body.str("chunk").str(BASE64_STANDARD.encode(chunk.to_be_bytes()));
            entries.clear();
            run.count = 0;
        };
        for line in lines {
            nodes.clear();
            indexer.index(line, &mut nodes).expect("an event is JSON");
            let event = Value::root(line, &nodes);
            let tag = self.tag_of(event);
            if self.mode == Mode::Message || tag != run.tag {
                close(&mut run);
                tag.as_ref().clone_into(&mut run.tag);
            }
            if self.mode != Mode::Message {
                run.entries.array(2);
            }
            let time =
                event.get_dotted(&self.timestamp_key).and_then(|time| time.as_str()?.parse().ok());
            if time.into_iter().chain([now]).all(|time| run.entries.event_time(time).is_none()) {
                run.entries.unsigned(0);
            }
            run.entries.json(event);
            run.count += 1;
        }
        close(&mut run);
        body.finish()
    }

    /// Servers put tags in file names, so an event may choose only a plain one.
    fn tag_of<'a>(&'a self, event: Value<'a>) -> Cow<'a, str> {
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        let own = self.tag_key.as_ref().and_then(|key| event.get_dotted(key)?.as_str());
        own.filter(|tag| tag.len() <= MAX_TAG_BYTES && tag.split('.').all(is_word))
            .unwrap_or(Cow::Borrowed(&self.tag))
    }
}

/// Where each message of a body lies.
pub fn messages(body: &[u8]) -> Vec<Range<usize>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while let Ok(Some(extent)) = Scanner::default().scan(&body[start..]) {
        spans.push(start..start + extent.length);
        start += extent.length;
    }
    assert_eq!(start, body.len(), "a body is whole messages");
    spans
}

pub fn chunk_of(message: &[u8]) -> &[u8] {
    &message[message.len() - CHUNK_BYTES..]
}
