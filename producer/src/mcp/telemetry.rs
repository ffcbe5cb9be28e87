//! What all of a server's operations share: the key, the policy, the spool and the counters.

use std::io;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use sealpipe_evidence::Digest;
use sealpipe_evidence::mcp::{
    Caller, Context, Ingress, IngressVersion, Phase, Policy, PolicyVersion, Transport,
};

use super::journal::lock;
use super::{DigestKey, Operation, Refusal, Spool, Unwritten};
use crate::{Error, file, random_id, sha256};

/// New ids for an operation, as a line for the ingress list.
pub fn ingress() -> Ingress {
    let operation_id = random_id();
    Ingress {
        schema_version: IngressVersion::V1,
        event_id: operation_id.clone(),
        operation_id,
        trace_id: random_id(),
        received_at: now(),
    }
}

pub(super) fn now() -> String {
    format!("{:.3}", Timestamp::now())
}

pub struct TelemetryPolicy {
    pub(super) rules: Policy,
    digest: Digest,
}

impl TelemetryPolicy {
    /// From a document's bytes. Its signature is for the caller to check.
    pub fn parse(document: &[u8]) -> Result<Self, Error> {
        const FIX: &str = "correct the telemetry policy and sign it again";
        let rules: Policy = serde_json::from_slice(file::without_bom(document))
            .map_err(|cause| Error::invalid(format!("not a telemetry policy: {cause}"), FIX))?;
        let problem = if rules.policy_version.is_empty() {
            "`policy_version` is empty"
        } else if rules.max_text_length == 0 || rules.max_disable_targets == 0 {
            "`max_text_length` and `max_disable_targets` must be positive"
        } else if !rules.audit_required_phases.iter().all(|phase| phase.can_block()) {
            "`audit_required_phases` holds a phase that comes too late to stop anything"
        } else {
            return Ok(Self { rules, digest: sha256(document) });
        };
        Err(Error::invalid(problem, FIX))
    }

    /// For a deployment that has no signed policy.
    pub fn built_in(audit_required_phases: &[Phase]) -> Result<Self, Error> {
        let rules = Policy {
            schema_version: PolicyVersion::V1,
            policy_version: "built-in.1".into(),
            max_text_length: 128,
            max_disable_targets: 32,
            audit_required_phases: audit_required_phases.into(),
        };
        Self::parse(&serde_json::to_vec(&rules).expect("a policy serialises"))
    }

    pub fn audit_required_phases(&self) -> &[Phase] {
        &self.rules.audit_required_phases
    }
}

pub struct Request<'a> {
    /// The ids that the ingress list has for it.
    pub ingress: &'a Ingress,
    pub transport: Transport,
    pub server_version: &'a str,
    pub caller: Caller,
    pub method: &'a str,
    /// Of the tool or prompt.
    pub name: Option<&'a str>,
    /// The JSON-RPC id's digest, under [`Request::ID`].
    pub id: Option<Digest>,
    /// The arguments' digest, under [`Request::ARGUMENTS`].
    pub arguments: Option<Digest>,
}

impl Request<'_> {
    pub const ID: &'static str = "jsonrpc_id";
    pub const ARGUMENTS: &'static str = "arguments";
}

/// Counts of events, for the application's own metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Health {
    pub written: u64,
    /// Held back by a spool that could not write them yet.
    pub delayed: u64,
    pub dropped: u64,
    /// Refused, or written without a part that was invalid.
    pub rejected: u64,
    /// Required and not durable, so that what they announced did not go ahead.
    pub blocked: u64,
}

/// None of these quotes a request.
#[derive(Debug, thiserror::Error)]
pub enum Alert {
    #[error(transparent)]
    Unwritten(Unwritten),
    #[error("{0}")]
    Rejected(&'static str),
    #[error("a required event is not durable, so its effect was blocked: {0}")]
    Blocked(io::Error),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Telemetry(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub key: DigestKey,
    pub policy: TelemetryPolicy,
    pub spool: Box<dyn Spool>,
    pub health: Mutex<Health>,
    on_alert: Box<dyn Fn(&Alert) + Send + Sync>,
}

impl Telemetry {
    /// `on_alert` must not emit MCP events itself.
    pub fn new(
        key: DigestKey,
        policy: TelemetryPolicy,
        spool: impl Spool + 'static,
        on_alert: impl Fn(&Alert) + Send + Sync + 'static,
    ) -> Self {
        let (spool, on_alert) = (Box::new(spool), Box::new(on_alert));
        Self(Arc::new(Shared { key, policy, spool, health: Mutex::default(), on_alert }))
    }

    pub fn key(&self) -> &DigestKey {
        &self.0.key
    }

    pub fn health(&self) -> Health {
        *lock(&self.0.health)
    }

    pub fn requires(&self, phase: Phase) -> bool {
        self.0.policy.audit_required_phases().contains(&phase)
    }

    /// Call it before the process ends.
    pub fn sync(&self) -> io::Result<()> {
        self.0.spool.sync()
    }

    /// Take all three from what the server has authenticated.
    pub fn caller(&self, principal: &str, tenant: &str, client: &str) -> Caller {
        Caller {
            principal_digest: self.key().of_text("principal", principal),
            tenant_digest: self.key().of_text("tenant", tenant),
            client_digest: self.key().of_text("client", client),
        }
    }

    /// Emits `request_received`. After a refusal the operation has ended, and must not be served.
    pub fn begin(&self, request: Request<'_>) -> Result<Operation, Refusal> {
        Operation::begin(self.clone(), self.context(request), self.requires(Phase::RequestReceived))
    }

    /// For what cannot be stopped, such as a task's end after its request has been answered.
    pub fn witness(&self, request: Request<'_>) -> Operation {
        Operation::begin(self.clone(), self.context(request), false)
            .expect("only a required event blocks")
    }

    fn context(&self, request: Request<'_>) -> Context {
        Context {
            operation_id: request.ingress.operation_id.clone(),
            trace_id: request.ingress.trace_id.clone(),
            server_version: self.bounded(request.server_version),
            transport: request.transport,
            method: self.bounded(request.method),
            name: request.name.map(|name| self.bounded(name)),
            digest_key_version: self.key().version.clone(),
            caller: request.caller,
            protocol_request_id_digest: request.id,
            argument_digest: request.arguments,
            telemetry_policy_version: self.0.policy.rules.policy_version.clone(),
            telemetry_policy_digest: self.0.policy.digest,
        }
    }

    pub(super) fn bounded(&self, text: &str) -> String {
        let fits = (1..=self.0.policy.rules.max_text_length).contains(&text.len());
        if fits && !text.contains(char::is_control) {
            text.into()
        } else {
            format!("hmac-sha256:{}", self.key().of_text("text", text))
        }
    }

    pub(super) fn raise(&self, alert: Alert) {
        let mut health = lock(&self.0.health);
        *match alert {
            Alert::Unwritten(Unwritten::Delayed(_)) => &mut health.delayed,
            Alert::Unwritten(Unwritten::Dropped(_)) => &mut health.dropped,
            Alert::Rejected(_) => &mut health.rejected,
            Alert::Blocked(_) => &mut health.blocked,
        } += 1;
        drop(health);
        (self.0.on_alert)(&alert);
    }
}
