//! Follows the links of evidence-ready events (AID-D-005.001-G006): `evidence_refs` and custody ids.
//!
//! - A reference is fetched only if it lies in a location that the verifier named, and only once.
//! - Memory holds a few digests for each event that has a link, and for each reference.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader};

use anyhow::{Context, Result};
use jiff::Timestamp;
use sealpipe_json::{DocumentBuf, Indexer, Kind, MAX_DOCUMENT_BYTES, Value};
use sealpipe_objects::{ErrorKind, Object, ObjectUri, Store};
use sealpipe_policy::Digest;
use sha2::{Digest as _, Sha256};

use crate::FaultKind::{self, *};
use crate::Report;
use crate::retention::has_hold_flag;

const NEED_CUSTODY: [&str; 2] = ["security_7y", "legal_hold"];
const MAX_DEPTH: usize = 1024;
const MAX_SHOWN_CHARS: usize = 256;

type Short = [u8; 16];
type Resolved = Option<(FaultKind, &'static str)>;

pub struct Custody {
    /// With none, references are compared with each other but not fetched.
    stores: Vec<Store>,
    indexer: Indexer,
    /// By event id, the event.
    events: HashMap<Short, Short>,
    /// By custody id, its tenant.
    cases: HashMap<Short, Option<Short>>,
    /// By object, the tenant and the custody id that first cited it.
    owners: HashMap<Short, [Option<Short>; 2]>,
    resolved: HashMap<Short, Resolved>,
    /// Each as a store's place and a key.
    cited: HashSet<(usize, Short)>,
    found: Report,
}

impl Custody {
    pub fn new(stores: Vec<Store>) -> Self {
        Self {
            stores,
            indexer: Indexer::new(MAX_DEPTH),
            events: HashMap::new(),
            cases: HashMap::new(),
            owners: HashMap::new(),
            resolved: HashMap::new(),
            cited: HashSet::new(),
            found: Report::default(),
        }
    }

    pub fn add(&mut self, text: &[u8]) -> Result<()> {
        let mut document = DocumentBuf::default();
        let indexed =
            document.push_with(&mut self.indexer, MAX_DOCUMENT_BYTES, |copy| copy.extend(text));
        indexed.context("an archived event is not a JSON object")?;
        let event = document.view().root(0);
        let field = |name| event.get(name).filter(|value| !value.is_null() && !value.is(""));
        let (case, tenant) =
            (field("chain_of_custody_id").map(digest), field("tenant_id").map(digest));
        let id = field("event_id");
        let subject =
            id.and_then(Value::as_str).map_or("an event with no id".into(), |id| shown(&id));

        let is_held = has_hold_flag(event);
        let class = field("retention_class");
        if case.is_none()
            && (is_held
                || class.is_some_and(|class| NEED_CUSTODY.iter().any(|name| class.is(name))))
        {
            self.found.add(MissingCustody, &subject, "its retention needs a `chain_of_custody_id`");
        }
        if field("evidence_refs").is_some_and(|references| references.kind() != Kind::Array) {
            self.found.add(UnresolvedEvidence, &subject, "its `evidence_refs` is not an array");
        }
        let references = field("evidence_refs").into_iter().flat_map(Value::elements);
        if case.is_none() && references.clone().next().is_none() {
            return Ok(());
        }
        if let Some(id) = id {
            match self.events.insert(digest(id), evidence_digest(event)) {
                Some(earlier) if earlier == evidence_digest(event) => return Ok(()),
                Some(_) => self.found.add(
                    ConflictingEvent,
                    &subject,
                    "an earlier event has this id, and other links or labels",
                ),
                None => {}
            }
        }
        if case.is_some_and(|case| differs(self.cases.entry(case).or_default(), tenant)) {
            self.found.add(
                CrossCase,
                &subject,
                "its `chain_of_custody_id` belongs to another tenant",
            );
        }
        for reference in references {
            self.cite(&reference.as_str().unwrap_or_default(), [tenant, case], &subject)?;
        }
        Ok(())
    }

    fn cite(
        &mut self,
        reference: &str,
        [tenant, case]: [Option<Short>; 2],
        subject: &str,
    ) -> Result<()> {
        let (uri, sha256) = reference
            .rsplit_once("#sha256=")
            .map_or((reference, None), |(uri, hex)| (uri, Some(hex)));
        let object = uri.split("?versionId=").next().unwrap_or(uri);
        let [first_tenant, first_case] = self.owners.entry(short(object.as_bytes())).or_default();
        let is_shared = differs(first_tenant, tenant) | differs(first_case, case);
        let name = short(reference.as_bytes());
        if !self.stores.is_empty() && !self.resolved.contains_key(&name) {
            let resolved = self.resolve(uri, sha256)?;
            self.resolved.insert(name, resolved);
        }
        let shared =
            is_shared.then_some((CrossCase, "is cited by another tenant or custody chain too"));
        for (kind, problem) in shared.into_iter().chain(self.resolved.get(&name).copied().flatten())
        {
            // A query can hold a presigned URL's credentials.
            let object = shown(object.split('?').next().unwrap_or(object));
            self.found.add(kind, subject, format!("{} {problem}", object.escape_debug()));
        }
        Ok(())
    }

    fn resolve(&mut self, uri: &str, sha256: Option<&str>) -> Result<Resolved> {
        let object = ObjectUri::parse(uri);
        let stores = self.stores.iter().enumerate();
        let homes: Vec<_> = stores
            .filter_map(|(place, store)| {
                Some((place, store, store.location().key_of(object.as_ref()?)?))
            })
            .collect();
        self.cited.extend(homes.iter().map(|(place, _, key)| (*place, short(key.as_bytes()))));
        let (Some(&(_, store, key)), Some(object)) = (homes.first(), &object) else {
            return Ok(Some((UnresolvedEvidence, "is in no location that was named")));
        };
        let version = object.version_id.as_deref();
        let stored = match store.get(key, version) {
            Err(error) if matches!(error.kind, ErrorKind::Absent | ErrorKind::Alias) => {
                return Ok(Some((MissingEvidence, "does not exist")));
            }
            stored => stored?,
        };
        let is_locked = stored.metadata.is_immutable_until(Timestamp::now());
        let read = digest_of(stored)
            .with_context(|| format!("cannot read {}", shown(uri).escape_debug()))?;
        if sha256.is_some_and(|cited| cited.parse() != Ok(read)) {
            return Ok(Some((AlteredEvidence, "does not have the cited digest")));
        }
        Ok(match store.bucket() {
            None if sha256.is_none() => {
                Some((MutableEvidence, "is a file, and is cited with no digest"))
            }
            Some(_) if !is_locked => Some((MutableEvidence, "has no COMPLIANCE lock")),
            Some(_) if version.is_none() && sha256.is_none() && has_history(store, key)? => {
                Some((MutableEvidence, "has been replaced, and is cited with no version"))
            }
            _ => None,
        })
    }

    /// Adds the faults to an archive's report. With `orphans`, an object that no event cites is one too.
    pub fn finish(mut self, orphans: bool, report: &mut Report) -> Result<()> {
        for (place, store) in self.stores.iter().enumerate().filter(|_| orphans) {
            for entry in store.list("") {
                let entry = entry?;
                if !entry.is_delete_marker
                    && self.cited.insert((place, short(entry.key.as_bytes())))
                {
                    self.found.add(
                        OrphanedEvidence,
                        store.location().uri(&entry.key),
                        "no event cites it",
                    );
                }
            }
        }
        report.absorb(self.found);
        Ok(())
    }
}

/// Notes the first value, and says whether a later one is another.
fn differs(first: &mut Option<Short>, value: Option<Short>) -> bool {
    value.is_some_and(|value| *first.get_or_insert(value) != value)
}

fn has_history(store: &Store, key: &str) -> Result<bool> {
    let first_two: Vec<_> = store.list(key).take(2).collect::<Result<_, _>>()?;
    Ok(first_two.iter().filter(|entry| entry.key == key).count() > 1)
}

/// A source's stamps may differ when an event is delivered again, so only G006's fields count.
fn evidence_digest(event: Value<'_>) -> Short {
    let names = [
        "event_type",
        "observed_at",
        "tenant_id",
        "evidence_refs",
        "retention_class",
        "legal_hold",
        "chain_of_custody_id",
    ];
    short(&names.map(|name| event.get(name).map_or(&[][..], Value::raw)).join(&b'\n'))
}

fn digest_of(object: Object) -> io::Result<Digest> {
    let (mut reader, mut digest) = (BufReader::with_capacity(128 << 10, object), Sha256::new());
    while let part @ [_, ..] = reader.fill_buf()? {
        digest.update(part);
        let length = part.len();
        reader.consume(length);
    }
    Ok(Digest(digest.finalize().into()))
}

fn digest(value: Value<'_>) -> Short {
    if value.is_text() { short(&value.decoded()) } else { short(value.raw()) }
}

fn short(bytes: &[u8]) -> Short {
    *Sha256::digest(bytes).first_chunk().expect("a digest has 32 bytes")
}

fn shown(text: &str) -> String {
    text.chars().take(MAX_SHOWN_CHARS).collect()
}
