//! Turns input into events and rejects, the same way for every source.
//!
//! - A gate event needs no JSON around it. Any other bare token may be a credential, and is rejected.
//! - Every line that is not blank becomes exactly one event or one reject, or a part of one if a
//!   container runtime cut it.
//! - A good line is copied once and indexed once, with its stamps already in place.

mod container;
mod framer;
mod framing;
mod in_flight;
mod messages;
mod request;
#[cfg(test)]
mod tests;
mod text_lines;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

pub use framer::{Frame, Framer, Window};
pub use framing::{Framing, Method};
pub use in_flight::{InFlight, MAX_BYTES_IN_FLIGHT, Piece};
pub use messages::{MessageDecoder, MessageKeys, Messages};
pub use request::{RequestDecoder, UNVERIFIED};
use schemars::JsonSchema;
use sealpipe_core::{
    BuildContext, ByteSize, Decode, Events, Limits, OptionError, Origin, Original, Outputs, Reject,
};
use sealpipe_evidence::gate;
use sealpipe_json::{Editor, Error, Indexer, Kind, MAX_DOCUMENT_BYTES, Problem, write_string};
use serde::{Deserialize, Serialize};

const BOM: &[u8] = "\u{feff}".as_bytes();
const MESSAGE_KEY: &str = "message";
/// Telemetry has about one key or value for this many bytes.
const BYTES_PER_NODE: usize = 16;

/// Vector's `decoding` table.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Decoding {
    /// What a line holds.
    pub codec: Codec,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    #[default]
    Json,
    /// Each line becomes `{"message": …}`.
    #[schemars(extend("aliases" = ["text"]))]
    #[serde(alias = "text")]
    Bytes,
    /// Each line that does not start as a JSON object becomes `{"message": …}`.
    Auto,
}

/// The options that sources share. Serde cannot flatten them and still refuse unknown keys.
#[derive(Default)]
pub struct DecodeOptions {
    pub decoding: Decoding,
    pub framing: Framing,
    pub max_line_bytes: Option<ByteSize>,
    pub source_key: Option<String>,
    pub file_key: Option<String>,
    pub offset_key: Option<String>,
}

pub struct Decoder {
    codec: Codec,
    method: Option<Method>,
    max_line_bytes: usize,
    max_depth: usize,
    source_key: Option<String>,
    file_key: Option<String>,
    offset_key: Option<String>,
}

impl Decoder {
    pub fn new(options: DecodeOptions, context: &BuildContext<'_>) -> Result<Self, OptionError> {
        let Limits { max_event_bytes, max_depth, .. } = context.limits;
        let max_line_bytes = options.max_line_bytes.unwrap_or(max_event_bytes);
        if !(ByteSize(2)..=max_event_bytes).contains(&max_line_bytes) {
            let fix = format!("use 2 to {max_event_bytes}, or raise `limits.max_event_bytes`");
            return Err(OptionError::new("max_line_bytes", "out of range", fix));
        }
        let (codec, method) = (options.decoding.codec, options.framing.method);
        if codec == Codec::Bytes && method == Some(Method::Json) {
            let problem = "plain text can only be split into lines";
            return Err(OptionError::new("framing.method", problem, "remove it"));
        }
        // As in Vector, an empty name turns a stamp off.
        let keys = [options.source_key, options.file_key, options.offset_key]
            .map(|key| key.filter(|key| !key.is_empty()));
        let mut taken = Vec::from_iter((codec != Codec::Json).then_some(MESSAGE_KEY));
        for (option, key) in ["source_key", "file_key", "offset_key"].into_iter().zip(&keys) {
            if key.as_deref().is_some_and(|key| taken.contains(&key)) {
                let problem = "this source already writes a field of that name";
                return Err(OptionError::new(option, problem, "choose another name"));
            }
            taken.extend(key.as_deref());
        }
        let ([source_key, file_key, offset_key], max_line_bytes) = (keys, max_line_bytes.bytes());
        Ok(Self { codec, method, max_line_bytes, max_depth, source_key, file_key, offset_key })
    }

