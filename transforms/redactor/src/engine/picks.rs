//! Carries out the actions of field rules.

use sealpipe_evidence::canonical::Error;
use sealpipe_sdk::json::{Kind, Value, write_escaped};

use super::evidence::Stems;
use super::{Pass, Workspace};
use crate::fields::{Context, Pick, unwrapped};
use crate::markers::{self, MASK};
use crate::rules::Action;

/// Past this many digests in one event, content shorter than a digest is masked instead, so that
/// a long stream does not outgrow the limit on an event's size.
const MAX_SHORT_DIGESTS: usize = 4096;
const DIGEST_BYTES: usize = 96;

impl<'v> Pass<'_, 'v> {
    /// Leaves `picks` in document order, and without those that were already redacted.
    #[inline(never)]
    pub(super) fn replace_picks(&mut self, picks: &mut Vec<Pick>) -> Result<(), Error> {
        picks.retain(|pick| !self.is_redacted(pick));
        picks.sort_unstable_by_key(|pick| pick.value);
        let (engine, mut stems) = (self.engine, Stems::default());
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
                    self.replace_by_evidence(field, stem, &pick.context)?;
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
            // A byte at a time, since a short copy is a call to the host in WebAssembly.
            before.iter().for_each(|byte| out.push(*byte));
            write_escaped(out, text);
            after.iter().for_each(|byte| out.push(*byte));
        });
    }

    pub(super) fn canonical(&mut self, value: Value<'_>) -> Result<&[u8], Error> {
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
            self.make_preview(value, context)?;
            text.extend([" ", self.workspace.preview()]);
        }
        self.replace(field, &text);
        Ok(())
    }
}

/// The length that goes with a digest: a string's bytes, or those of any other value's canonical JSON.
pub(super) fn length(value: Value<'_>, canonical: &[u8]) -> usize {
    if value.is_text() { value.decoded().len() } else { canonical.len() }
}
