//! Makes one event of each span or log record of a request.
//!
//! - A request that is refused gives nothing. Of any other, each record is one event or one reject.
//! - Each event repeats its resource and scope, so a small request can stand for very many bytes.
//!   Decoding stops as soon as `max_decoded_bytes` is passed.

mod line;

use std::sync::Arc;

use sealpipe_core::{Events, Limits, Origin, Original, Reject};
use sealpipe_json::{Indexer, Node, Problem, write_string};

use self::line::Line;
use crate::encoded::{Encoded, Malformed};
use crate::protobuf::Wire;
use crate::schema::{MAX_NESTING, Table, VERSION};
use crate::text::write_key;
use crate::{Encoding, Signal, json};

/// Each level of a value takes up to four of the protocol's JSON, below those of the request.
const MAX_JSON_DEPTH: usize = 4 * MAX_NESTING + 16;
/// Telemetry has about one key or value for this many bytes.
const BYTES_PER_NODE: usize = 12;

#[derive(Clone, Copy)]
pub struct Decoder {
    pub limits: Limits,
    pub max_events: usize,
    /// The memory that the events of one request may take, with their index.
    pub max_decoded_bytes: usize,
}

/// An offset is the number of a record in its request, from 0.
pub struct Decoded {
    pub events: Events,
    pub rejects: Vec<Reject>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("the request is not OTLP: {0}")]
    Malformed(Malformed),
    #[error("the request is not valid JSON: {0}")]
    Json(#[from] sealpipe_json::Error),
    #[error("the request has no `resourceLogs` or `resourceSpans` that suits this path")]
    NoResources,
    #[error("the request holds more than `max_request_events`; send smaller batches")]
    TooManyEvents,
    #[error("the request's events come to more than `max_decoded_bytes`; send smaller batches")]
    TooLarge,
}

impl From<Malformed> for Refused {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}

impl Decoder {
    /// `stamps` are the names and texts of fields to add to each event.
    pub fn decode(
        &self,
        (signal, encoding): (Signal, Encoding),
        origin: &Arc<Origin>,
        stamps: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Decoded, Refused> {
        let mut opening = b"{".to_vec();
        write_key(&mut opening, VERSION);
        write_string(&mut opening, signal.schema_version());
        for (key, text) in stamps {
            opening.push(b',');
            write_string(&mut opening, key);
            opening.push(b':');
            write_string(&mut opening, text);
        }
        let expected = if encoding == Encoding::Json { body.len() } else { body.len() * 3 / 2 };
        let mut batch = Batch {
            decoder: self,
            signal,
            opening,
            line: Line::default(),
            indexer: Indexer::new(self.limits.max_depth),
            events: Events::with_capacity(origin.clone(), expected, expected / BYTES_PER_NODE),
            rejects: Vec::new(),
            rejected_bytes: 0,
        };
        match encoding {
            Encoding::Protobuf => _ = batch.request(Wire::new(body))?,
            Encoding::Json => {
                let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
                let mut nodes = self.room_for_index(body)?;
                let facts = Indexer::new(MAX_JSON_DEPTH).index(body, &mut nodes)?;
                if let Some(offset) = facts.duplicate_key {
                    return Err(Problem::DuplicateKey.at(offset).into());
                }
                let root = json::message(sealpipe_json::Value::root(body, &nodes))?;
                // Unknown fields are passed over, but success for these would lose all that was sent.
                if !batch.request(root)? && root.members().any(|(_, value)| !value.is_null()) {
                    return Err(Refused::NoResources);
                }
            }
        }
        Ok(Decoded { events: batch.events, rejects: batch.rejects })
    }

    /// An index can be six times the size of its text.
    fn room_for_index(&self, body: &[u8]) -> Result<Vec<Node>, Refused> {
        let most_nodes = self.max_decoded_bytes / size_of::<Node>();
        let precedes_a_node = |byte: &&u8| matches!(byte, b',' | b':' | b'[' | b'{');
        if body.len() / 2 > most_nodes && body.iter().filter(precedes_a_node).count() > most_nodes {
            return Err(Refused::TooLarge);
        }
        Ok(Vec::with_capacity(body.len() / BYTES_PER_NODE))
    }
}

struct Batch<'a> {
    decoder: &'a Decoder,
    signal: Signal,
    /// What every event starts with.
    opening: Vec<u8>,
    line: Line,
    indexer: Indexer,
    events: Events,
    rejects: Vec<Reject>,
    rejected_bytes: usize,
}

