//! The transport side of a turn's artefacts: what its events said came with it.

use sealpipe_detector::input;
use sealpipe_detector::stored::{Short, short_digest};
use sealpipe_evidence::artifact::{Artifact, MAX_PER_TURN};
use sealpipe_sdk::json::{Kind, Value};
use serde::{Deserialize, Serialize};

use crate::reason::{self, Reason};

/// No signature covers these texts, so only their digests are kept.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Carried {
    pub object_id: String,
    locator: Short,
    version: Short,
    media_type: Short,
}

impl Carried {
    /// An event's `artifacts`. Whatever is there counts as a reference, however malformed.
    pub fn all_in(event: Value<'_>) -> Vec<Self> {
        let mut all = Vec::new();
        match event.get("artifacts").filter(|list| !list.is_null()) {
            Some(list) if list.kind() == Kind::Array => {
                Self::merge(&mut all, list.elements().map(Self::read));
            }
            other => all.extend(other.map(Self::read)),
        }
        all
    }

    fn read(element: Value<'_>) -> Self {
        let text = |name| element.get(name).and_then(Value::as_str).unwrap_or_default();
        Self::new(&text("object_id"), &text("locator"), &text("version_id"), &text("media_type"))
    }

    fn new(object_id: &str, locator: &str, version: &str, media_type: &str) -> Self {
        Self {
            object_id: input::bounded(object_id),
            locator: short_digest(&[locator.as_bytes()]),
            version: short_digest(&[version.as_bytes()]),
            media_type: short_digest(&[essence(media_type).as_bytes()]),
        }
    }

    /// The same in any order of arrival. One more than the bound is kept, to show that it was passed.
    pub fn merge(all: &mut Vec<Self>, more: impl IntoIterator<Item = Self>) {
        for carried in more {
            if let Err(place) = all.binary_search(&carried) {
                all.insert(place, carried);
                all.truncate(MAX_PER_TURN + 1);
            }
        }
    }

    /// How it departs from the signed entry of the same id.
    pub fn fault(&self, signed: &Artifact) -> Option<Reason> {
        let want = Self::new("", &signed.locator, &signed.version_id, &signed.media_type);
        if self.locator != want.locator {
            Some(reason::ARTIFACT_SWAPPED)
        } else if self.version != want.version {
            Some(reason::ARTIFACT_REPLACED)
        } else {
            (self.media_type != want.media_type).then_some(reason::ARTIFACT_TYPE_CHANGED)
        }
    }
}

/// A media type without its parameters, in lower case.
pub fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim_ascii().to_ascii_lowercase()
}
