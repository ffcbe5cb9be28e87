//! The ids that are expected: a small signed header, and a list of any length that it binds by digest.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use sealpipe_evidence::Digest;
use sealpipe_evidence::mcp::IngressVersion;
use sealpipe_policy::{FileCheck, Identity, PublicKey};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

const MAX_LINE_BYTES: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "sealpipe.population.v1")]
    V1,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Population {
    schema_version: Version,
    /// The list's name, in the header's own folder.
    pub list: String,
    /// A list of probes may have grown past this, since a line is written before it is signed for.
    pub list_bytes: u64,
    pub list_sha256: Digest,
    pub count: u64,
    /// The dotted path at which an event holds its id.
    pub id_field: String,
    /// For members that have none of their own.
    pub deadline: Option<Timestamp>,
    /// Only a detector's findings count, where otherwise only events do.
    pub findings: bool,
    /// An event counts only if it is a probe that this population's signer signed.
    pub probes: bool,
}

/// One line of a list: a bare id, or this as a JSON object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    pub id: String,
    /// After this it is late. Before it, it is not yet missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// Why it is not expected after all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excluded: Option<String>,
}

/// A line of an MCP ingress list, which is a population as it stands.
#[derive(Deserialize)]
struct ListedOperation {
    #[serde(rename = "schema_version")]
    _version: IngressVersion,
    operation_id: String,
}

impl Population {
    /// Describes a list as it stands, and checks each of its lines.
    pub fn of(list: &Path, id_field: &str) -> anyhow::Result<Self> {
        let name = list
            .file_name()
            .and_then(|name| name.to_str())
            .context("a list needs a UTF-8 file name")?;
        let (list_bytes, list_sha256, count) = read_list(list, u64::MAX, |_| Ok(()))?;
        let (list, id_field) = (name.into(), id_field.into());
        Ok(Self {
            schema_version: Version::V1,
            list,
            list_bytes,
            list_sha256,
            count,
            id_field,
            deadline: None,
            findings: false,
            probes: false,
        })
    }

    /// Reads a header whose signature holds.
    pub fn open(header: &Path, signer: &PublicKey) -> anyhow::Result<(Self, Digest)> {
        let document = FileCheck::by(Identity::Key(signer.clone())).verify(header, None)?;
        let population = serde_json::from_slice(document.bytes()).with_context(|| {
            format!("{} is not a population; make one with `sealpipe population`", header.display())
        })?;
        Ok((population, Digest(document.digest())))
    }

    /// `LIST.population.json`
    pub fn header_path(list: &Path) -> PathBuf {
        list.with_added_extension("population.json")
    }

    /// Visits every member. Nothing that was visited may be believed unless this returns `Ok`.
    pub(crate) fn members(
        &self,
        dir: &Path,
        visit: impl FnMut(Member) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        ensure!(
            Path::new(&self.list).file_name() == Some(self.list.as_ref()),
            "the population's `list` is not a plain file name"
        );
        let path = dir.join(&self.list);
        let found = read_list(&path, if self.probes { self.list_bytes } else { u64::MAX }, visit)?;
        ensure!(
            found == (self.list_bytes, self.list_sha256, self.count),
            "{} is not the list that was signed",
            path.display()
        );
        Ok(())
    }
}

/// Returns the size, the digest and the number of members.
fn read_list(
    path: &Path,
    limit: u64,
    mut visit: impl FnMut(Member) -> anyhow::Result<()>,
) -> anyhow::Result<(u64, Digest, u64)> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut reader = BufReader::with_capacity(256 << 10, file.take(limit));
    let (mut line, mut digest, mut size, mut count) = (Vec::new(), Sha256::new(), 0, 0);
    for number in 1u64.. {
        line.clear();
        if reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        digest.update(&line);
        size += line.len() as u64;
        let visited = parse(&line).and_then(|member| member.map(&mut visit).transpose());
        count +=
            u64::from(visited.with_context(|| format!("{}:{number}", path.display()))?.is_some());
    }
    Ok((size, Digest(digest.finalize().into()), count))
}

fn parse(line: &[u8]) -> anyhow::Result<Option<Member>> {
    ensure!(
        line.len() as u64 <= MAX_LINE_BYTES,
        "the line is longer than {MAX_LINE_BYTES} bytes; put one id on each line"
    );
    let text = str::from_utf8(line)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("the line is not UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(!text.contains('\r'), "lines must end in LF or CRLF, not in CR alone");
    let id = match text.as_bytes().first() {
        None => return Ok(None),
        Some(b'{') => {
            let listed =
                |ListedOperation { operation_id: id, .. }| Member { id, ..Member::default() };
            return serde_json::from_str(text)
                .or_else(|fault| serde_json::from_str(text).map(listed).map_err(|_| fault))
                .map(Some)
                .context("not an object of `id`, `deadline` and `excluded`");
        }
        Some(b'[') => bail!("a JSON array; put one id on each line"),
        Some(b'"') => serde_json::from_str(text).context("not a JSON string")?,
        Some(_) => text.to_owned(),
    };
    Ok(Some(Member { id, ..Member::default() }))
}
