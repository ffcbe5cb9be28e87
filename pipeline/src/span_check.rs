//! Makes spans again from stored events, and compares them with those that a back end received.
//!
//! - The mapper is verified and sandboxed as in a run.
//! - A span that arrived twice the same is one span, since delivery may repeat.
//! - Memory grows by about a hundred bytes a span. No span's text is kept or reported.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, ensure};
use sealpipe_core::{ByteSize, Events, Limits, Outlet, Transform};
use sealpipe_evidence::{Digest, canonical};
use sealpipe_json::{Indexer, Kind, MAX_DOCUMENT_BYTES, Value};
use sealpipe_otlp::{Decoder, Encoding, Signal};
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use crate::{Keys, Plan, Services, SingleModule};

const MAPPER_SCOPE: &str = "sealpipe.genai-spans";
/// Not the resource or the flags, which collectors add to.
const COMPARED: &str = "trace_id span_id parent_span_id name kind start_time_unix_nano \
    end_time_unix_nano attributes dropped_attributes_count events links status scope";
const MAX_LISTED: usize = 100;
const REBUILT: usize = 0;
const RECEIVED: usize = 1;

pub struct SpanCheck {
    mapper: Arc<dyn Transform>,
    indexer: Indexer,
    waiting: Events,
    ignored_attributes: Vec<String>,
    /// By trace id, span id and digest, the sides that have it.
    spans: BTreeMap<([u8; 16], [u8; 8], Digest), [bool; 2]>,
    report: SpanReport,
}

#[derive(Default, Serialize)]
pub struct SpanReport {
    pub mapper_sha256: Digest,
    pub rebuilt: u64,
    pub received: u64,
    /// Each is the SHA-256 of one side's spans' digests, in the order of their ids.
    pub rebuilt_sha256: Digest,
    pub received_sha256: Digest,
    /// Events that the mapper rejects, and that so have no span.
    pub rejected_events: usize,
    pub fault_count: u64,
    /// The first hundred.
    pub faults: Vec<SpanFault>,
}

#[derive(Serialize)]
pub struct SpanFault {
    pub kind: &'static str,
    pub trace_id: String,
    pub span_id: String,
}

impl SpanReport {
    /// Comparing nothing with nothing proves nothing.
    pub fn agrees(&self) -> bool {
        self.fault_count == 0 && self.rebuilt > 0
    }
}

impl SpanCheck {
    pub fn new(mapper: &SingleModule, ignored_attributes: Vec<String>) -> anyhow::Result<Self> {
        let plan = Plan::build(mapper.between_stdio(false)?, &Services::new()?, Keys::Ephemeral)?;
        let (_, module) = plan.modules().next().expect("the config has a transform");
        ensure!(module.manifest().state_version == 0, "a module with state cannot be a mapper");
        Ok(Self {
            report: SpanReport { mapper_sha256: Digest(module.digest()), ..SpanReport::default() },
            mapper: plan.transform(SingleModule::NAME).expect("the config has a transform"),
            indexer: Indexer::new(usize::MAX),
            waiting: Events::default(),
            ignored_attributes,
            spans: BTreeMap::new(),
        })
    }

    pub fn add_event(&mut self, event: &[u8]) -> anyhow::Result<()> {
        let write = |text: &mut Vec<u8>| text.extend_from_slice(event);
        self.waiting.push_with(&mut self.indexer, MAX_DOCUMENT_BYTES, 0, write)?;
        if self.waiting.ndjson().len() >= Outlet::BATCH_BYTES { self.rebuild() } else { Ok(()) }
    }