    /// Decodes whole lines or documents, which start at byte `offset` of their file or request.
    pub fn decode(
        &self,
        origin: &Arc<Origin>,
        method: Method,
        offset: u64,
        text: &[u8],
    ) -> Outputs {
        let mut batch = Decoded::new(self, origin, text.len());
        let mut parts = container::Joiner::default();
        for span in batch.split(method, text) {
            let (offset, line) = (offset + span.start as u64, unadorned(&text[span]));
            if line.trim_ascii().is_empty() {
                continue;
            } else if method != Method::Container {
                batch.add(offset, line);
            } else if let Some((offset, whole)) = parts.push(offset, line) {
                batch.add(offset, &whole);
            }
        }
        for (offset, lines) in parts.unfinished() {
            let message = "the container runtime cut a long line, and its last part is missing";
            batch.reject(offset, &lines, ("incomplete_line", message.into()));
        }
        Outputs { events: Arc::new(batch.events), rejects: batch.rejects, ..Outputs::default() }
    }

    /// The framing of input that starts so. `None` if it is too early to say.
    fn detect_by_start(&self, start: &[u8]) -> Option<Method> {
        match self.method {
            Some(method) => Some(method),
            None if container::is_log(start)? => Some(Method::Container),
            None if self.codec == Codec::Bytes => Some(Method::NewlineDelimited),
            None => Method::detect(start),
        }
    }

    /// Whether a last line with no line end is sure to be a whole event.
    pub fn is_whole(&self, line: &[u8]) -> bool {
        let line = line.strip_prefix(BOM).unwrap_or(line).trim_ascii();
        self.codec != Codec::Bytes
            && (line.ends_with(b"}") && Indexer::new(self.max_depth).parse(line).is_ok()
                || gate::is_whole_token(line))
    }

    /// Lines, unless the body starts with an array, or with an object that does not have a line to itself.
    fn detect(&self, body: &[u8]) -> Method {
        if self.codec == Codec::Bytes {
            return Method::NewlineDelimited;
        }
        let body = unadorned(body).trim_ascii();
        let first_line = body[..memchr::memchr(b'\n', body).unwrap_or(body.len())].trim_ascii();
        let is_object =
            |text: &[u8]| text.ends_with(b"}") && Indexer::new(self.max_depth).parse(text).is_ok();
        let is_laid_out_freely = body.starts_with(b"[") && self.codec == Codec::Json
            || Method::detect(body) == Some(Method::Json)
            || body.starts_with(b"{")
                && !is_object(first_line)
                && Method::Json
                    .split(Codec::Json, body)
                    .next()
                    .is_some_and(|first| is_object(&body[first]));
        if is_laid_out_freely { Method::Json } else { Method::NewlineDelimited }
    }

    fn too_large(&self) -> (&'static str, String) {
        let error = Problem::TooLarge { limit: self.max_line_bytes }.at(0);
        let advice = "raise `max_line_bytes` and `limits.max_event_bytes`, or, \
                      if it is a JSON array of events, set `framing.method = \"json\"`";
        (error.problem.code(), format!("{error}; {advice}"))
    }
}

impl Decode for Decoder {
    fn decode_again(&self, origin: &Arc<Origin>, offset: u64, original: &[u8]) -> Outputs {
        // Only JSON framing lets JSON span lines.
        let is_json = self.codec == Codec::Json || starts_as_object(original);
        let method = match self.detect_by_start(original) {
            Some(method) if self.method.is_some() || method == Method::Container => method,
            _ if is_json && original.contains(&b'\n') => Method::Json,
            _ => Method::NewlineDelimited,
        };
        self.decode(origin, method, offset, original)
    }
}

/// Cut at its LFs, UTF-16 has a zero beside each ASCII letter, which would hide a secret from the redactor.
fn is_utf16(line: &[u8], codec: Codec) -> bool {
    let is_ascii_pair = |bytes: &[u8]| matches!(bytes, [1..=255, 0, 1..=255, 0]);
    matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0] | [0, 1..=255, ..] | [1..=255, 0, _, 0, ..])
        // JSON has no place for a zero.
        || codec != Codec::Json && line.contains(&0) && line.windows(4).any(is_ascii_pair)
}

