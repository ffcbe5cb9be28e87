//! The fields that a span may hold, and what each must look like.

use std::borrow::Cow;

use sealpipe_sdk::json::{Kind, Value, write_string};

use self::Shape::{Count, Flag, Id, Ids, Name};
use crate::step::{Step, is_denied};

const MAX_ID_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 64;
const PROVIDER: &str = "gen_ai.provider.name";
const ERROR_TYPE: &str = "error.type";

#[derive(Clone, Copy)]
enum Shape {
    /// Visible ASCII, with no space.
    Id,
    Ids,
    /// An id, or a few words.
    Name,
    Count,
    Flag,
}

/// An attribute, and the fields that it may come from. The first that is there counts.
type Row = (&'static str, Shape, &'static [&'static str]);

#[rustfmt::skip]
const COMMON: &[Row] = &[
    (PROVIDER, Id, &["model_provider", "provider"]),
    ("gen_ai.request.model", Id, &["model_id"]),
    ("gen_ai.agent.name", Name, &["agent_name", "agent_id"]),
    ("gen_ai.agent.id", Id, &["agent_id"]),
    ("gen_ai.conversation.id", Id, &["session_id"]),
    ("gen_ai.tool.name", Name, &["tool_name"]),
    ("gen_ai.tool.call.id", Id, &["tool_call_id"]),
    ("gen_ai.usage.input_tokens", Count, &["input_tokens", "usage.input_tokens", "usage.prompt_tokens"]),
    ("gen_ai.usage.output_tokens", Count, &["output_tokens", "usage.output_tokens", "usage.completion_tokens"]),
    ("user.id", Id, &["user_id"]),
    (ERROR_TYPE, Id, &["error_class", "error_type"]),
    ("aidefend.schema_version", Id, &["schema_version"]),
    ("aidefend.event_id", Id, &["event_id"]),
    ("aidefend.event_type", Id, &["event_type"]),
    ("aidefend.trace_id", Id, &["trace_id"]),
    ("aidefend.tenant_id", Id, &["tenant_id"]),
    ("aidefend.session_id", Id, &["session_id"]),
    ("aidefend.agent_id", Id, &["agent_id"]),
    ("aidefend.principal_id", Id, &["principal_id"]),
    ("aidefend.authentication_event_id", Id, &["authentication_event_id"]),
    ("aidefend.goal.id", Id, &["approved_goal_id"]),
    ("aidefend.policy.id", Id, &["policy_id"]),
    ("aidefend.policy.version", Id, &["policy_version"]),
    ("aidefend.policy.allowed", Flag, &["allowed"]),
    ("aidefend.detector.verdict", Id, &["detector_verdict"]),
    ("aidefend.verifier.id", Id, &["verifier_id"]),
    ("aidefend.evidence.ref", Id, &["verifier_evidence_ref", "evidence_ref"]),
    ("aidefend.evidence.refs", Ids, &["evidence_refs"]),
    ("aidefend.hitl.checkpoint", Id, &["hitl_checkpoint", "checkpoint_id"]),
    ("aidefend.redaction.applied", Flag, &["redaction_applied"]),
    ("aidefend.redaction.profile", Id, &["redaction_profile"]),
    ("aidefend.request.hmac_sha256", Id, &["request_hmac_sha256"]),
    ("aidefend.request.bytes", Count, &["request_bytes"]),
    ("aidefend.response.hmac_sha256", Id, &["response_hmac_sha256"]),
    ("aidefend.response.bytes", Count, &["response_bytes"]),
    ("aidefend.tool.args_hmac_sha256", Id, &["tool_args_hmac_sha256"]),
    ("aidefend.tool.result_hmac_sha256", Id, &["tool_result_hmac_sha256"]),
    ("aidefend.digest_key_version", Id, &["digest_key_version", "request_key_version"]),
    ("aidefend.severity", Id, &["severity"]),
    ("aidefend.technique_id", Id, &["source_technique_id"]),
    ("aidefend.retention_class", Id, &["retention_class"]),
    ("aidefend.legal_hold", Flag, &["legal_hold"]),
    ("aidefend.chain_of_custody_id", Id, &["chain_of_custody_id"]),
    ("aidefend.security_outcome", Id, &["outcome"]),
];

const MCP: &[Row] = &[
    ("aidefend.mcp.operation_id", Id, &["operation_id"]),
    ("aidefend.mcp.method", Id, &["method"]),
    ("aidefend.mcp.phase", Id, &["phase"]),
    ("aidefend.mcp.sequence", Count, &["sequence"]),
    ("aidefend.mcp.transport", Id, &["transport"]),
    ("aidefend.mcp.budget_state", Id, &["budget_state"]),
    ("aidefend.mcp.principal_digest", Id, &["principal_digest"]),
    ("aidefend.mcp.tenant_digest", Id, &["tenant_digest"]),
    ("aidefend.mcp.argument_digest", Id, &["argument_digest"]),
    ("aidefend.mcp.backend_effect_digest", Id, &["backend_effect_digest"]),
    ("aidefend.policy.decision", Id, &["policy_decision"]),
];

const MCP_TOOL: &[Row] = &[("gen_ai.tool.name", Name, &["name"])];

impl Shape {
    fn fits(self, value: Value<'_>) -> bool {
        match self {
            Id => {
                let text = value.decoded();
                (1..=MAX_ID_BYTES).contains(&text.len()) && text.iter().all(u8::is_ascii_graphic)
            }
            Ids => value.kind() == Kind::Array && value.elements().all(|item| Id.fits(item)),
            Name => {
                let is_short = |text: Cow<'_, str>| {
                    (1..=MAX_NAME_BYTES).contains(&text.len())
                        && !text
                            .contains(|letter: char| letter.is_control() || letter == '\u{fffd}')
                };
                Id.fits(value) || value.as_str().is_some_and(is_short)
            }
            Count => value.as_number::<i64>().is_some_and(|count| count > 0) || value.raw() == b"0",
            Flag => value.as_bool().is_some(),
        }
    }
}

enum Content<'a> {
    Copied(Value<'a>),
    Text(&'a str),
}

pub struct Attributes<'a> {
    all: Vec<(&'static str, Content<'a>)>,
    /// How many fields did not have their shape.
    dropped: usize,
}

impl<'a> Attributes<'a> {
    pub fn of(event: Value<'a>, step: Step, provider: Option<&'a str>) -> Self {
        let mut attributes = Self { all: Vec::with_capacity(32), dropped: 0 };
        attributes.supply("gen_ai.operation.name", step.operation().map(|(name, _)| name));
        let more: &[&[Row]] = match step {
            Step::McpOperation { is_tool_call: true } => &[MCP_TOOL, MCP],
            Step::McpOperation { .. } | Step::McpPhase => &[MCP],
            _ => &[],
        };
        for row in more.iter().copied().flatten().chain(COMMON) {
            attributes.copy(event, row);
        }
        let asks_a_model = matches!(step, Step::ModelCall | Step::AgentInvocation);
        attributes.supply(PROVIDER, provider.filter(|_| asks_a_model));
        let outcome = event.get("outcome");
        let failure = ["failed", "denied"].into_iter().find(|it| outcome.is_some_and(|o| o.is(it)));
        attributes.supply(ERROR_TYPE, failure.or(is_denied(event).then_some("denied")));
        attributes
    }

    fn copy(&mut self, event: Value<'a>, &(key, shape, fields): &Row) {
        let is_set = |value: &Value<'_>| !value.is_null() && value.raw() != b"\"\"";
        match fields.iter().find_map(|field| event.get_dotted(field).filter(is_set)) {
            Some(value) if !shape.fits(value) => self.dropped += 1,
            Some(value) if self.get(key).is_none() => self.all.push((key, Content::Copied(value))),
            _ => {}
        }
    }

    fn supply(&mut self, key: &'static str, text: Option<&'a str>) {
        if let (None, Some(text)) = (self.get(key), text) {
            self.all.push((key, Content::Text(text)));
        }
    }

    fn get(&self, key: &str) -> Option<Cow<'a, str>> {
        Some(match self.all.iter().find(|(name, _)| *name == key)?.1 {
            Content::Copied(value) => value.as_str().unwrap_or_default(),
            Content::Text(text) => text.into(),
        })
    }

    pub fn span_name(&self, step: Step) -> String {
        let name = match (step.operation(), step) {
            (Some((operation, key)), _) => {
                let subject = self.get(key).map(|subject| format!("{operation} {subject}"));
                return subject.unwrap_or_else(|| operation.into());
            }
            (_, Step::McpOperation { .. }) => "aidefend.mcp.method",
            (_, Step::McpPhase) => "aidefend.mcp.phase",
            _ => "aidefend.event_type",
        };
        self.get(name).unwrap_or("event".into()).into_owned()
    }

    /// As a span's members, with the status that they imply.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(br#""attributes":{"#);
        for (index, (key, content)) in self.all.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            write_string(out, key);
            out.push(b':');
            match content {
                Content::Copied(value) => out.extend(value.raw()),
                Content::Text(text) => write_string(out, text),
            }
        }
        out.push(b'}');
        if self.dropped > 0 {
            out.extend(format!(r#","dropped_attributes_count":{}"#, self.dropped).as_bytes());
        }
        if self.get(ERROR_TYPE).is_some() {
            out.extend(br#","status":{"code":2}"#);
        }
    }
}
