//! Carries out the actions of field rules.

use std::collections::BTreeSet;

use sealpipe_evidence::canonical::Error;
use sealpipe_sdk::hmac;
use sealpipe_sdk::json::{Editor, Kind, Value, write_escaped, write_string};

use super::{Pass, Workspace};
use crate::fields::{Context, Pick, matches_within, unwrapped};
use crate::markers::{self, MASK};
use crate::rules::Action;

/// Past this many digests in one event, content shorter than a digest is masked instead, so that
/// a long stream does not outgrow the limit on an event's size.
const MAX_SHORT_DIGESTS: usize = 4096;
const DIGEST_BYTES: usize = 96;
/// Evidence fields are looked up among their siblings, so an object gets only so many.
const MAX_EVIDENCE_PER_OBJECT: usize = 16;

const DIGEST: &str = "_hmac_sha256";
const LENGTH: &str = "_bytes";
const VERSION: &str = "_key_version";
const PREVIEW: &str = "_preview";

impl<'v> Pass<'_, 'v> {
    /// Leaves `picks` in document order, and without those that were already redacted.
    pub(super) fn replace_picks(&mut self, picks: &mut Vec<Pick>) -> Result<(), Error> {
        picks.retain(|pick| !self.is_redacted(pick));
        picks.sort_unstable_by_key(|pick| pick.value);
        let (engine, mut stems) = (self.engine, BTreeSet::new());
        for pick in picks {
            let (field, parent) = (self.root.at(pick.value), self.root.at(pick.parent));
            let value = unwrapped(field).0;
            match self.engine.rules.all[pick.rule].action {
                Some(Action::Remove) => self.editor.remove(parent, field),
                Some(Action::Pseudonym) => {
                    let text = if value.is_text() {
                        value.decoded()
                    } else {
                        self.canonical(value)?.into()
                    };
                    let pseudonym = markers::pseudonym(&engine.key_version, &text);
                    self.replace(field, &pseudonym);
                }
                Some(Action::Evidence) if let Some(stem) = self.free_stem(pick, &mut stems) => {
                    self.replace_by_evidence(parent, field, &stem, &pick.context)?;
                }
                Some(Action::Digest | Action::Evidence) => {
                    self.replace_by_digest(field, &pick.context)?
                }
                _ => self.replace(field, MASK),
            }
            self.hit(pick.rule, pick.value);
        }
        Ok(())
    }

    fn is_redacted(&self, pick: &Pick) -> bool {
        let value = unwrapped(self.root.at(pick.value)).0;
        if !matches!(value.unquoted(), [b'<' | b'\\', ..]) {
            return false;
        }
        let (text, preview_chars) = (value.decoded(), self.engine.preview_chars);
        let most_after = if preview_chars > 0 { preview_chars + 1 } else { 0 };
        let is_digest = markers::strip_digest(&text).is_some_and(|rest| rest.len() <= most_after);
        let is_marker = markers::strip(&text).is_some_and(<[u8]>::is_empty)
            || (self.nesting > 0 && MASK.as_bytes().starts_with(&text));
        match self.engine.rules.all[pick.rule].action {
            Some(Action::Digest | Action::Evidence) => is_digest || is_marker,
            _ => is_marker,
        }
    }

    /// Puts a string in a field's place. A string keeps its own quotes, which may be Python's, and
    /// an OTLP `AnyValue` stays one.
    fn replace(&mut self, field: Value<'_>, text: &str) {
        let (value, kind) = unwrapped(field);
        let (span, before, after): (_, &[u8], &[u8]) = match value.span() {
            span if value.position() == field.position() && kind == Kind::String => {
                (span.start + 1..span.end - 1, b"", b"")
            }
            span if value.position() == field.position() => (span, b"\"", b"\""),
            _ => (field.span(), br#"{"stringValue":""#, b"\"}"),
        };
        self.editor.splice_with(span, |out| {
            out.extend_from_slice(before);
            write_escaped(out, text);
            out.extend_from_slice(after);
        });
    }

    fn canonical(&mut self, value: Value<'_>) -> Result<&[u8], Error> {
        let Workspace { canonical, buffer, .. } = self.workspace;
        buffer.clear();
        canonical.compact(value, buffer).map(|()| &buffer[..])
    }

    fn replace_by_digest(&mut self, field: Value<'v>, context: &Context) -> Result<(), Error> {
        let (value, engine, is_nested) = (unwrapped(field).0, self.engine, self.nesting > 0);
        self.workspace.digests += 1;
        if self.workspace.digests > MAX_SHORT_DIGESTS && value.span().len() < DIGEST_BYTES {
            self.replace(field, MASK);
            return Ok(());
        }
        let mut text = match self.canonical(value) {
            Ok(canonical) => {
                markers::digest(&engine.key_version, canonical, length(value, canonical))
            }
            // JSON in a string may repeat a key, which is no reason to reject the event.
            Err(_) if is_nested => MASK.into(),
            Err(error) => return Err(error),
        };
        // A preview is JSON text, whose quotes would not suit every language that a string may hold.
        if engine.preview_chars > 0 && !is_nested {
            text.extend([" ", &self.preview(value, context)?]);
        }
        self.replace(field, &text);
        Ok(())
    }

    /// What a member's evidence fields are named after. None if it must be digested in place, as
    /// when the producer has written a digest of its own.
    fn free_stem(&mut self, pick: &Pick, taken: &mut BTreeSet<(usize, String)>) -> Option<String> {
        let key = self.root.at(pick.value - 1);
        if key.kind() != Kind::Key
            || self.nesting > 0
            || self.workspace.memos.name(&self.engine.rules, key).has_match
        {
            return None;
        }
        let key = key.as_str()?;
        let stem = key.strip_suffix("_payload").unwrap_or(&key);
        let siblings = (pick.parent, String::new())..(pick.parent + 1, String::new());
        let has_room = taken.range(siblings).count() < MAX_EVIDENCE_PER_OBJECT;
        let clashes = |(other, _): (Value<'_>, _)| {
            let other = other.decoded();
            let suffix = other.strip_prefix(stem.as_bytes()).unwrap_or_default();
            self.evidence_suffixes().any(|ours| ours.as_bytes() == suffix)
        };
        let is_free = has_room
            && taken.insert((pick.parent, stem.into()))
            && !self.root.at(pick.parent).members().any(clashes);
        is_free.then(|| stem.into())
    }

    fn evidence_suffixes(&self) -> impl Iterator<Item = &'static str> + use<> {
        let (describes, previews) = (self.engine.describes_evidence, self.engine.preview_chars > 0);
        let wanted =
            [(DIGEST, true), (LENGTH, describes), (VERSION, describes), (PREVIEW, previews)];
        wanted.into_iter().filter_map(|(suffix, is_wanted)| is_wanted.then_some(suffix))
    }

    fn replace_by_evidence(
        &mut self,
        parent: Value<'v>,
        field: Value<'v>,
        stem: &str,
        context: &Context,
    ) -> Result<(), Error> {
        let quoted = |text: &str| {
            let mut json = Vec::with_capacity(text.len() + text.len() / 4);
            write_string(&mut json, text);
            json
        };
        let canonical = self.canonical(field)?;
        let digest = markers::hex(&hmac::sha256(markers::KEY_NAME, canonical));
        let length = length(field, canonical);
        self.editor.remove(parent, field);
        for suffix in self.evidence_suffixes() {
            let json = match suffix {
                DIGEST => quoted(&digest),
                LENGTH => length.to_string().into_bytes(),
                VERSION => quoted(&self.engine.key_version),
                _ => quoted(&self.preview(field, context)?),
            };
            self.editor.set(parent, &[stem, suffix].concat(), &json);
        }
        Ok(())
    }

    /// The start of a value's JSON, as Python spaces it, after all but the content rules have run.
    fn preview(&mut self, value: Value<'v>, context: &Context) -> Result<String, Error> {
        let (mut editor, first_hit) = (Editor::default(), self.workspace.hits.len());
        let inner = Pass {
            engine: self.engine,
            workspace: self.workspace,
            root: value,
            matches: matches_within(self.matches, value),
            context: Context { off: self.engine.rules.groups.content, ..*context },
            editor: &mut editor,
            nesting: self.nesting,
        };
        inner.run(false)?;
        self.adopt_hits(first_hit, value.position());

        let Workspace { canonical, buffer, indexer, .. } = self.workspace;
        let (start, mut done) = (value.span().start, 0);
        buffer.clear();
        editor.drain(value, |span, text| {
            buffer.extend_from_slice(&value.raw()[done..span.start - start]);
            buffer.extend_from_slice(text);
            done = span.end - start;
        });
        let mut preview = Vec::with_capacity(self.engine.preview_chars + 16);
        if done == 0 {
            canonical.spaced(value, self.engine.preview_chars, &mut preview)?;
        } else {
            buffer.extend_from_slice(&value.raw()[done..]);
            let redacted = indexer.parse(buffer).expect("edits keep JSON valid");
            canonical.spaced(redacted.root(), self.engine.preview_chars, &mut preview)?;
        }
        Ok(String::from_utf8(preview).expect("canonical JSON is ASCII"))
    }
}

/// The length that goes with a digest: a string's bytes, or those of any other value's canonical JSON.
fn length(value: Value<'_>, canonical: &[u8]) -> usize {
    if value.is_text() { value.decoded().len() } else { canonical.len() }
}
