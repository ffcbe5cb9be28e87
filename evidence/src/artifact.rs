//! The objects that turns refer to, AID-D-004.005 G003. `docs/artifacts.md` shows the events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::signed::schema_version;
use crate::turn::Status;

pub const MAX_PER_TURN: usize = 64;
pub const MAX_PER_MANIFEST: usize = 1024;

schema_version!(FindingVersion = "sealpipe.artifact_finding.v1");
schema_version!(PopulationVersion = "sealpipe.artifact_population.v1");

/// One version of a stored object, as in a turn's `content_ref`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    /// `s3://BUCKET/KEY`, or `folder://STORE/PATH`.
    pub locator: String,
    /// S3's version id, or a file's SHA-256.
    pub version_id: String,
}

/// The transport side: an element of a turn event's `artifacts`. No signature covers it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Carried {
    pub object_id: String,
    pub media_type: String,
    pub locator: String,
    pub version_id: String,
}

/// The signed side: an element of a manifest's `artifacts`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    /// The turn that refers to it.
    pub envelope_sha256: Digest,
    pub object_id: String,
    pub media_type: String,
    pub byte_length: u64,
    pub sha256: Digest,
    pub locator: String,
    pub version_id: String,
    pub producer_id: String,
    /// If set, the object has to be in the folder of this name, right below a granted prefix.
    pub tenant_id: Option<String>,
}

impl Artifact {
    pub fn carried(&self) -> Carried {
        Carried {
            object_id: self.object_id.clone(),
            media_type: self.media_type.clone(),
            locator: self.locator.clone(),
            version_id: self.version_id.clone(),
        }
    }
}

/// What came of one reference, on whichever side it was found.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub status: Status,
    pub reason: &'static str,
    pub turn_id: Option<String>,
    pub envelope_sha256: Digest,
    pub object_id: String,
    /// The turn's event had a reference of this id.
    pub carried: bool,
    pub expected_sha256: Option<Digest>,
    pub observed_sha256: Option<Digest>,
    pub expected_byte_length: Option<u64>,
    pub observed_byte_length: Option<u64>,
    pub reader: Option<String>,
}

/// One reference that did not pass.
#[derive(Serialize)]
pub struct Finding<'a> {
    pub schema_version: FindingVersion,
    pub control_id: &'static str,
    pub conversation_id: &'a str,
    #[serde(flatten)]
    pub outcome: &'a Outcome,
}

/// All the references of one assembly.
#[derive(Serialize)]
pub struct Population<'a> {
    pub schema_version: PopulationVersion,
    pub control_id: &'static str,
    pub conversation_id: &'a str,
    pub status: Status,
    pub reason: &'static str,
    pub expected_count: usize,
    pub observed_count: usize,
    pub expected_root_sha256: Digest,
    pub observed_root_sha256: Digest,
    /// By reason.
    pub outcome_counts: BTreeMap<&'static str, usize>,
    pub objects: &'a [Outcome],
}
