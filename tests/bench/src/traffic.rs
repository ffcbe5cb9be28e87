//! Events for each module, and what must come of them.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::AddAssign;

use clap::ValueEnum;
use jiff::Timestamp;
use sealpipe_deployment::{SUPPORTED, gates};
use sealpipe_producer::{
    Assembly, Conversation, Decision, Issuer, NewTurn, Role, SigningKey, Verdict, random_id, sha256,
};
use serde_json::{Value, json};

use crate::process;
use crate::site::{Module, Site};
use crate::text::Pool;

/// The file that [`Generator::corpus`] writes.
pub const CORPUS: &str = "corpus.ndjson";
/// A process that is to reject model calls is given this limit, and they nest deeper.
pub const MAX_DEPTH: usize = 12;
const TURNS: usize = 8;
const SESSIONS: u32 = 2000;
const CHUNKS: usize = 16;
const PHASES: [&str; 4] =
    ["request_received", "admission_decided", "handler_started", "response_finished"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Calls,
    SecurityEvents,
    Turns,
    Canaries,
    Gates,
    McpOperations,
    Retrievals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    Clean,
    /// All free text is secrets
    Secrets,
    /// Every event is rejected or, for a detector, forged
    Rejects,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub events: usize,
    pub bytes: usize,
    pub rejected: usize,
    /// Those that hold [`Traffic::verdict`].
    pub findings: usize,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.events += more.events;
        self.bytes += more.bytes;
        self.rejected += more.rejected;
        self.findings += more.findings;
    }
}

impl Traffic {
    pub fn of(module: Module) -> Self {
        match module {
            Module::Redactor | Module::Edit | Module::Route => Self::Calls,
            Module::SchemaValidator | Module::GenaiSpans => Self::SecurityEvents,
            Module::ChainVerifier => Self::Turns,
            Module::CanaryEvaluator => Self::Canaries,
            Module::GateCorrelator => Self::Gates,
            Module::McpReconciler => Self::McpOperations,
            Module::ChunkVerifier => Self::Retrievals,
        }
    }

    /// What each finding says, if there are findings.
    pub fn verdict(self, kind: Kind) -> Option<&'static str> {
        let (sound, forged) = match self {
            Self::Calls | Self::SecurityEvents => return None,
            Self::Turns => ("complete_chain_verified", "signature_invalid"),
            Self::Canaries => ("challenge matched and stayed isolated", "signature invalid"),
            Self::Gates => (r#""control_status":"PASS""#, "signature_invalid"),
            Self::McpOperations => (r#""reason":"complete""#, "record_malformed"),
            Self::Retrievals => (r#""admitted":true"#, "chunk_tampered"),
        };
        Some(if kind == Kind::Rejects { forged } else { sound })
    }
}

/// Each event has an `event_id` of its own. One whose format needs more than `size` is larger.
pub struct Generator<'a> {
    site: &'a Site,
    traffic: Traffic,
    size: usize,
    is_bad: bool,
    text: Pool,
    issuer: Issuer,
    /// Each has the name of a registered key.
    forgers: [SigningKey; 4],
    signed_chunks: Vec<Value>,
}

impl<'a> Generator<'a> {
    pub fn new(site: &'a Site, traffic: Traffic, size: usize, kind: Kind) -> anyhow::Result<Self> {
        let forger = |key: &SigningKey| SigningKey::generate(key.producer_id(), key.key_id());
        let keys = &site.keys;
        let mut generator = Self {
            site,
            traffic,
            size,
            is_bad: kind == Kind::Rejects,
            text: if kind == Kind::Secrets { Pool::secrets() } else { Pool::prose() },
            issuer: keys.issuer(),
            forgers: [&keys.turns, &keys.manifests, &keys.canaries, &keys.gates].map(forger),
            signed_chunks: Vec::new(),
        };
        if traffic == Traffic::Retrievals {
            generator.sign_chunks()?;
        }
        Ok(generator)
    }

    pub fn corpus(&self, bytes: usize) -> anyhow::Result<Counts> {
        let mut out = BufWriter::new(File::create(self.site.path(CORPUS))?);
        let mut counts = Counts::default();
        while counts.bytes < bytes {
            counts += self.write_some(&mut out)?;
        }
        // Otherwise the first case's fsync would wait for it.
        out.into_inner()?.sync_all()?;
        Ok(counts)
    }

