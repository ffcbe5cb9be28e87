//! Decodes the whole body of a request, and says in each event who sent it.
//!
//! - With authentication, the principal's field always holds the principal, whatever was claimed.
//! - Without it, a claim is kept behind `unverified:`, so that it cannot pass for a principal.

use std::sync::Arc;

use sealpipe_core::{BuildContext, Events, OptionError, Origin, Original, Outputs, Reject};
use sealpipe_json::{Editor, Indexer, Kind, MAX_DOCUMENT_BYTES, Value, write_string};

use super::{BOM, Codec, DecodeOptions, Decoded, Decoder, MESSAGE_KEY, Method};

const UNVERIFIED: &str = "unverified:";

pub struct RequestDecoder {
    decoder: Decoder,
    principal_key: Option<String>,
    max_events: usize,
}

pub struct TooManyEvents;

impl RequestDecoder {
    /// An empty `principal_key` leaves claims as they are. A request has no use for `offset_key`.
    pub fn new(
        options: DecodeOptions,
        principal_key: String,
        max_events: usize,
        context: &BuildContext<'_>,
    ) -> Result<Self, OptionError> {
        let decoder = Decoder::new(DecodeOptions { offset_key: None, ..options }, context)?;
        let is_message = decoder.codec == Codec::Bytes && principal_key == MESSAGE_KEY;
        if is_message || decoder.source_key.as_ref() == Some(&principal_key) {
            let problem = "this source already writes a field of that name";
            return Err(OptionError::new("principal_key", problem, "choose another name"));
        }
        let principal_key = Some(principal_key).filter(|key| !key.is_empty());
        Ok(Self { decoder, principal_key, max_events })
    }

    pub fn decode(
        &self,
        origin: &Arc<Origin>,
        principal: Option<&str>,
        body: &[u8],
    ) -> Result<Outputs, TooManyEvents> {
        let mut batch = Decoded::new(&self.decoder, origin, body.len());
        if let Some((key, principal)) = self.principal_key.as_deref().zip(principal) {
            let (stamps, mut json) = (&mut batch.stamps, Vec::new());
            write_string(&mut json, principal);
            stamps.members.push(b',');
            write_string(&mut stamps.members, key);
            stamps.members.extend([b":", &json[..]].concat());
            stamps.shared.push((key, json));
        }
        let method = self.decoder.method.unwrap_or_else(|| self.detect(body));
        let lines = method.split(body).map(|span| (span.start as u64, unadorned(&body[span])));
        for (count, (offset, line)) in
            lines.filter(|line| !line.1.trim_ascii().is_empty()).enumerate()
        {
            if count == self.max_events {
                return Err(TooManyEvents);
            }
            if let Err((reason, message)) = batch.push(offset, line) {
                let (origin, original) = (origin.clone(), Original::Bytes(line.into()));
                batch.rejects.push(Reject {
                    reason: reason.into(),
                    message,
                    origin,
                    offset,
                    original,
                });
            }
        }
        let events = match self.principal_key.as_deref().filter(|_| principal.is_none()) {
            Some(key) => mark_claims(batch.events, key, &mut batch.indexer),
            None => batch.events,
        };
        Ok(Outputs { events: Arc::new(events), rejects: batch.rejects, ..Outputs::default() })
    }

    /// Lines, unless the body starts with an array, or with an object that does not have a line to itself.
    fn detect(&self, body: &[u8]) -> Method {
        let body = unadorned(body).trim_ascii();
        let first_line = body[..memchr::memchr(b'\n', body).unwrap_or(body.len())].trim_ascii();
        let is_object = |text: &[u8]| {
            text.ends_with(b"}") && Indexer::new(self.decoder.max_depth).parse(text).is_ok()
        };
        let is_laid_out_freely = body.starts_with(b"[")
            || Method::detect(body) == Some(Method::Json)
            || body.starts_with(b"{")
                && !is_object(first_line)
                && Method::Json.split(body).next().is_some_and(|first| is_object(&body[first]));
        if is_laid_out_freely { Method::Json } else { Method::NewlineDelimited }
    }
}

fn unadorned(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    line.strip_prefix(BOM).unwrap_or(line)
}

fn mark_claims(events: Events, key: &str, indexer: &mut Indexer) -> Events {
    fn claim<'a>(event: Value<'a>, key: &str) -> Option<Value<'a>> {
        event.get(key).filter(|claim| !claim.is_null())
    }
    let documents = events.documents();
    if documents.roots().all(|event| claim(event, key).is_none()) {
        return events;
    }
    let text = documents.text.len() + events.len() * UNVERIFIED.len();
    let mut marked = Events::with_capacity(events.origin().clone(), text, documents.nodes.len());
    let mut editor = Editor::default();
    for (index, event) in documents.roots().enumerate() {
        let Some(claim) = claim(event, key) else {
            marked.extend_from(&events, index..index + 1);
            continue;
        };
        editor.splice_with(claim.span(), |text| match claim.kind() {
            Kind::String => text.extend([b"\"", UNVERIFIED.as_bytes(), &claim.raw()[1..]].concat()),
            _ => {
                write_string(text, &format!("{UNVERIFIED}{}", String::from_utf8_lossy(claim.raw())))
            }
        });
        let write = |text: &mut Vec<u8>| editor.write(documents.line(index), event, text);
        marked
            .push_with(indexer, MAX_DOCUMENT_BYTES, events.offset(index), write)
            .expect("a string took the place of a value");
    }
    marked
}
