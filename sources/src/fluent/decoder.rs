//! Turns a batch of messages into events, rejects and acknowledgements.
//!
//! - An entry that is whole but cannot be an event becomes one reject, and its neighbours arrive.
//! - A message that cannot be read to its end gives no event and no acknowledgement. It and what
//!   follows it in the batch become one reject.
//! - A batch inflates to at most `max_message_bytes`, and decodes to about eight times that.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use sealpipe_core::{
    BuildContext, Decode, Events, Limits, OptionError, Origin, Original, Outputs, Reject,
};
use sealpipe_forward::pack::Packer;
use sealpipe_forward::{Compression, Entries, Entry, Error, Message, Reader, Scanner};
use sealpipe_json::Indexer;

use super::inflow::Messages;
use super::record::{Keys, RecordWriter};
use crate::decode::{DecodeOptions, RequestDecoder};

const MAX_GROWTH: usize = 8;
const LEAST_WEIGHT_LIMIT: usize = 32 << 20;
/// About what a reject's record weighs beside its input.
const REJECT_WEIGHT: usize = 1 << 10;
/// A refused message comes again and again, so a larger one is not stored each time.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// 8 MiB, which is the most that zstd's levels up to 19 use.
const ZSTD_WINDOW_LOG: u32 = 23;

/// Why input goes no further.
#[derive(Clone)]
pub struct Refusal {
    reason: &'static str,
    message: Cow<'static, str>,
}

impl Refusal {
    pub const TORN: Self =
        Self::new("incomplete_message", "the connection ended in the middle of a message");
    pub const STALLED: Self = Self::new(
        "incomplete_message",
        "the client did not finish a message within `read_timeout_secs`",
    );
    const BAD_COMPRESSION: Self =
        Self::new("malformed_msgpack", "the compressed entries are corrupt or cut short");
    const TOO_MANY: Self = Self::new(
        "too_large",
        "the message decodes to too much; send smaller chunks, or raise `max_message_bytes`",
    );
    const NOT_LOGS: Self = Self::new(
        "unsupported_value",
        "the message holds Fluent Bit's metrics or traces; forward only logs here",
    );

    const fn new(reason: &'static str, message: &'static str) -> Self {
        Self { reason, message: Cow::Borrowed(message) }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let advice = match error {
            Error::TooLarge(_) => "; send smaller chunks, or raise `max_message_bytes`",
            _ => "",
        };
        Self { reason: error.code(), message: format!("{error}{advice}").into() }
    }
}

impl From<sealpipe_json::Error> for Refusal {
    fn from(error: sealpipe_json::Error) -> Self {
        Self { reason: error.problem.code(), message: format!("as JSON: {error}").into() }
    }
}

/// What the client is told once the batch is durable.
pub struct Answer {
    pub acknowledgements: Vec<u8>,
    pub closes: bool,
}

pub struct Decoder {
    keys: Keys,
    limits: Limits,
    pub max_message_bytes: usize,
    /// For the lines that an operator has mended.
    json: RequestDecoder,
}

impl Decoder {
    pub fn new(
        keys: Keys,
        max_message_bytes: usize,
        context: &BuildContext<'_>,
    ) -> Result<Self, OptionError> {
        let options = DecodeOptions {
            source_key: keys.source().map(String::from),
            ..DecodeOptions::default()
        };
        let principal_key = keys.principal().unwrap_or_default().into();
        let json = RequestDecoder::new(options, principal_key, usize::MAX, context)?;
        Ok(Self { keys, limits: context.limits, max_message_bytes, json })
    }

    pub fn decode(
        &self,
        origin: &Arc<Origin>,
        principal: Option<&str>,
        messages: &Messages,
    ) -> (Outputs, Answer) {
        let size = messages.bytes.len();
        let mut batch = Batch {
            decoder: self,
            writer: RecordWriter::new(&self.keys, self.limits.max_depth, &origin.source, principal),
            indexer: Indexer::new(self.limits.max_depth),
            events: Events::with_capacity(origin.clone(), size + size / 2, size / 12),
            rejects: Vec::new(),
            weight_of_rejects: 0,
        };
        let (mut acknowledgements, mut done) = (Packer::default(), 0);
        let read = messages.extents.iter().try_for_each(|&extent| {
            let bytes = &messages.bytes[done..done + extent.length];
            if let Some(message) = Message::parse(bytes, extent)? {
                batch.add_all_or_none(&message, bytes, messages.offset + done as u64)?;
                message.chunk.inspect(|chunk| _ = acknowledgements.acknowledgement(chunk));
            }
            done += extent.length;
            Ok(())
        });
        let refusal = read.err().or_else(|| messages.refusal.clone());
        let answer =
            Answer { acknowledgements: acknowledgements.finish(), closes: refusal.is_some() };
        if let Some(refusal) = refusal {
            let kept = Some(&messages.bytes[done..]).filter(|rest| rest.len() <= MAX_KEPT_BYTES);
            batch.reject(refusal, messages.offset + done as u64, kept.unwrap_or_default().into());
        }
        let Batch { events, rejects, .. } = batch;
        (Outputs { events: Arc::new(events), rejects, ..Outputs::default() }, answer)
    }

