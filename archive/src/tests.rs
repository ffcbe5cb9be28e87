use std::fs;
use std::path::{Path, PathBuf};

use sealpipe_json::{DocumentBuf, Indexer};
use sealpipe_objects::{Location, S3Options, Store};
use sealpipe_policy::{Digest, PrivateKey, PublicKey};
use serde_json::json;
use tempfile::TempDir;

use crate::FaultKind::*;
use crate::*;

fn store(dir: &Path) -> Store {
    Store::open(&Location::Folder(dir.into()), &S3Options::default(), dir).unwrap()
}

fn documents(lines: &[&str]) -> DocumentBuf {
    let mut documents = DocumentBuf::default();
    for line in lines {
        documents
            .push_with(&mut Indexer::new(8), usize::MAX, |text| text.extend(line.bytes()))
            .unwrap();
    }
    documents
}

/// Each event is flushed by itself, as a trickle is.
fn unsealed(lines: &[&str]) -> Unsealed {
    let (events, mut draft, mut compressed) =
        (documents(lines), Draft::new(1).unwrap(), Vec::new());
    for index in 0..lines.len() {
        draft.add(events.view(), index..index + 1, None).unwrap();
        compressed.extend(draft.flush().unwrap().0);
    }
    Unsealed { compressed, contents: draft.flush().unwrap().1.clone() }
}

/// A folder, and the key that it is written with.
struct Written {
    dir: TempDir,
    pkcs8: Vec<u8>,
}

impl Written {
    fn empty(pkcs8: Option<&[u8]>) -> Self {
        use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as P256, EcdsaKeyPair};
        let generate =
            || EcdsaKeyPair::generate(&P256).unwrap().to_pkcs8v1().unwrap().as_ref().to_vec();
        Self { dir: tempfile::tempdir().unwrap(), pkcs8: pkcs8.map_or_else(generate, Vec::from) }
    }

    fn with(self, segments: u64) -> Self {
        for _ in 0..segments {
            self.append(&[r#"{"event_id":"a"}"#, r#"{"event_id":"b"}"#], None);
        }
        self
    }

    /// A copy of the first segments, which then goes its own way.
    fn fork(&self, shared: u64) -> Self {
        let fork = Self::empty(Some(&self.pkcs8));
        (1..=shared).for_each(|sequence| fork.copy(self, &Part::ALL, sequence, sequence));
        fork.with(4 - shared)
    }

    fn key(&self) -> PrivateKey {
        PrivateKey::from_pkcs8(&self.pkcs8).unwrap()
    }

    fn public(&self) -> PublicKey {
        self.key().public_key().clone()
    }

    fn chain(&self) -> Chain {
        let mut chain = Chain::new(store(self.dir.path()), self.key(), None);
        chain.resume_from_stored().unwrap();
        chain
    }

    fn append(&self, lines: &[&str], retention: Option<Retention>) -> Sealed {
        self.chain().append(&unsealed(lines), retention, |_| false).unwrap()
    }

    fn path(&self, part: Part, sequence: u64) -> PathBuf {
        self.dir.path().join(part.key(sequence))
    }

    fn remove(&self, parts: &[Part], sequence: u64) {
        parts.iter().for_each(|&part| fs::remove_file(self.path(part, sequence)).unwrap());
    }

    fn write(&self, part: Part, sequence: u64, bytes: impl AsRef<[u8]>) {
        let _ = fs::remove_file(self.path(part, sequence));
        fs::write(self.path(part, sequence), bytes).unwrap();
    }

    fn copy(&self, source: &Self, parts: &[Part], from: u64, to: u64) {
        parts
            .iter()
            .for_each(|&part| self.write(part, to, fs::read(source.path(part, from)).unwrap()));
    }

    fn edit(&self, part: Part, sequence: u64, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(part, sequence)).unwrap();
        change(&mut bytes);
        self.write(part, sequence, bytes);
    }

    fn swap(&self, parts: &[Part], a: u64, b: u64) {
        for (from, to) in [(a, 99), (b, a), (99, b)] {
            self.copy(self, parts, from, to);
        }
        self.remove(parts, 99);
    }

    fn archive(&self) -> Archive {
        Archive::new(store(self.dir.path()), Signers::new([self.public()]))
    }

    fn verify(&self, head: Option<Head>) -> Report {
        Archive { head, ..self.archive() }.read(|_| Ok(())).unwrap()
    }
}

fn named(report: &Report) -> Vec<(FaultKind, u64)> {
    let number = |fault: &Fault| Part::of_key(&fault.subject).map_or(0, |key| key.0);
    report.faults.iter().map(|fault| (fault.kind, number(fault))).collect()
}

