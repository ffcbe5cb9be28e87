//! The reports that control AID-D-005.001 asks of a release.
//!
//! A report's status follows from its contents, and one with nothing to show is a `FAIL`.

mod release;
mod validation;

use serde::Serialize;

pub use self::release::{RedactionReport, RedactionTest, SchemaReport, SchemaTest, Verdicts};
pub use self::validation::ValidationReport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ControlStatus {
    Pass,
    Fail,
}

impl ControlStatus {
    pub fn pass_if(passed: bool) -> Self {
        if passed { Self::Pass } else { Self::Fail }
    }
}

/// A report, and beside its fields what it was made from.
#[derive(Serialize)]
pub struct Traced<'a, R> {
    #[serde(flatten)]
    pub report: &'a R,
    pub provenance: &'a Provenance,
}

#[derive(Clone, Default, Serialize)]
pub struct Provenance {
    pub sealpipe_version: &'static str,
    /// RFC 3339.
    pub generated_at: String,
    /// Of the file as it is on disk, before variables are expanded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_sha256: Option<String>,
    pub modules: Vec<ModuleDigest>,
    /// The files of events that were read.
    pub inputs: Vec<FileDigest>,
}

#[derive(Clone, Serialize)]
pub struct ModuleDigest {
    pub component: String,
    pub name: String,
    pub version: String,
    pub sha256: String,
    /// The rules, schemas and policies that it was given.
    pub files: Vec<FileDigest>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct FileDigest {
    pub path: String,
    pub sha256: String,
}
