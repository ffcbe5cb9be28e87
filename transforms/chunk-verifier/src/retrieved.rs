//! One chunk as the vector store returned it. Nothing in it is trusted.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealpipe_detector::input::{sha256, text};
use sealpipe_evidence::Digest;
use sealpipe_evidence::chunk::{embedding_bytes, embedding_values};
use sealpipe_sdk::json::{Editor, Kind, Value};

use crate::reason::{self, Reason};

/// What the metadata and the signed record both state.
pub const IDENTITY: [&str; 4] =
    ["chunk_id", "source_uri", "source_version", "embedding_model_sha256"];
const LOCATOR: [&str; 2] = ["manifest_key", "manifest_version_id"];
/// S3's bound on a key and on a version id.
const MAX_LOCATOR_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Retrieved<'a>(pub Value<'a>);

impl<'a> Retrieved<'a> {
    pub fn metadata(self, name: &str) -> Option<Cow<'a, str>> {
        self.0.get("metadata")?.get(name)?.as_str()
    }

    /// The manifest's key and version.
    pub fn locator(self) -> Option<(Cow<'a, str>, Cow<'a, str>)> {
        let [key, version] = LOCATOR.map(|name| {
            self.metadata(name).filter(|text| (1..=MAX_LOCATOR_BYTES).contains(&text.len()))
        });
        key.zip(version)
    }

    pub fn chunk_sha256(self) -> Option<Digest> {
        text(self.0, "page_content").map(|content| sha256(&content))
    }

    pub fn embedding_sha256(self) -> Result<Digest, Reason> {
        let given = |name| self.0.get(name).filter(|value| !value.is_null());
        let bytes = match (given("embedding"), given("embedding_b64")) {
            (None, None) => return Err(reason::EMBEDDING_UNAVAILABLE),
            (Some(array), None) => embedding_bytes(embedding_values(array)),
            (None, Some(encoded)) => encoded.as_str().and_then(|encoded| unpack(&encoded)),
            (Some(_), Some(_)) => None,
        };
        bytes.map(|bytes| sha256(&bytes)).ok_or(reason::EMBEDDING_INVALID)
    }
}

fn unpack(encoded: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    let (values, []) = bytes.as_chunks() else { return None };
    embedding_bytes(values.iter().copied().map(f32::from_le_bytes))
}

/// Leaves each chunk its six identifying texts alone, since vector stores put content under any name.
pub fn strip(event: Value<'_>, editor: &mut Editor) {
    let Some(chunks) = event.get("chunks") else { return };
    if chunks.kind() != Kind::Array {
        return editor.remove(event, chunks);
    }
    for chunk in chunks.elements() {
        if chunk.kind() != Kind::Object {
            editor.replace(chunk, b"null");
        }
        for (name, metadata) in chunk.members() {
            if !name.is("metadata") || metadata.kind() != Kind::Object {
                editor.remove(chunk, metadata);
                continue;
            }
            for (name, value) in metadata.members() {
                let is_known = IDENTITY.iter().chain(&LOCATOR).any(|known| name.is(known));
                if !is_known || value.is_container() {
                    editor.remove(metadata, value);
                }
            }
        }
    }
}