impl Batch<'_> {
    /// Returns whether it has a list of resources.
    fn request<'a, E: Encoded<'a>>(&mut self, request: E) -> Result<bool, Refused> {
        let layout = self.signal.layout();
        let [resources] = request.fields(layout.request)?;
        let has_resources = resources.is_some();
        for by_resource in resources.into_iter().flat_map(|all| all.items(&layout.request[0])) {
            let (resource, scopes) = self.group(by_resource?, layout.by_resource)?;
            for by_scope in scopes {
                let (scope, records) = self.group(by_scope?, layout.by_scope)?;
                for record in records {
                    self.record(record?, [&resource, &scope, b"}"])?;
                }
            }
        }
        Ok(has_resources)
    }

    /// The member that each event of a group has, and what the group holds.
    fn group<'a, E: Encoded<'a>>(
        &mut self,
        group: E,
        table: Table,
    ) -> Result<(Vec<u8>, impl Iterator<Item = Result<E, Malformed>> + use<'a, E>), Refused> {
        let [shared, list, schema_url] = group.fields(table)?;
        self.line.start(b"", self.room()?, true);
        self.line.shared(&table[0], shared, schema_url)?;
        let items = list.into_iter().flat_map(|list| list.items(&table[1]));
        Ok((self.line.finished()?.to_vec(), items))
    }

    fn record<'a>(&mut self, record: impl Encoded<'a>, ending: [&[u8]; 3]) -> Result<(), Refused> {
        let offset = self.events.len() + self.rejects.len();
        if offset == self.decoder.max_events {
            return Err(Refused::TooManyEvents);
        }
        let (offset, max_bytes) = (offset as u64, self.decoder.limits.max_event_bytes.bytes());
        // Keys are rarely repeated, so they are compared only once the index has found that one is.
        for compares_keys in [false, true] {
            self.line.start(&self.opening, self.room()?, compares_keys);
            self.line.members(record, self.signal.layout().record)?;
            if self.signal == Signal::Logs {
                self.line.event_name(record)?;
            }
            ending.iter().for_each(|part| self.line.append(part));
            let text = self.line.finished()?;
            if let Some((key, bytes)) = self.line.invalid_id {
                self.reject(offset, "invalid_id", format!("`{key}` does not have {bytes} bytes"));
                break;
            }
            let write = |out: &mut Vec<u8>| out.extend_from_slice(text);
            match self.events.push_with(&mut self.indexer, max_bytes, offset, write) {
                Err(error) if error.problem == Problem::DuplicateKey && !compares_keys => continue,
                Err(error) => self.reject(offset, error.problem.code(), error.to_string()),
                Ok(()) => {}
            }
            break;
        }
        self.room().map(drop)
    }

    fn reject(&mut self, offset: u64, reason: &str, message: String) {
        let (origin, text) = (self.events.origin().clone(), self.line.text().to_vec());
        self.rejected_bytes += text.len();
        let (reason, original) = (reason.into(), Original::Bytes(text));
        self.rejects.push(Reject { reason, message, origin, offset, original });
    }

    fn room(&self) -> Result<usize, Refused> {
        let used = self.events.weight() + self.rejected_bytes;
        self.decoder.max_decoded_bytes.checked_sub(used).ok_or(Refused::TooLarge)
    }
}
