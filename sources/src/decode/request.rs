//! Decodes the whole body of a request, and says in each event who sent it.
//!
//! - With authentication, the principal's field always holds the principal, whatever was claimed.
//! - Without it, a claim is kept behind `unverified:`, so that it cannot pass for a principal.

use std::sync::Arc;

use memchr::memchr2;
use memchr::memmem::Finder;
use sealpipe_core::{BuildContext, Decode, Events, OptionError, Origin, Original, Outputs, Reject};
use sealpipe_json::{Editor, Indexer, Kind, MAX_DOCUMENT_BYTES, Value, write_string};

use super::{Codec, DecodeOptions, Decoded, Decoder, MESSAGE_KEY, Stamps, unadorned};

pub const UNVERIFIED: &str = "unverified:";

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
        let is_message = decoder.codec != Codec::Json && principal_key == MESSAGE_KEY;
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
        let stamp = self.principal_key.as_deref().zip(principal);
        let stamp = stamp.map(|(key, principal)| Stamp::add(&mut batch.stamps, key, principal));
        let method = self.decoder.method.unwrap_or_else(|| self.decoder.detect(body));
        let lines =
            batch.split(method, body).map(|span| (span.start as u64, unadorned(&body[span])));
        for (count, (offset, line)) in
            lines.filter(|line| !line.1.trim_ascii().is_empty()).enumerate()
        {
            if count == self.max_events {
                return Err(TooManyEvents);
            }
            let is_done =
                stamp.as_ref().and_then(|stamp| stamp.overwrite(&mut batch, offset, line));
            if is_done.is_none() {
                batch.add(offset, line);
            }
        }
        let events = match self.principal_key.as_deref().filter(|_| principal.is_none()) {
            Some(key) => mark_claims(batch.events, key, &mut batch.indexer),
            None => batch.events,
        };
        Ok(Outputs { events: Arc::new(events), rejects: batch.rejects, ..Outputs::default() })
    }
}

/// The principal's member, for a quick way past the claim that many producers put in every event.
struct Stamp {
    /// The key and its colon.
    key: Finder<'static>,
    value: Vec<u8>,
    /// The source's other stamps, and the closing brace.
    ending: Vec<u8>,
}

impl Stamp {
    fn add<'a>(stamps: &mut Stamps<'a>, name: &'a str, principal: &str) -> Self {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        write_string(&mut key, name);
        key.push(b':');
        write_string(&mut value, principal);
        let ending = [&stamps.members[..], b"}"].concat();
        stamps.members.extend([b",", &key[..], &value].concat());
        stamps.shared.push((name, value.clone()));
        Self { key: Finder::new(&key).into_owned(), value, ending }
    }

    /// Indexes the event once rather than three times, if its claim is a plain string that comes before
    /// anything nested. `None` leaves the event to the general way, which gives the same bytes.
    fn overwrite(&self, batch: &mut Decoded<'_>, offset: u64, line: &[u8]) -> Option<()> {
        let Decoder { codec, max_line_bytes, .. } = *batch.decoder;
        let members = line.strip_prefix(b"{")?.strip_suffix(b"}")?;
        let flat = &members[..memchr2(b'{', b'[', members).unwrap_or(members.len())];
        let key_start = self.key.find(flat)?;
        let claim = flat[key_start + self.key.needle().len()..].trim_ascii_start();
        let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
        let text = claim.strip_prefix(b"\"")?;
        let rest = text[text.iter().position(|byte| !is_plain(byte))?..].strip_prefix(b"\"")?;
        // In valid JSON, a quote between a comma and a letter can only open a string.
        let is_key = matches!(flat[..key_start].trim_ascii_end(), [] | [.., b','])
            && self.key.needle()[1].is_ascii_alphabetic();
        if !is_key || codec != Codec::Json || line.len() > max_line_bytes {
            return None;
        }
        let (before, after) =
            (&flat[..flat.len() - claim.len()], &members[flat.len() - rest.len()..]);
        let write = |text: &mut Vec<u8>| {
            for part in [b"{", before, &self.value, after, &self.ending] {
                text.extend_from_slice(part);
            }
        };
        batch.events.push_with(&mut batch.indexer, MAX_DOCUMENT_BYTES, offset, write).ok()
    }
}

impl Decode for RequestDecoder {
    /// Who sent it is no longer known, so a principal that it names is only a claim.
    fn decode_again(&self, origin: &Arc<Origin>, _: u64, original: &[u8]) -> Outputs {
        self.decode(origin, None, original).unwrap_or_else(|TooManyEvents| {
            let reject = Reject {
                reason: "too_large".into(),
                message: "it holds more events than `max_request_events`".into(),
                origin: origin.clone(),
                offset: 0,
                original: Original::Bytes(original.into()),
            };
            Outputs { rejects: vec![reject], ..Outputs::default() }
        })
    }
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const MEMBERS: &[&str] = &[
        r#""who":"me""#,
        r#" "who": "" "#,
        r#""who":"m\"e""#,
        "\"who\":\"\t\"",
        r#""who":7"#,
        r#""wh\u006f":"me""#,
        r#""x,\"who":"me""#,
        r#""a":{"b":1,"who":"me"}"#,
        r#""b":"x,"who":"me"""#,
        r#""c":"[""#,
        r#""in":1"#,
        r#""n":1.0"#,
    ];

    proptest! {
        #[test]
        fn the_quick_way_gives_what_the_general_way_does(members in prop::collection::vec(select(MEMBERS), 0..4)) {
            let context = BuildContext { base_dir: "".as_ref(), limits: Default::default() };
            let options = DecodeOptions { source_key: Some("in".into()), ..Default::default() };
            let (decoder, origin) = (Decoder::new(options, &context).unwrap(), Arc::default());
            let line = format!("{{{}}}", members.join(","));
            let mut batch = Decoded::new(&decoder, &origin, 0);
            let stamp = Stamp::add(&mut batch.stamps, "who", "app");
            if stamp.overwrite(&mut batch, 0, line.as_bytes()).is_some() {
                prop_assert!(batch.push(0, line.as_bytes()).is_ok());
                prop_assert_eq!(batch.events.documents().line(0), batch.events.documents().line(1));
            } else {
                prop_assert_ne!(members, [MEMBERS[0]]);
            }
        }
    }
}
