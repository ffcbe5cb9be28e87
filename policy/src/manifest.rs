//! What a module says about itself. It is inside the module, so the signature covers it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wasmparser::{Parser, Payload};

use crate::{Cause, Refusal};

/// The custom section, at the top level of a component, that holds its [`Manifest`] as TOML.
pub const MANIFEST_SECTION: &str = "sealpipe.module";

const MAX_MANIFEST_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: semver::Version,
    pub description: String,
    pub role: Role,
    /// The layout of the module's stored state; 0 means that it has none.
    #[serde(default)]
    pub state_version: u32,
    /// The host capabilities that it asks for.
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// The names of the HMAC keys that it uses.
    #[serde(default)]
    pub keys: Vec<String>,
    /// Its config options that name files.
    #[serde(default)]
    pub files: Vec<String>,
    /// Its config options that name signed documents.
    #[serde(default)]
    pub policies: Vec<String>,
    /// Its config options that must not be used downstream of a redactor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before_redaction: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Redacts,
    Verifies,
    /// It has no main output, and can only pass events unchanged to its named ones.
    Routes,
    Transforms,
}

impl std::fmt::Display for Role {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Redacts => "redacts",
            Self::Verifies => "verifies",
            Self::Routes => "routes",
            Self::Transforms => "transforms",
        })
    }
}

impl Manifest {
    /// Reads the manifest of a component. This checks no signature.
    pub fn of(wasm: &[u8]) -> Result<Self, Refusal> {
        Self::parse(section_of(wasm)?)
    }

    /// A capability that the component can call, and that this manifest does not ask for.
    pub fn undeclared_import(&self, wasm: &[u8]) -> Option<String> {
        imported_capabilities(wasm).into_iter().find(|name| !self.capabilities.contains(name))
    }

    /// Reads the text of a `module.toml`.
    pub fn parse(section: &[u8]) -> Result<Self, Refusal> {
        if section.len() > MAX_MANIFEST_BYTES {
            return Err(invalid(format!("it is over {} KiB", MAX_MANIFEST_BYTES >> 10)));
        }
        let manifest: Self = toml::from_slice(section).map_err(|error| invalid(error.message()))?;

        let words = [
            &manifest.capabilities,
            &manifest.keys,
            &manifest.files,
            &manifest.policies,
            &manifest.before_redaction,
        ];
        let odd = words.into_iter().flatten().chain([&manifest.name]).find(|n| !is_plain_name(n));
        if let Some(name) = odd {
            return Err(invalid(format!("{name:?} is not a name: {NAME_RULE}")));
        }
        if manifest.description.contains(|c: char| c.is_control() && c != '\n') {
            return Err(invalid("its description holds a control character"));
        }
        Ok(manifest)
    }
}

pub(crate) const NAME_RULE: &str =
    "use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit";

/// Whether `name` is safe as a file name and on a terminal.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn invalid(problem: impl std::fmt::Display) -> Refusal {
    Cause::BadManifest.because(
        format!("the module's manifest is invalid: {problem}"),
        "correct the manifest, then build and sign the module again",
    )
}

fn section_of(wasm: &[u8]) -> Result<&[u8], Refusal> {
    let refuse = |problem: String| {
        Cause::BadManifest.because(problem, "build the module with `sealpipe module build`")
    };
    if !Parser::is_component(wasm) {
        return Err(refuse("not a WebAssembly component".into()));
    }
    let mut sections = Vec::new();
    for payload in outermost(wasm) {
        match payload.map_err(|error| refuse(format!("not valid WebAssembly: {error}")))? {
            Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
                sections.push(section.data());
            }
            _ => {}
        }
    }
    match sections[..] {
        [section] => Ok(section),
        _ => Err(refuse(format!(
            "a module has exactly one `{MANIFEST_SECTION}` section, and this has {}",
            sections.len()
        ))),
    }
}

/// What a component's code can call, whatever its manifest says. A foreign import has its full name.
pub fn imported_capabilities(wasm: &[u8]) -> Vec<String> {
    let sections = outermost(wasm).filter_map(|payload| match payload {
        Ok(Payload::ComponentImportSection(imports)) => Some(imports),
        _ => None,
    });
    let names =
        sections.flat_map(|imports| imports.into_iter().map_while(Result::ok)).map(|import| {
            let name = import.name.name;
            name.strip_prefix("sealpipe:module/")
                .and_then(|own| own.split('@').next())
                .unwrap_or(name)
        });
    names.map(String::from).collect()
}

/// A component's own sections, without those of what is nested in it.
fn outermost(wasm: &[u8]) -> impl Iterator<Item = wasmparser::Result<Payload<'_>>> {
    let mut depth = 0;
    Parser::new(0).parse_all(wasm).filter(move |payload| {
        match payload {
            Ok(Payload::Version { .. }) => depth += 1,
            Ok(Payload::End(_)) => depth -= 1,
            _ => {}
        }
        depth == 1 || payload.is_err()
    })
}