#[test]
fn each_kind_of_tampering_is_named() {
    const ALL: &[Part] = &Part::ALL;
    const SEGMENT: &[Part] = &[Part::Segment];
    fn sibling(of: &Written) -> Written {
        Written::empty(Some(&of.pkcs8)).with(5)
    }
    type Case = (&'static str, fn(&Written), &'static [(FaultKind, u64)]);
    let cases: &[Case] = &[
        ("untouched", |_| {}, &[]),
        ("a flipped bit", |w| w.edit(Part::Segment, 2, |bytes| bytes[20] ^= 1), &[(Altered, 2)]),
        (
            "a cut segment",
            |w| w.edit(Part::Segment, 2, |bytes| bytes.truncate(30)),
            &[(Altered, 2)],
        ),
        (
            "an edited manifest",
            |w| w.edit(Part::Manifest, 2, |bytes| bytes.push(b' ')),
            &[(Altered, 2)],
        ),
        ("a garbled signature", |w| w.write(Part::Signature, 2, "{"), &[(Altered, 2)]),
        ("no segment", |w| w.remove(SEGMENT, 2), &[(Missing, 2)]),
        ("no last segment", |w| w.remove(SEGMENT, 4), &[(Missing, 4)]),
        ("no signature", |w| w.remove(&[Part::Signature], 4), &[(Missing, 4)]),
        ("no manifest", |w| w.remove(&[Part::Manifest], 2), &[(Missing, 2)]),
        ("no first", |w| w.remove(ALL, 1), &[(Missing, 1)]),
        ("a gap", |w| (2..=3).for_each(|n| w.remove(ALL, n)), &[(Missing, 2)]),
        ("nothing at all", |w| (1..=4).for_each(|n| w.remove(ALL, n)), &[(Missing, 1)]),
        ("swapped segments", |w| w.swap(SEGMENT, 2, 3), &[(Reordered, 2), (Reordered, 3)]),
        ("swapped with manifests", |w| w.swap(ALL, 2, 3), &[(Reordered, 2), (Reordered, 3)]),
        ("by another key", |w| w.copy(&Written::empty(None).with(2), ALL, 2, 2), &[(Foreign, 2)]),
        ("of another archive", |w| w.copy(&sibling(w), ALL, 2, 2), &[(Foreign, 2)]),
        ("the first of another archive", |w| w.copy(&sibling(w), ALL, 1, 1), &[(Foreign, 1)]),
        ("another archive's segment", |w| w.copy(&sibling(w), SEGMENT, 2, 2), &[(Foreign, 2)]),
        ("from a fork", |w| w.copy(&w.fork(1), ALL, 2, 2), &[(Forked, 3)]),
        ("a fork's segment", |w| w.copy(&w.fork(1), SEGMENT, 2, 2), &[(Forked, 2)]),
        ("a repeat at the end", |w| w.copy(w, SEGMENT, 4, 5), &[(Extra, 5)]),
        ("another archive's next", |w| w.copy(&sibling(w), SEGMENT, 5, 5), &[(Extra, 5)]),
        ("planted far off", |w| w.write(Part::Segment, 900, "x"), &[(Extra, 900)]),
        (
            "under another name",
            |w| fs::write(w.dir.path().join("2b.ndjson.zst"), "x").unwrap(),
            &[(Extra, 0)],
        ),
    ];
    for (case, tamper, want) in cases {
        let written = Written::empty(None).with(4);
        tamper(&written);
        assert_eq!(named(&written.verify(None)), *want, "{case}");
    }
}

#[test]
fn a_known_head_shows_a_cut_or_rewritten_tail() {
    let written = Written::empty(None).with(4);
    let head = written.verify(None).head.map(|head| head.to_string().parse().unwrap());
    assert_eq!(named(&written.fork(2).verify(head.clone())), [(Forked, 4)]);
    let grown = written.fork(4).with(1);
    assert!(grown.verify(head.clone()).is_intact());
    let news = Archive { since: head.clone(), ..grown.archive() }.read(|_| Ok(())).unwrap();
    assert_eq!((news.is_intact(), news.segments), (true, 1));
    written.remove(&Part::ALL, 4);
    assert!(written.verify(None).is_intact());
    assert_eq!(named(&written.verify(head.clone())), [(CutTail, 4)]);
    let news = Archive { since: head, ..written.archive() }.read(|_| Ok(())).unwrap();
    assert_eq!(named(&news), [(CutTail, 4)]);
}