    /// Writes the events of one call, conversation, exchange or operation.
    pub fn write_some(&self, out: &mut impl Write) -> anyhow::Result<Counts> {
        let (lines, sound_findings) = match self.traffic {
            Traffic::Calls => (vec![self.call()], 0),
            Traffic::SecurityEvents => (vec![self.security_event()], 0),
            Traffic::Turns => (self.conversation()?, 1),
            Traffic::Canaries => (self.exchange()?, 1),
            Traffic::Gates => (vec![self.gate_event()?], 1),
            Traffic::McpOperations => (self.mcp_operation(), 1),
            Traffic::Retrievals => (vec![self.retrieval()], 1),
        };
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        let (events, bytes) = (lines.len(), lines.iter().map(|line| line.len() + 1).sum());
        let (rejected, findings) = match (self.is_bad, sound_findings) {
            (false, findings) => (0, findings),
            (true, 0) => (events, 0),
            (true, _) => (0, events),
        };
        Ok(Counts { events, bytes, rejected, findings })
    }

    /// Text for an event whose other bytes are this many.
    fn rest(&self, overhead: usize) -> &str {
        self.text.piece(self.size.saturating_sub(overhead))
    }

    fn key(&self, place: usize, registered: &'a SigningKey) -> &SigningKey {
        if self.is_bad { &self.forgers[place] } else { registered }
    }

    fn call(&self) -> String {
        let (id, latency) = (hex_id(), fastrand::u32(..4000));
        let depth = if self.is_bad { MAX_DEPTH + 1 } else { 1 };
        let tags = "[".repeat(depth) + &"]".repeat(depth);
        let head = format!(
            r#""event_id":"{id}","event_type":"ai_interaction","model_id":"support-large","latency_ms":{latency},"tags":{tags}"#
        );
        if self.size < 1000 {
            return format!(
                r#"{{"schema_version":"app.v1",{head},"message":{}}}"#,
                json!(self.rest(180))
            );
        }
        let half = || json!(self.text.piece((self.size - 680) / 2));
        format!(
            r#"{{"schema_version":"aidefend.ai_interaction.v2",{head},"observed_at_unix":{},"trace_id":"{}","principal_id":"user-{}","authentication_event_id":"{}","policy_id":"chat","policy_version":"7","verifier_evidence_ref":"s3://evidence/{id}","request_payload":{{"temperature":0.7,"max_tokens":1024,"messages":[{{"role":"user","content":{}}}]}},"response_payload":{{"content":{},"usage":{{"input_tokens":{},"output_tokens":{}}}}}}}"#,
            Timestamp::now().as_second(),
            hex_id(),
            fastrand::u32(..SESSIONS),
            hex_id(),
            half(),
            half(),
            fastrand::u32(..4000),
            fastrand::u32(..900),
        )
    }

    fn security_event(&self) -> String {
        // The validator rejects this time, and so does the mapper of spans.
        let time = if self.is_bad { "yesterday" } else { "2027-01-02T12:00:00Z" };
        format!(
            r#"{{"schema_version":"aidefend.ai_security_event.v1","event_id":"{}","observed_at":"{time}","event_type":"guardrail","severity":"low","tenant_id":"t1","trace_id":"{}","retention_class":"standard","redaction_profile":"v2","policy_version":"7","detail":{}}}"#,
            hex_id(),
            hex_id(),
            json!(self.rest(340)),
        )
    }

    fn conversation(&self) -> anyhow::Result<Vec<String>> {
        let keys = &self.site.keys;
        let mut conversation = Conversation::new(&hex_id());
        let turn = |role| {
            let turn = NewTurn::text(role, self.rest(830));
            conversation.turn(self.key(0, &keys.turns), turn).to_json()
        };
        let roles = [Role::User, Role::Assistant].into_iter().cycle().take(TURNS);
        let mut lines: Vec<_> = roles.map(turn).collect();
        let manifest = conversation.manifest(self.key(1, &keys.manifests), Assembly::default())?;
        lines.push(manifest.to_json());
        Ok(lines)
    }

