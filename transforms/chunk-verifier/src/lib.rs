//! Verifies retrieved chunks and their embeddings before they go into a prompt (AID-H-020.001).
//!
//! - Every retrieval event gets one signed receipt, which admits it only if every chunk passed every check.
//! - A manifest is fetched once for a batch, and never trusted from an earlier one.
//! - Chunk text, embeddings and the query are stripped from the event that passes on.

mod checks;
mod reason;
mod retrieved;

use std::collections::{BTreeMap, BTreeSet};

use sealpipe_detector::{Findings, gather, input};
use sealpipe_evidence::Digest;
use sealpipe_evidence::chunk::{CONTROL, DecisionVersion, RETRIEVAL_EVENT};
use sealpipe_evidence::turn::Status;
use sealpipe_sdk::fetch::{self, Fetched, Request};
use sealpipe_sdk::json::{Documents, Kind, Value};
use sealpipe_sdk::{ConfigError, Configure, Event, Setup, Transform, Verdict, clock, receipts};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::checks::{Checked, Checks};
use crate::reason::{Reason, require};
use crate::retrieved::Retrieved;

const MAX_CHUNKS: usize = 1024;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// The signed RAG-integrity policy. Required.
    policy: String,
    /// The signed public keys of the signers that the policy trusts. Required.
    signers: String,
}

struct ChunkVerifier {
    checks: Checks,
    findings: Findings,
    manifests: BTreeMap<Request, Fetched>,
}

/// Stands in the receipt, and again beside it for readers that check no signature.
#[derive(Clone, Copy, Serialize)]
struct Decision<'a> {
    schema_version: DecisionVersion,
    control_id: &'static str,
    request_id: Option<&'a str>,
    admitted: bool,
    status: Status,
    reason: &'static str,
}

#[derive(Serialize)]
struct Statement<'a> {
    #[serde(flatten)]
    decision: Decision<'a>,
    query_sha256: Option<Digest>,
    policy_version: &'a str,
    retention_policy_sha256: &'a str,
    chunks: &'a [Checked],
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    decision: Decision<'a>,
    receipt: &'a RawValue,
}

impl Configure for ChunkVerifier {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        setup.options::<Options>()?;
        Ok(Self {
            checks: Checks::configure(setup)?,
            findings: Findings::new(setup),
            manifests: BTreeMap::new(),
        })
    }
}

impl Transform for ChunkVerifier {
    fn prepare(&mut self, batch: Documents<'_>) {
        self.findings.moment = clock::current();
        let chunks = batch.roots().filter(is_retrieval).flat_map(chunks_of).flatten();
        let requests: BTreeSet<_> = gather(chunks.filter_map(|chunk| self.checks.request(chunk)));
        let fetched = fetch::get(requests.iter().cloned().collect());
        self.manifests = gather(requests.into_iter().zip(fetched));
    }

    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        let root = event.root();
        if !is_retrieval(&root) {
            return Verdict::Keep;
        }
        retrieved::strip(root, event.edit());
        let query = input::take(event, "query");
        let query_sha256 = query.map(|query| match query.kind() {
            Kind::String => input::sha256(&query.decoded()),
            _ => input::sha256(query.raw()),
        });
        let (reason, chunks) = self.judge(root);

        let request_id = request_id(root);
        let decision = Decision {
            schema_version: DecisionVersion::V1,
            control_id: CONTROL,
            request_id: request_id.as_deref(),
            admitted: reason == reason::VERIFIED,
            status: reason.status,
            reason: reason.code,
        };
        let statement = Statement {
            decision,
            query_sha256,
            policy_version: &self.checks.policy.policy_version,
            retention_policy_sha256: &self.checks.policy.retention_policy_sha256,
            chunks: &chunks,
        };
        let statement = serde_json::to_vec(&statement).expect("a statement serialises");
        let receipt = receipts::sign(&statement);
        let receipt = serde_json::from_slice(&receipt).expect("the host returns JSON");

        self.findings.begin(root);
        let about = self.findings.about(RETRIEVAL_EVENT, request_id.clone());
        self.findings.report_as(reason.code, &Record { decision, receipt }, &statement, &about);
        self.findings.flush("chunk_results", event.effects());
        Verdict::Keep
    }

    fn outputs(&self) -> Vec<String> {
        vec![Findings::OUTPUT.into()]
    }
}

impl ChunkVerifier {
    fn judge(&self, event: Value<'_>) -> (Reason, Vec<Checked>) {
        // As for turns, time counts from first receipt, so a queue changes no result.
        let now = self.findings.moment.received_at.unwrap_or(self.findings.moment.now);
        let check = |chunk| {
            let fetched = self.checks.request(chunk).map(|request| &self.manifests[&request]);
            self.checks.check(chunk, fetched, now)
        };
        let chunks: Vec<_> = match chunks_of(event) {
            Ok(chunks) => chunks.map(check).collect(),
            Err(reason) => return (reason, Vec::new()),
        };
        let worst =
            chunks.iter().map(|chunk| chunk.outcome).min_by_key(|reason| reason::rank(*reason));
        (worst.unwrap_or(reason::RETRIEVAL_EMPTY), chunks)
    }
}

fn is_retrieval(event: &Value<'_>) -> bool {
    event.get("event_type").is_some_and(|kind| kind.is(RETRIEVAL_EVENT))
}

fn request_id(event: Value<'_>) -> Option<String> {
    event.get("request_id").filter(|id| !id.is_null() && !id.is("")).map(input::bounded_id)
}

/// A receipt that named no request could be shown for any, so such an event is malformed.
fn chunks_of(event: Value<'_>) -> Result<impl Iterator<Item = Retrieved<'_>>, Reason> {
    let chunks = event.get("chunks").filter(|chunks| chunks.kind() == Kind::Array);
    let (chunks, _) = chunks.zip(request_id(event)).ok_or(reason::RETRIEVAL_MALFORMED)?;
    require(chunks.elements().count() <= MAX_CHUNKS, reason::RETRIEVAL_TOO_LARGE)?;
    Ok(chunks.elements().map(Retrieved))
}

sealpipe_sdk::export!(ChunkVerifier);

#[cfg(test)]
sealpipe_reference::module_options!(Options);