#[test]
fn a_seal_cut_short_at_any_step_verifies_and_is_finished_once() {
    for (before, stored) in
        [0, 2].into_iter().flat_map(|before| (1..=3).map(move |stored| (before, stored)))
    {
        let written = Written::empty(None).with(before);
        let (mut restarted, draft) = (written.chain(), unsealed(&["{}"]));
        written.chain().append(&draft, None, |_| false).unwrap();
        written.remove(&Part::ALL[stored..], before + 1);
        let report = written.verify(None);
        assert_eq!(
            (named(&report), report.unfinished_segment),
            (vec![], (stored < 3).then_some(before + 1))
        );

        let sealed = restarted.append(&draft, None, |id| id == draft.contents.id).unwrap();
        assert_eq!((&sealed.manifest.contents, sealed.receipts.len()), (&draft.contents, 3));
        let report = written.verify(Some(sealed.head));
        assert_eq!((named(&report), report.events), (vec![], 2 * before + 1));
    }
}

#[test]
fn writers_share_a_chain_only_if_they_share_its_key() {
    let written = Written::empty(None);
    let (mut late, draft) = (written.chain(), unsealed(&["{}"]));
    let mut stranger = Chain::new(store(written.dir.path()), PrivateKey::generate().unwrap(), None);
    let written = written.with(2);
    let sequences = [0; 2].map(|_| late.append(&draft, None, |_| false).unwrap().head.sequence);
    assert_eq!(sequences, [2, 3]);
    assert!(
        stranger.append(&draft, None, |_| false).is_err() && stranger.resume_from_stored().is_err()
    );
    let report = written.verify(None);
    assert_eq!((named(&report), report.events), (vec![], 5));
}

#[test]
fn events_come_back_as_they_went_in_and_each_has_a_proof() {
    let long = format!(r#"{{"event_id":"long","text":"{}"}}"#, "x".repeat(700_000));
    let lines = [
        r#"{"event_id": "a", "observed_at": "2027-01-02T03:04:05+01:00"}"#,
        &long,
        r#"{"event_id":"\u0061","observed_at_unix":1.5}"#,
        r#"{"cause":{"event_id":"a"},"event_id":7,"timestamp":1e300}"#,
    ];
    let written = Written::empty(None);
    let sealed = written.append(&lines, None);
    let observed = sealed.manifest.contents.observed.unwrap().map(|time| time.to_string());
    assert_eq!(observed, ["1970-01-01T00:00:01.5Z", "2027-01-02T02:04:05Z"]);
    let stored = fs::read(written.path(Part::Segment, 1)).unwrap();
    assert_eq!(zstd::decode_all(&*stored).unwrap(), (lines.join("\n") + "\n").as_bytes());

    let signers = Signers::new([written.public()]);
    for (id, want) in [("a", &[0, 2][..]), ("long", &[1]), ("7", &[3]), ("x", &[])] {
        let mut proofs = Vec::new();
        let keep = |proof| {
            proofs.push(proof);
            Ok(())
        };
        written.archive().find(id, keep).unwrap();
        assert!(
            proofs.iter().map(|proof| &*proof.event).eq(want.iter().map(|&index| lines[index])),
            "{id}"
        );
        for proof in proofs {
            assert_eq!(proof.verify(&signers).unwrap().1, sealed.head);
            assert!(proof.verify(&Signers::new([Written::empty(None).public()])).is_err());
            assert!(Proof { event: "{}".into(), ..proof.clone() }.verify(&signers).is_err());
            assert!(Proof { index: proof.index ^ 1, ..proof }.verify(&signers).is_err());
        }
    }
}

const POLICY: &str = r#"{"schema_version": "sealpipe.retention_policy.v1", "policy_version": "1",
    "default_class": "standard", "retention_days": {"standard": 30, "long": 900, "brief": 1}}"#;