fn unadorned(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    line.strip_prefix(BOM).unwrap_or(line)
}

/// Broken JSON is rejected rather than taken for text, in which its prompts would not be found.
fn starts_as_object(line: &[u8]) -> bool {
    let inside = line.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    matches!(inside, Some([b'"' | b'}', ..]))
}

/// A batch in the making.
struct Decoded<'a> {
    decoder: &'a Decoder,
    /// The decoder's, unless the framing leaves it no choice.
    codec: Codec,
    origin: &'a Arc<Origin>,
    indexer: Indexer,
    stamps: Stamps<'a>,
    events: Events,
    rejects: Vec<Reject>,
}

impl<'a> Decoded<'a> {
    fn new(decoder: &'a Decoder, origin: &'a Arc<Origin>, bytes: usize) -> Self {
        Self {
            decoder,
            codec: decoder.codec,
            origin,
            indexer: Indexer::new(decoder.max_depth),
            stamps: Stamps::new(decoder, origin),
            events: Events::with_capacity(
                origin.clone(),
                bytes + bytes / 8,
                bytes / BYTES_PER_NODE,
            ),
            rejects: Vec::new(),
        }
    }

    /// The spans to add. What lies between laid-out objects is broken JSON, and never plain text.
    fn split<'t>(
        &mut self,
        method: Method,
        text: &'t [u8],
    ) -> impl Iterator<Item = Range<usize>> + use<'t> {
        self.codec = if method == Method::Json { Codec::Json } else { self.decoder.codec };
        method.split(self.codec, text)
    }

    /// The line becomes one event or one reject.
    fn add(&mut self, offset: u64, line: &[u8]) {
        if let Err(cause) = self.push(offset, line) {
            self.reject(offset, line, cause);
        }
    }

    fn reject(&mut self, offset: u64, input: &[u8], (reason, message): (&'static str, String)) {
        let (origin, original) = (self.origin.clone(), Original::Bytes(input.into()));
        self.rejects.push(Reject { reason: reason.into(), message, origin, offset, original });
    }

    /// Fails with a reason code and a message.
    fn push(&mut self, offset: u64, line: &[u8]) -> Result<(), (&'static str, String)> {
        if line.len() > self.decoder.max_line_bytes {
            return Err(self.decoder.too_large());
        }
        if is_utf16(line, self.codec) {
            let message = "the text is UTF-16; save it as UTF-8, or convert it with iconv";
            return Err((Problem::InvalidUtf8.code(), message.into()));
        }
        let pushed = match self.codec {
            Codec::Json | Codec::Auto if is_bare_token(line.trim_ascii()) => {
                self.push_text(offset, gate::DEFAULT_FIELD, line.trim_ascii())
            }
            Codec::Json => self.push_json(offset, line),
            Codec::Auto if starts_as_object(line) => self.push_json(offset, line),
            Codec::Bytes | Codec::Auto => self.push_text(offset, MESSAGE_KEY, line),
        };
        pushed.map_err(|error| (error.problem.code(), format!("{error}{}", advice(error, line))))
    }

    fn push_json(&mut self, offset: u64, line: &[u8]) -> Result<(), Error> {
        let Self { indexer, stamps, events, .. } = self;
        if let Some(unclosed) = line.trim_ascii().strip_suffix(b"}") {
            let write = |text: &mut Vec<u8>| {
                text.extend_from_slice(unclosed);
                stamps.close(offset, text);
            };
            if events.push_with(indexer, MAX_DOCUMENT_BYTES, offset, write).is_ok() {
                return Ok(());
            }
        }
        // The line is bad, or is an empty object, or has a field that a stamp overrides.
        let document = indexer.parse(line)?;
        if document.root().kind() != Kind::Object {
            return Err(Problem::NotAnObject.at(0));
        }
        if let Some(at) = document.facts.duplicate_key {
            return Err(Problem::DuplicateKey.at(at));
        }
        let mut editor = stamps.editor(offset, document.root());
        let write = |text: &mut Vec<u8>| editor.write(line, document.root(), text);
        events.push_with(indexer, MAX_DOCUMENT_BYTES, offset, write)
    }

    fn push_text(&mut self, offset: u64, key: &str, line: &[u8]) -> Result<(), Error> {
        let line =
            str::from_utf8(line).map_err(|bad| Problem::InvalidUtf8.at(bad.valid_up_to()))?;
        self.events.push_with(&mut self.indexer, MAX_DOCUMENT_BYTES, offset, |text| {
            text.push(b'{');
            write_string(text, key);
            text.push(b':');
            write_string(text, line);
            self.stamps.close(offset, text);
        })
    }
}

