//! Opens operations: a line in the ingress list, and then the first event.

use std::io;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use sealpipe_core::durable;
use sealpipe_evidence::Digest;
use sealpipe_producer::mcp::{
    self, Caller, DigestKey, Health, Journal, Operation, Phase, Refusal, Request, Spool, Telemetry,
    Transport,
};

use crate::Options;
use crate::message::Call;

const MAX_VERSION_BYTES: usize = 128;

pub struct Recorder {
    pub telemetry: Telemetry,
    ingress: Journal,
    transport: Transport,
    fixed_version: Option<String>,
    claimed_version: Mutex<String>,
}

/// What the first event says of a request.
#[derive(Default)]
pub struct Opening<'a> {
    pub method: &'a str,
    pub name: Option<String>,
    pub id: Option<Digest>,
    pub arguments: Option<Digest>,
}

impl Recorder {
    pub fn new(options: Options, transport: Transport) -> anyhow::Result<Self> {
        let required = options.policy.audit_required_phases();
        ensure!(
            required.is_empty() || required.contains(&Phase::RequestReceived),
            "the policy requires only phases that a proxy cannot see\n  \
             fix: add `request_received` to `audit_required_phases`"
        );
        durable::create_dir(&options.log_dir)
            .with_context(|| format!("cannot create {}", options.log_dir.display()))?;
        let journal = |name: &'static str| {
            let raise = move |cause: &io::Error| {
                tracing::error!(component = name, "cannot make records durable: {cause}");
            };
            Journal::open(&options.log_dir, name, raise)
        };
        let (events, ingress, key) = (journal("events")?, journal("ingress")?, options.digest_key);
        let key =
            DigestKey::held_elsewhere(&key.fingerprint(), move |message| key.digest(message))?;
        let raise = |alert: &mcp::Alert| tracing::error!(component = "events", "{alert}");
        Ok(Self {
            telemetry: Telemetry::new(key, options.policy, events, raise),
            ingress,
            transport,
            fixed_version: options.server_version,
            claimed_version: Mutex::new("unknown".into()),
        })
    }

    /// Whether a request waits for an fsync before it is forwarded.
    pub fn audits_first(&self) -> bool {
        self.telemetry.requires(Phase::RequestReceived)
    }

    pub fn describe<'a>(&self, call: &'a Call<'_>, id: Option<Digest>) -> Opening<'a> {
        let digest = |arguments| self.telemetry.key().of_json(Request::ARGUMENTS, arguments);
        let (name, arguments) = (call.name().map(Into::into), call.arguments().and_then(digest));
        Opening { method: &call.method, name, id, arguments }
    }

    pub fn begin(&self, caller: Caller, opening: &Opening<'_>) -> Result<Operation, Refusal> {
        self.listed(caller, opening, |request| self.telemetry.begin(request))
    }

    /// For what the proxy does not hold back.
    pub fn witness(&self, caller: Caller, opening: &Opening<'_>) -> Operation {
        self.listed(caller, opening, |request| self.telemetry.witness(request))
    }

    fn listed<T>(
        &self,
        caller: Caller,
        opening: &Opening<'_>,
        then: impl FnOnce(Request<'_>) -> T,
    ) -> T {
        let ingress = mcp::ingress();
        let line = serde_json::to_string(&ingress).expect("a record serialises") + "\n";
        if let Err(fault) = self.ingress.append(line.as_bytes()) {
            tracing::error!(component = "ingress", "{fault}");
        }
        let claimed =
            || self.claimed_version.lock().unwrap_or_else(PoisonError::into_inner).clone();
        then(Request {
            ingress: &ingress,
            transport: self.transport,
            server_version: &self.fixed_version.clone().unwrap_or_else(claimed),
            caller,
            method: opening.method,
            name: opening.name.as_deref(),
            id: opening.id,
            arguments: opening.arguments,
        })
    }

    pub fn learn_version(&self, version: &str) {
        if (1..=MAX_VERSION_BYTES).contains(&version.len()) {
            version.clone_into(
                &mut self.claimed_version.lock().unwrap_or_else(PoisonError::into_inner),
            );
        }
    }

    pub fn close(&self) -> anyhow::Result<()> {
        let synced = self.telemetry.sync().and(self.ingress.sync());
        let Health { written, delayed, dropped, rejected, blocked } = self.telemetry.health();
        tracing::info!(written, delayed, dropped, rejected, blocked, "stopped");
        synced.context("the last records could not be written")
    }
}
