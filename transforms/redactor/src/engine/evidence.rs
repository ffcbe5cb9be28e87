//! Evidence fields and previews, as AID-D-005.001-G001 defines them.

use std::io::Write;

use sealpipe_evidence::canonical::Error;
use sealpipe_sdk::json::{Kind, Value, write_string};

use super::picks::length;
use super::{Pass, Workspace};
use crate::fields::{Context, Pick, matches_within};
use crate::markers::KeyedDigest;

/// Evidence fields are looked up among their siblings, so an object gets only so many.
const MAX_PER_OBJECT: usize = 16;

const DIGEST: &[u8] = b"_hmac_sha256";
const LENGTH: &[u8] = b"_bytes";
const VERSION: &[u8] = b"_key_version";
const PREVIEW: &[u8] = b"_preview";

/// The stems that evidence fields have taken in the objects around a pick, the outermost first.
pub type Stems<'v> = Vec<(Value<'v>, &'v [u8])>;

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
        while taken.pop_if(|(object, _)| object.end_position() <= pick.value).is_some() {}
        let siblings =
            taken.iter().rev().take_while(|(object, _)| object.position() == pick.parent);
        if siblings
            .enumerate()
            .any(|(count, (_, other))| count + 1 == MAX_PER_OBJECT || *other == stem)
        {
            return None;
        }
        taken.push((parent, stem));
        let clashes = |(other, _): (Value<'_>, _)| {
            let may_clash =
                other.is_escaped() || stem.first().is_none_or(|first| other.onward()[1] == *first);
            may_clash
                && other
                    .decoded()
                    .strip_prefix(stem)
                    .is_some_and(|rest| self.suffixes().any(|it| it == rest))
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
        let digest = KeyedDigest::of(canonical);
        let length = length(field, canonical);
        if engine.preview_chars > 0 {
            self.make_preview(field, context)?;
        }
        let member = field.at(field.position() - 1).span().start..field.span().end;
        self.editor.splice_with(member, |out| {
            for suffix in suffixes {
                out.push(b'"');
                out.extend_from_slice(stem);
                out.extend_from_slice(suffix);
                out.extend(b"\":");
                match suffix {
                    DIGEST => write_string(out, digest.as_str()),
                    LENGTH => write!(out, "{length}").expect("a vector takes any bytes"),
                    VERSION => write_string(out, &engine.key_version),
                    _ => write_string(out, self.workspace.preview()),
                }
                out.push(b',');
            }
            out.pop();
        });
        Ok(())
    }

    /// The start of a value's JSON, as Python spaces it, after all but the content rules have run.
    pub(super) fn make_preview(
        &mut self,
        value: Value<'v>,
        context: &Context,
    ) -> Result<(), Error> {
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
        let redacted = match editor.is_empty() {
            true => value,
            false => editor.edited(value, indexer, (buffer, nodes)).expect("edits keep JSON valid"),
        };
        *spare_editor = editor;
        preview.clear();
        canonical.spaced(redacted, self.engine.preview_chars, preview)
    }
}

impl Workspace {
    /// The one that was made last.
    pub(super) fn preview(&self) -> &str {
        simdutf8::basic::from_utf8(&self.preview).expect("canonical JSON is ASCII")
    }
}