    fn exchange(&self) -> anyhow::Result<Vec<String>> {
        let key = self.key(2, &self.site.keys.canaries);
        let (challenge, issued) = self.issuer.issue(key, SUPPORTED)?;
        let reply = json!({"answer": self.rest(1200), "_integrity_challenge": challenge.value()});
        let response = challenge.strip(key, reply.to_string().as_bytes(), None).event;
        Ok(vec![issued.to_json(), response.to_json()])
    }

    fn gate_event(&self) -> anyhow::Result<String> {
        let (session, id) = (fastrand::u32(..SESSIONS), hex_id());
        let (verdict, policy_code) = match fastrand::u8(..10) {
            0 => (Verdict::Deny, Some("HIGH")),
            1 => (Verdict::SoftFlag, Some("LOW")),
            _ => (Verdict::Allow, None),
        };
        let decision = Decision {
            verdict,
            policy_code,
            session_id: &format!("session-{session}"),
            user_id: Some(&format!("user-{session}")),
            normalized_hash: sha256(id.as_bytes()),
            ..gates::decision()
        };
        let token = decision.sign(self.key(3, &self.site.keys.gates))?;
        Ok(json!({"event_id": id, "jws": token, "detail": self.rest(900)}).to_string())
    }

    fn mcp_operation(&self) -> Vec<String> {
        let (operation, trace, digest) = (random_id(), random_id(), hex_id() + &hex_id());
        let ids = format!(r#""operation_id":"{operation}","trace_id":"{trace}""#);
        let event = |(sequence, phase): (usize, &str)| {
            let outcome = if sequence == PHASES.len() { "completed" } else { "unknown" };
            let sequence = if self.is_bad { json!("first") } else { json!(sequence) };
            format!(
                r#"{{"schema_version":"aidefend.mcp_security_event.v2","event_id":"{}{}","observed_at":"{}",{ids},"sequence":{sequence},"phase":"{phase}","transition_key":"{phase}","server_version":"1.4.0","transport":"stdio","method":"tools/call","name":"search","digest_key_version":"k1","principal_digest":"{digest}","tenant_digest":"{digest}","client_digest":"{digest}","telemetry_policy_version":"1","telemetry_policy_digest":"{digest}","policy_decision":"ALLOW","budget_state":"NOT_SELECTED","disable_generations":[],"outcome":"{outcome}","detail":{}}}"#,
                hex_id(),
                hex_id(),
                Timestamp::now(),
                json!(self.rest(1000)),
            )
        };
        let ingress = format!(
            r#"{{"schema_version":"sealpipe.mcp_ingress.v1","event_id":"{}",{ids}}}"#,
            hex_id()
        );
        (!self.is_bad).then_some(ingress).into_iter().chain((1..).zip(PHASES).map(event)).collect()
    }

    /// One line for `produce chunks`.
    pub fn chunk(&self) -> Value {
        let metadata = json!({"chunk_id": hex_id(), "source_uri": "s3://docs/a.md", "source_version": "7",
            "embedding_model_sha256": "1".repeat(64)});
        let embedding: Vec<_> = (0..16).map(|_| fastrand::f32() - 0.5).collect();
        json!({"metadata": metadata, "page_content": self.rest(900), "embedding": embedding})
    }

    fn sign_chunks(&mut self) -> anyhow::Result<()> {
        let lines: String = (0..CHUNKS).map(|_| format!("{}\n", self.chunk())).collect();
        fs::write(self.site.path("chunks"), lines)?;
        process::run(&mut self.site.filter(PRODUCE_CHUNKS, "chunks", "signed-chunks")?)?;
        let signed = fs::read_to_string(self.site.path("signed-chunks"))?;
        self.signed_chunks = signed.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn retrieval(&self) -> String {
        let mut chunk = self.signed_chunks[fastrand::usize(..CHUNKS)].clone();
        if self.is_bad {
            chunk["page_content"] = format!("{} changed", self.rest(900)).into();
        }
        json!({"event_type": "rag_retrieval", "event_id": hex_id(), "request_id": hex_id(), "chunks": [chunk]})
            .to_string()
    }
}

pub const PRODUCE_CHUNKS: &str = "produce chunks --policy rag.json --signers signers.json --policy-key security.pub --key operator.key";

fn hex_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