    fn rebuild(&mut self) -> anyhow::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let outputs = self.mapper.apply(&Arc::new(std::mem::take(&mut self.waiting)))?;
        self.report.rejected_events += outputs.rejects.len();
        outputs.events.documents().roots().try_for_each(|span| self.note(REBUILT, span))
    }

    /// Reads OTLP/JSON requests, as a collector's file exporter writes them, or spans as events.
    pub fn add_received(&mut self, export: impl Read) -> anyhow::Result<()> {
        let mut export = BufReader::new(export);
        let bom = if export.fill_buf()?.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        export.consume(bom);
        let max_event_bytes = ByteSize(Limits::LARGEST_EVENT as u64);
        let limits = Limits { max_event_bytes, max_depth: usize::MAX, ..Limits::default() };
        let decoder = Decoder { limits, max_events: usize::MAX, max_decoded_bytes: 1 << 30 };
        for text in serde_json::Deserializer::from_reader(export).into_iter::<Box<RawValue>>() {
            let text = text.context("it is not JSON")?;
            let document = self.indexer.parse(text.get().as_bytes())?;
            ensure!(document.facts.duplicate_key.is_none(), "an object repeats a key");
            if Signal::of(document.root()) == Signal::Traces {
                self.note(RECEIVED, document.root())?;
                continue;
            }
            let (format, request) = ((Signal::Traces, Encoding::Json), text.get().as_bytes());
            let decoded = decoder.decode(format, &Arc::default(), &[], request)?;
            if let Some(reject) = decoded.rejects.first() {
                anyhow::bail!("a span cannot be read: {}", reject.message);
            }
            decoded.events.documents().roots().try_for_each(|span| self.note(RECEIVED, span))?;
        }
        Ok(())
    }

    fn note(&mut self, side: usize, span: Value<'_>) -> anyhow::Result<()> {
        if !span.get_dotted("scope.name").is_some_and(|name| name.is(MAPPER_SCOPE)) {
            return Ok(());
        }
        let mut digest = Sha256::new();
        for key in COMPARED.split(' ') {
            // Collectors write an empty status where there was none.
            let is_set = |value: &Value<'_>| !value.is_container() || value.walk().nth(1).is_some();
            match span.get(key).filter(is_set) {
                Some(value) if key == "attributes" && value.kind() == Kind::Object => {
                    let is_ignored =
                        |key: Value<'_>| self.ignored_attributes.iter().any(|it| key.is(it));
                    let mut members =
                        Vec::from_iter(value.members().filter(|it| !is_ignored(it.0)));
                    members.sort_by_key(|(key, _)| key.decoded());
                    for part in members.into_iter().flat_map(<[_; 2]>::from) {
                        digest.update(canonical::to_vec(part)?);
                        digest.update(",");
                    }
                }
                Some(value) => digest.update(canonical::to_vec(value)?),
                None => {}
            }
            digest.update("\n");
        }
        let key = (id(span, "trace_id"), id(span, "span_id"), Digest(digest.finalize().into()));
        self.spans.entry(key).or_default()[side] = true;
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<SpanReport> {
        self.rebuild()?;
        let (mut report, mut digests) = (self.report, [Sha256::new(), Sha256::new()]);
        let (mut spans, mut unmatched) = (self.spans.into_iter().peekable(), [false; 2]);
        let mut is_expected = false;
        while let Some(((trace_id, span_id, digest), sides)) = spans.next() {
            for side in [REBUILT, RECEIVED].into_iter().filter(|side| sides[*side]) {
                digests[side].update(digest.0);
                unmatched[side] |= sides != [true; 2];
            }
            is_expected |= sides[REBUILT];
            report.rebuilt += u64::from(sides[REBUILT]);
            report.received += u64::from(sides[RECEIVED]);
            if spans.peek().is_some_and(|(next, _)| (next.0, next.1) == (trace_id, span_id)) {
                continue;
            }
            let kind = match (std::mem::take(&mut is_expected), std::mem::take(&mut unmatched)) {
                (_, [false, false]) => continue,
                (_, [true, false]) => "missing",
                (true, [_, true]) => "altered",
                (false, [_, true]) => "extra",
            };
            report.fault_count += 1;
            if report.faults.len() < MAX_LISTED {
                let (trace_id, span_id) = (hex::encode(trace_id), hex::encode(span_id));
                report.faults.push(SpanFault { kind, trace_id, span_id });
            }
        }
        [report.rebuilt_sha256, report.received_sha256] =
            digests.map(|digest| Digest(digest.finalize().into()));
        Ok(report)
    }
}

/// Zero if it is not valid.
fn id<const N: usize>(span: Value<'_>, key: &str) -> [u8; N] {
    let bytes = span.get(key).and_then(|id| hex::decode(id.decoded()).ok());
    bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or([0; N])
}