#[test]
fn a_policy_labels_each_event_and_errs_towards_keeping() {
    let policy =
        RetentionPolicy::parse(format!("\u{feff}{}", POLICY.replace('\n', "\r\n")).as_bytes())
            .unwrap();
    for (event, class, legal_hold) in [
        ("{}", "standard", false),
        (r#"{"retention_class":null,"legal_hold":true}"#, "standard", true),
        (r#"{"retention_class":"brief","legal_hold":false}"#, "brief", false),
        (r#"{"retention_class":"unheard of"}"#, "long", false),
        (r#"{"retention_class":"legal_hold"}"#, "long", true),
    ] {
        assert_eq!(
            policy.label(documents(&[event]).view().root(0)),
            Label { class, legal_hold },
            "{event}"
        );
    }
    for (from, to) in [
        ("30", "0"),
        ("30", "1.5"),
        ("brief", "long"),
        (".v1", ".v2"),
        (": \"standard", ": \"other"),
    ] {
        assert!(RetentionPolicy::parse(POLICY.replace(from, to).as_bytes()).is_err(), "{to}");
    }
}

#[test]
fn a_segment_may_be_gone_only_after_its_retention() {
    let policy = RetentionPolicy::parse(POLICY.as_bytes()).unwrap();
    let terms = |legal_hold| policy.terms(Label { class: "brief", legal_hold });
    let ended = |terms| Retention { retain_until: jiff::Timestamp::UNIX_EPOCH, ..terms };
    let written = Written::empty(None);
    for terms in [ended(terms(false)), terms(false), ended(terms(true))] {
        written.remove(&[Part::Segment], written.append(&["{}"], Some(terms)).head.sequence);
    }
    let report = written.verify(None);
    assert_eq!((named(&report), report.expired_segments), (vec![(Missing, 2), (Missing, 3)], 1));
}

#[test]
fn broken_links_of_evidence_and_custody_are_named() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a"), "proof").unwrap();
    let uri = |name: &str| format!("file://{}/{name}", dir.path().display());
    let pinned = |text: &str| format!("{}#sha256={}", uri("a"), Digest::of(text.as_bytes()).hex());
    let first = json!({"event_id": "1", "tenant_id": "t", "chain_of_custody_id": "c", "evidence_refs": [pinned("proof")]});
    let citing = |reference: String| json!({"event_id": "2", "evidence_refs": [reference]});
    for (case, event, want) in [
        ("delivered again", first.clone(), &[][..]),
        ("absent", citing(uri("b")), &[MissingEvidence]),
        ("changed", citing(pinned("other")), &[AlteredEvidence]),
        ("no digest", citing(uri("a")), &[MutableEvidence]),
        ("outside", citing(uri("../a")), &[UnresolvedEvidence]),
        ("a hold as text", json!({"legal_hold": "true"}), &[MissingCustody]),
        ("one bare reference", json!({"evidence_refs": "s3://a/b"}), &[UnresolvedEvidence]),
        ("no custody", json!({"retention_class": "security_7y"}), &[MissingCustody]),
        ("another tenant", json!({"tenant_id": "u", "chain_of_custody_id": "c"}), &[CrossCase]),
        (
            "another case",
            json!({"chain_of_custody_id": "d", "evidence_refs": [pinned("proof")]}),
            &[CrossCase],
        ),
        ("the same id", json!({"event_id": "1", "chain_of_custody_id": "d"}), &[ConflictingEvent]),
    ] {
        let (mut custody, mut report) = (Custody::new(vec![store(dir.path())]), Report::default());
        [&first, &event]
            .iter()
            .for_each(|event| custody.add(event.to_string().as_bytes()).unwrap());
        custody.finish(true, &mut report).unwrap();
        assert_eq!(Vec::from_iter(report.faults.iter().map(|fault| fault.kind)), want, "{case}");
    }
    let mut report = Report::default();
    Custody::new(vec![store(dir.path())]).finish(true, &mut report).unwrap();
    assert_eq!(report.faults[0].kind, OrphanedEvidence);
}

/// The first byte picks the part of a two-segment archive that the rest replaces.
#[test]
fn fuzz_archive_reader() {
    let written = Written::empty(None).with(2);
    let parts =
        Vec::from_iter([1, 2].iter().flat_map(|&sequence| Part::ALL.map(|part| (part, sequence))));
    let stored = Vec::from_iter(
        parts.iter().map(|&(part, sequence)| fs::read(written.path(part, sequence)).unwrap()),
    );
    let seeds =
        Vec::from_iter(stored.iter().zip(0..).map(|(bytes, pick)| [&[pick], &bytes[..]].concat()));
    let archive = written.archive();
    sealpipe_fuzz::run(seeds, move |input| {
        let Some((pick, bytes)) = input.split_first() else { return };
        let pick = usize::from(*pick) % parts.len();
        let (part, sequence) = parts[pick];
        written.write(part, sequence, bytes);
        let only_stored_events = |item: Item<'_>| {
            assert!(
                !matches!(item, Item::Event(line) if !matches!(line, br#"{"event_id":"a"}"# | br#"{"event_id":"b"}"#))
            );
            Ok(())
        };
        let report = archive.read(only_stored_events).unwrap();
        // A bundle can be spelled in many ways.
        assert!(!report.is_intact() || bytes == stored[pick] || part == Part::Signature);
        assert!(!report.is_intact() || report.events == 4);
        let _ = trailer::open(bytes, &archive.signers);
        written.write(part, sequence, &stored[pick]);
    });
}