fn is_bare_token(line: &[u8]) -> bool {
    // With no early exit, so that it is vectorised.
    gate::is_token(line)
        && line.iter().fold(true, |is_plain, byte| is_plain & byte.is_ascii_graphic())
}

/// Names the setting that reads input of this shape.
fn advice(error: Error, line: &[u8]) -> &'static str {
    match (error.problem, line.trim_ascii()) {
        (_, token) if gate::is_token(token) => {
            "; a gate event needs a line to itself, which ends in LF or CRLF"
        }
        (_, [0x1f, 0x8b, ..]) => "; the input is gzip, so decompress it first",
        (Problem::NotAnObject | Problem::UnexpectedEnd, [b'[', ..])
        | (_, [b'{'] | [b'{', .., b'}', b','] | [b'"', .., b',']) => {
            "; to read a JSON array or pretty-printed objects, set `framing.method = \"json\"`"
        }
        (Problem::Expected(_), _) if line[..error.offset].ends_with(b"\r") => {
            "; lines must end in LF or CRLF, not in CR alone"
        }
        (Problem::Expected(_), [first, ..]) if !b"{}]".contains(first) => {
            "; to read plain text, set `decoding.codec = \"auto\"`, or give `apply` --text"
        }
        _ => "",
    }
}

/// The fields that a source adds to each event.
struct Stamps<'a> {
    /// The names and JSON values that a whole batch shares.
    shared: Vec<(&'a str, Vec<u8>)>,
    offset_key: Option<&'a str>,
    /// All of them as members that follow others, up to the offset's digits.
    members: Vec<u8>,
}

impl<'a> Stamps<'a> {
    fn new(decoder: &'a Decoder, origin: &Origin) -> Self {
        let source = decoder.source_key.as_deref().zip(Some(&origin.source));
        let file = decoder.file_key.as_deref().zip(origin.file.as_ref());
        let as_json = |(key, text): (&'a str, &String)| {
            let mut json = Vec::new();
            write_string(&mut json, text);
            (key, json)
        };
        Self::of(
            source.into_iter().chain(file).map(as_json).collect(),
            decoder.offset_key.as_deref(),
        )
    }

    fn of(shared: Vec<(&'a str, Vec<u8>)>, offset_key: Option<&'a str>) -> Self {
        let mut members = Vec::new();
        let values = shared.iter().map(|(key, json)| (*key, json.as_slice()));
        for (key, json) in values.chain(offset_key.zip(Some(&[][..]))) {
            members.push(b',');
            write_string(&mut members, key);
            members.push(b':');
            members.extend_from_slice(json);
        }
        Self { shared, offset_key, members }
    }

    /// Ends an object that has a member already.
    fn close(&self, offset: u64, text: &mut Vec<u8>) {
        text.extend_from_slice(&self.members);
        if self.offset_key.is_some() {
            write!(text, "{offset}").expect("writing to memory succeeds");
        }
        text.push(b'}');
    }

    fn editor(&self, offset: u64, root: sealpipe_json::Value<'_>) -> Editor {
        let mut editor = Editor::default();
        self.shared.iter().for_each(|(key, json)| editor.set(root, key, json));
        if let Some(key) = self.offset_key {
            editor.set(root, key, offset.to_string().as_bytes());
        }
        editor
    }
}
