//! Decodes the messages of a queue. Each is whole, and all its events have its offset.

use std::ops::Range;
use std::sync::Arc;

use memchr::memchr;
use sealpipe_core::{BuildContext, Decode, OptionError, Origin, Outputs};
use serde_json::Value;

use super::{Codec, DecodeOptions, Decoded, Decoder, Method, Stamps, unadorned};

/// What a message costs in bookkeeping, however small it is.
const MESSAGE_OVERHEAD: usize = 128;

/// The names of the fields that say where an event was read, and what came with it.
pub struct MessageKeys {
    pub topic_key: Option<String>,
    pub partition_key: Option<String>,
    pub key_field: Option<String>,
    pub headers_key: Option<String>,
}

pub struct MessageDecoder {
    pub decoder: Arc<Decoder>,
    pub keys: MessageKeys,
    /// Plain text is split into lines only if the config says so.
    method: Option<Method>,
}

/// Messages of one partition, in order.
#[derive(Default)]
pub struct Messages {
    text: Vec<u8>,
    entries: Vec<Entry>,
    weight: usize,
}

struct Entry {
    offset: u64,
    span: Range<usize>,
    key: Option<Vec<u8>>,
    headers: Option<Vec<u8>>,
}

impl Messages {
    /// `key` and `headers` are JSON. Returns what the message adds to the weight.
    pub fn push(
        &mut self,
        offset: u64,
        payload: &[u8],
        key: Option<Vec<u8>>,
        headers: Option<Vec<u8>>,
    ) -> usize {
        let stamps: usize = key.iter().chain(&headers).map(Vec::len).sum();
        let weight = MESSAGE_OVERHEAD + payload.len() + stamps;
        let span = self.text.len()..self.text.len() + payload.len();
        self.text.extend_from_slice(payload);
        self.entries.push(Entry { offset, span, key, headers });
        self.weight += weight;
        weight
    }

    pub fn weight(&self) -> usize {
        self.weight
    }
}

impl MessageDecoder {
    pub fn new(
        options: DecodeOptions,
        mut keys: MessageKeys,
        context: &BuildContext<'_>,
    ) -> Result<Self, OptionError> {
        let method = options.framing.method;
        let decoder = Decoder::new(options, context)?;
        let message_key = (decoder.codec != Codec::Json).then(|| super::MESSAGE_KEY.into());
        let taken = [decoder.source_key.clone(), decoder.offset_key.clone(), message_key];
        let mut taken: Vec<_> = taken.into_iter().flatten().collect();
        for (option, key) in [
            ("topic_key", &mut keys.topic_key),
            ("partition_key", &mut keys.partition_key),
            ("key_field", &mut keys.key_field),
            ("headers_key", &mut keys.headers_key),
        ] {
            key.take_if(|key| key.is_empty());
            if key.as_ref().is_some_and(|key| taken.contains(key)) {
                let problem = "this source already writes a field of that name";
                return Err(OptionError::new(option, problem, "choose another name"));
            }
            taken.extend(key.clone());
        }
        Ok(Self { decoder: Arc::new(decoder), keys, method })
    }

    pub fn max_bytes(&self) -> usize {
        self.decoder.max_line_bytes
    }

    pub fn decode(&self, origin: &Arc<Origin>, messages: &Messages) -> Outputs {
        let MessageKeys { topic_key, partition_key, key_field, headers_key } = &self.keys;
        let mut batch = Decoded::new(&self.decoder, origin, messages.text.len());
        let (mut shared, offset_key) = (batch.stamps.shared.clone(), batch.stamps.offset_key);
        let topic = topic_key.as_deref().zip(origin.topic.as_deref().map(Value::from));
        let partition = partition_key.as_deref().zip(origin.partition.map(Value::from));
        let place = topic.into_iter().chain(partition);
        shared.extend(place.map(|(key, value)| (key, value.to_string().into_bytes())));
        batch.stamps = Stamps::of(shared.clone(), offset_key);
        for Entry { offset, span, key, headers } in &messages.entries {
            if key.is_some() || headers.is_some() {
                let own = [(key_field, key), (headers_key, headers)];
                let own =
                    own.into_iter().flat_map(|(name, json)| name.as_deref().zip(json.clone()));
                batch.stamps = Stamps::of(shared.iter().cloned().chain(own).collect(), offset_key);
            }
            self.add(&mut batch, *offset, &messages.text[span.clone()]);
        }
        Outputs { events: Arc::new(batch.events), rejects: batch.rejects, ..Outputs::default() }
    }

    fn add(&self, batch: &mut Decoded<'_>, offset: u64, payload: &[u8]) {
        let add = |batch: &mut Decoded<'_>, line| {
            let line = unadorned(line);
            if !line.trim_ascii().is_empty() {
                batch.add(offset, line);
            }
        };
        let is_one_line = || payload.starts_with(b"{") && memchr(b'\n', payload).is_none();
        let is_text = match self.decoder.codec {
            Codec::Auto => !matches!(unadorned(payload).trim_ascii_start(), [b'{' | b'[', ..]),
            codec => codec == Codec::Bytes,
        };
        batch.codec = self.decoder.codec;
        let method = match self.method {
            None if is_text || is_one_line() => return add(batch, payload),
            method => method.unwrap_or_else(|| self.decoder.detect(payload)),
        };
        batch.split(method, payload).for_each(|span| add(batch, &payload[span]));
    }
}

impl Decode for MessageDecoder {
    /// A reject keeps neither the message's key nor its headers, so they are null.
    fn decode_again(&self, origin: &Arc<Origin>, offset: u64, original: &[u8]) -> Outputs {
        let (mut messages, null) = (Messages::default(), || Some(b"null".into()));
        messages.push(offset, original, null(), null());
        self.decode(origin, &messages)
    }
}
