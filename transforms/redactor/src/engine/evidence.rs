//! Evidence fields and previews, as AID-D-005.001-G001 defines them.

use std::collections::BTreeMap;
use std::io::Write;

use sealpipe_evidence::canonical::Error;
use sealpipe_sdk::hmac;
use sealpipe_sdk::json::{Kind, Value};

use super::picks::length;
use super::{Pass, Workspace};
use crate::fields::{Context, Pick, matches_within};
use crate::markers;

/// Evidence fields are looked up among their siblings, so an object gets only so many.
const MAX_PER_OBJECT: usize = 16;

const DIGEST: &[u8] = b"_hmac_sha256";
const LENGTH: &[u8] = b"_bytes";
const VERSION: &[u8] = b"_key_version";
const PREVIEW: &[u8] = b"_preview";

/// The stems that each object's evidence fields have taken.
pub type Stems<'v> = BTreeMap<usize, Vec<&'v [u8]>>;

impl<'v> Pass<'_, 'v> {
    /// What a member's evidence fields are named after. None if it must be digested in place, as
    /// when the producer has written a digest of its own.
    pub(super) fn free_stem(&mut self, pick: &Pick, taken: &mut Stems<'v>) -> Option<&'v [u8]> {
        let (key, parent) = (self.root.at(pick.value - 1), self.root.at(pick.parent));
        if parent.kind() != Kind::Object
            || key.is_escaped()
            || self.nesting > 0
            || self.workspace.memos.name(&self.engine.rules, key).has_match
        {
            return None;
        }
        let stem = key.unquoted().strip_suffix(b"_payload").unwrap_or(key.unquoted());
        let taken = taken.entry(pick.parent).or_default();
        if taken.len() == MAX_PER_OBJECT || taken.contains(&stem) {
            return None;
        }
        taken.push(stem);
        let clashes = |(other, _): (Value<'_>, _)| {
            let other = other.decoded();
            other.first() == stem.first()
                && other.strip_prefix(stem).is_some_and(|rest| self.suffixes().any(|it| it == rest))
        };
        (!parent.members().any(clashes)).then_some(stem)
    }

    fn suffixes(&self) -> impl Iterator<Item = &'static [u8]> + use<> {
        let (describes, previews) = (self.engine.describes_evidence, self.engine.preview_chars > 0);
        let wanted =
            [(DIGEST, true), (LENGTH, describes), (VERSION, describes), (PREVIEW, previews)];
        wanted.into_iter().filter_map(|(suffix, is_wanted)| is_wanted.then_some(suffix))
    }

    /// Writes the evidence fields where the member stood.
    pub(super) fn replace_by_evidence(
        &mut self,
        field: Value<'v>,
        stem: &[u8],
        context: &Context,
    ) -> Result<(), Error> {
        let (engine, suffixes) = (self.engine, self.suffixes());
        let canonical = self.canonical(field)?;
        let digest = hex::encode(hmac::sha256(markers::KEY_NAME, canonical));
        let length = length(field, canonical);
        if engine.preview_chars > 0 {
            self.preview(field, context)?;
        }
        let member = field.at(field.position() - 1).span().start..field.span().end;
        self.editor.splice_with(member, |out| {
            for suffix in suffixes {
                out.push(b'"');
                out.extend_from_slice(stem);
                out.extend_from_slice(suffix);
                out.extend(b"\":");
                match suffix {
                    DIGEST => write_printable(out, digest.as_bytes()),
                    LENGTH => write!(out, "{length}").expect("a vector takes any bytes"),
                    VERSION => write_printable(out, engine.key_version.as_bytes()),
                    _ => write_printable(out, &self.workspace.preview),
                }
                out.push(b',');
            }
            out.pop();
        });
        Ok(())
    }

    /// The start of a value's JSON, as Python spaces it, after all but the content rules have run.
    pub(super) fn preview(&mut self, value: Value<'v>, context: &Context) -> Result<&[u8], Error> {
        let first_hit = self.workspace.hits.len();
        let mut editor = std::mem::take(&mut self.workspace.spare_editor);
        let inner = Pass {
            engine: self.engine,
            workspace: self.workspace,
            root: value,
            matches: matches_within(self.matches, value),
            context: Context { is_preview: true, ..*context },
            editor: &mut editor,
            nesting: self.nesting,
        };
        inner.run(false)?;
        self.adopt_hits(first_hit, value.position());

        let Workspace { canonical, buffer, indexer, nodes, preview, spare_editor, .. } =
            self.workspace;
        let (start, mut done) = (value.span().start, 0);
        buffer.clear();
        editor.drain(value, |span, text| {
            buffer.extend_from_slice(&value.raw()[done..span.start - start]);
            buffer.extend_from_slice(text);
            done = span.end - start;
        });
        *spare_editor = editor;
        let mut redacted = value;
        if done > 0 {
            buffer.extend_from_slice(&value.raw()[done..]);
            nodes.clear();
            indexer.index(buffer, nodes).expect("edits keep JSON valid");
            redacted = Value::root(buffer, nodes);
        }
        preview.clear();
        canonical.spaced(redacted, self.engine.preview_chars, preview).map(|()| &preview[..])
    }
}

/// Appends printable ASCII as a JSON string. A preview has a quote every few bytes, so this takes
/// eight at a time rather than calling a search and a copy for each run.
fn write_printable(out: &mut Vec<u8>, mut text: &[u8]) {
    const ONES: u64 = u64::MAX / 255;
    out.push(b'"');
    while let Some((&first, _)) = text.split_first() {
        let mut plain = 0;
        if let Some(word) = text.first_chunk::<8>() {
            let is = |byte: u8| {
                (u64::from_le_bytes(*word) ^ (ONES * u64::from(byte))).wrapping_sub(ONES)
            };
            plain = ((is(b'"') | is(b'\\')) & (ONES << 7)).trailing_zeros() as usize / 8;
            out.extend_from_slice(word);
            out.truncate(out.len() - 8 + plain);
        }
        if plain == 0 {
            if matches!(first, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(first);
        }
        text = &text[plain.max(1)..];
    }
    out.push(b'"');
}