    fn inflate(&self, compression: Compression, packed: &[u8]) -> Result<Vec<u8>, Refusal> {
        let inflater: Box<dyn Read> = match compression {
            _ if packed.is_empty() => return Ok(Vec::new()),
            Compression::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Compression::Zstd => {
                let inflater = zstd::Decoder::with_buffer(packed).and_then(|mut inflater| {
                    inflater.window_log_max(ZSTD_WINDOW_LOG).map(|()| inflater)
                });
                Box::new(inflater.map_err(|_| Refusal::BAD_COMPRESSION)?)
            }
        };
        let limit = self.max_message_bytes;
        let mut entries = Vec::with_capacity(limit.min(8 * packed.len()));
        match inflater.take(limit as u64 + 1).read_to_end(&mut entries) {
            Ok(length) if length > limit => Err(Error::TooLarge(limit).into()),
            Ok(_) => Ok(entries),
            Err(_) => Err(Refusal::BAD_COMPRESSION),
        }
    }
}

impl Decode for Decoder {
    /// Who sent it is no longer known, so a principal that it names is only a claim.
    fn decode_again(&self, origin: &Arc<Origin>, offset: u64, original: &[u8]) -> Outputs {
        if original.trim_ascii_start().starts_with(b"{") {
            return self.json.decode_again(origin, offset, original);
        }
        let (mut extents, mut rest) = (Vec::new(), original);
        while let Ok(Some(extent)) = Scanner::default().scan(rest) {
            extents.push(extent);
            rest = &rest[extent.length..];
        }
        let refusal = (!rest.is_empty() || original.is_empty())
            .then(|| Error::Expected("whole messages").into());
        let messages = Messages { offset, bytes: original.to_vec().into(), extents, refusal };
        self.decode(origin, None, &messages).0
    }
}

/// A batch in the making.
struct Batch<'a> {
    decoder: &'a Decoder,
    writer: RecordWriter<'a>,
    indexer: Indexer,
    events: Events,
    rejects: Vec<Reject>,
    weight_of_rejects: usize,
}

impl Batch<'_> {
    /// The client sends a refused message again, so to keep a part of it would repeat that for ever.
    fn add_all_or_none(
        &mut self,
        message: &Message<'_>,
        bytes: &[u8],
        offset: u64,
    ) -> Result<(), Refusal> {
        let (events, rejects) = (self.events.len(), self.rejects.len());
        self.writer.begin_message(message.tag);
        let added = match message.entries {
            _ if !message.holds_logs => {
                self.reject(Refusal::NOT_LOGS, offset, bytes.into());
                Ok(())
            }
            Entries::One(entry) => self.add_entries(message.tag, entry, false, offset),
            Entries::Many(entries) => self.add_entries(message.tag, entries, true, offset),
            Entries::Compressed(compression, packed) => {
                let entries = self.decoder.inflate(compression, packed)?;
                self.add_entries(message.tag, &entries, true, offset)
            }
        };
        added.inspect_err(|_| {
            self.events = self.events.slice(0..events);
            self.rejects.truncate(rejects);
        })
    }

    fn add_entries(
        &mut self,
        tag: &str,
        mut entries: &[u8],
        are_arrays: bool,
        offset: u64,
    ) -> Result<(), Refusal> {
        let max_weight = (MAX_GROWTH * self.decoder.max_message_bytes).max(LEAST_WEIGHT_LIMIT);
        while !entries.is_empty() {
            let mut reader = Reader(entries);
            if let Err(refusal) = self.add_entry(&mut reader, are_arrays, offset) {
                // What is kept is a message of this entry alone, so that it can be replayed.
                let mut alone = Packer::default();
                reader = Reader(entries);
                if are_arrays {
                    alone.array(2).str(tag).array(1).raw(reader.value()?);
                } else {
                    alone.array(3).str(tag).raw(std::mem::take(&mut reader.0));
                }
                self.reject(refusal, offset, alone.finish());
            }
            entries = reader.0;
            if self.events.weight() + self.weight_of_rejects > max_weight {
                return Err(Refusal::TOO_MANY);
            }
        }
        Ok(())
    }

    fn add_entry(
        &mut self,
        reader: &mut Reader<'_>,
        is_array: bool,
        offset: u64,
    ) -> Result<(), Refusal> {
        let entry = Entry::read(reader, is_array)?;
        if let Some(opens) = entry.opens_group() {
            return Ok(self.writer.mark_group(opens, reader)?);
        }
        let (mut written, max_bytes) = (Ok(()), self.decoder.limits.max_event_bytes.bytes());
        // After an error the object is left open, so the index refuses it.
        let write = |json: &mut Vec<u8>| written = self.writer.write(&entry, reader, json);
        let pushed = self.events.push_with(&mut self.indexer, max_bytes, offset, write);
        written?;
        Ok(pushed?)
    }

    fn reject(&mut self, Refusal { reason, message }: Refusal, offset: u64, original: Vec<u8>) {
        self.weight_of_rejects += REJECT_WEIGHT + original.len();
        let (origin, original) = (self.events.origin().clone(), Original::Bytes(original));
        self.rejects.push(Reject {
            reason: reason.into(),
            message: message.into(),
            origin,
            offset,
            original,
        });
    }
}
