//! A scratch folder with the keys, signed policies and manifest bucket that the modules need.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ValueEnum;
use sealpipe_deployment::bucket::Bucket;
use sealpipe_deployment::{Deployment, rag_policy};
use serde_json::json;
use tempfile::TempDir;

use crate::process::{self, Process};

/// So that a corpus is still fresh when its last case reads it.
const MAX_AGE_SECS: u32 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Module {
    Redactor,
    SchemaValidator,
    Edit,
    Route,
    GenaiSpans,
    ChainVerifier,
    CanaryEvaluator,
    GateCorrelator,
    McpReconciler,
    ChunkVerifier,
}

/// As the command line spells it.
pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

pub struct Site {
    sealpipe: PathBuf,
    dir: TempDir,
    pub keys: Deployment,
    bucket: Bucket,
}

impl Site {
    /// `operator.key` signs chunks, populations and files.
    pub fn new(sealpipe: &Path) -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        let (keys, bucket) = (Deployment::new(dir.path()), Bucket::start());
        let site = Self { sealpipe: sealpipe.into(), dir, keys, bucket };
        process::run(&mut site.command("keygen --output-key-prefix operator"))?;
        let pem = fs::read_to_string(site.path("operator.pub"))?;
        let public_key: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let keys = &site.keys;
        keys.sign_file("rag.json", &rag_policy("manifests", "operator", "storage").to_string());
        let signers = json!({"keys": [{"key_id": "operator", "public_key_b64": public_key}]});
        keys.sign_policy("signers.json", "sealpipe.chunk_signers.v1", signers);
        let ages = json!({"max_age_seconds": MAX_AGE_SECS, "max_future_skew_seconds": 5});
        keys.sign_policy("chain.json", "sealpipe.turn_chain_policy.v1", ages);
        keys.sign_gate_policy(
            json!({"max_event_age_seconds": MAX_AGE_SECS, "replay_ttl_seconds": 2 * MAX_AGE_SECS}),
        );
        let bounds = json!({"event_id_min_length": 8, "event_type_min_length": 3, "event_type_max_length": 64,
            "evidence_refs_max_count": 16, "validation_findings_max_count": 100});
        keys.sign_policy("bounds.json", "aidefend.ai-security-event-schema-policy.v1", bounds);
        Ok(site)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        process::command(&self.sealpipe, self.dir.path(), arguments)
    }

    /// A command between two of the folder's files.
    pub fn filter(&self, arguments: &str, input: &str, output: &str) -> anyhow::Result<Command> {
        let mut command = self.command(arguments);
        command.stdin(File::open(self.path(input))?).stdout(File::create(self.path(output))?);
        command.env("AWS_ENDPOINT_URL", &self.bucket.url).env("AWS_REGION", "us-east-1");
        command.env("AWS_ACCESS_KEY_ID", "bench").env("AWS_SECRET_ACCESS_KEY", "none");
        Ok(command)
    }

    /// Empties `run/`, where everything that sealpipe writes goes.
    pub fn clear(&self) -> anyhow::Result<()> {
        if self.path("run").exists() {
            fs::remove_dir_all(self.path("run"))?;
        }
        self.bucket.contents().requests.clear();
        Ok(fs::create_dir(self.path("run"))?)
    }

    /// Writes `NAME.toml`, whose `data_dir` is `run/NAME`.
    pub fn configure(&self, name: &str, tables: &str) -> anyhow::Result<()> {
        let head = format!("data_dir = 'run/{name}'\ntrust.policies.keys = ['security.pub']\n");
        Ok(fs::write(self.path(&format!("{name}.toml")), head + tables)?)
    }

    /// A transform that is named for its module.
    pub fn transform(&self, module: Module, input: &str) -> String {
        let options = match module {
            // Content is kept, so that sinks have as much to carry as sources.
            Module::Redactor => "content = 'keep'",
            Module::SchemaValidator => "builtin_schemas = '*'",
            Module::Edit => {
                "rename.model_id = 'model.id'\nremove = ['latency_ms']\nset.site = 'eu'"
            }
            Module::Route => {
                "route.kept = [{ latency_ms.below = 1000 }, { event_type.starts_with = 'ai_' }]\n\
                 reroute_unmatched = false"
            }
            Module::GenaiSpans => "",
            Module::ChainVerifier => "registry = 'registry.json'\npolicy = 'chain.json'",
            Module::CanaryEvaluator => {
                "registry = 'registry.json'\npolicy = 'canary.json'\ncapability_profile = 'profile.json'"
            }
            Module::GateCorrelator => "registry = 'gate-keys.json'\npolicy = 'gate.json'",
            Module::McpReconciler => "wait_secs = 2",
            Module::ChunkVerifier => &format!(
                "policy = 'rag.json'\nsigners = 'signers.json'\n\
                 [transforms.chunk-verifier.stores.manifests]\n\
                 location = 's3://manifests'\nprefixes = ['chunks/']\n{}",
                self.bucket.options()
            ),
        };
        let name = name(module);
        format!("[transforms.{name}]\ntype = '{name}'\ninputs = ['{input}']\n{options}\n")
    }

    /// Another sealpipe, which appends all that a source of these options gets to `run/out.ndjson`.
    pub fn receiver(&self, source: &str, output: &str) -> anyhow::Result<Process> {
        let sink = file_sink("out", output, "out");
        self.configure("receiver", &format!("[sources.in]\n{source}\n{sink}"))?;
        Process::listening(&mut self.command("run receiver.toml"))
    }
}

/// It writes `run/FILE.ndjson`.
pub fn file_sink(name: &str, input: &str, file: &str) -> String {
    sink(name, input, &format!("type = 'file'\npath = 'run/{file}.ndjson'"))
}

pub fn sink(name: &str, input: &str, options: &str) -> String {
    // It makes a disk buffer encrypt, so it is set only where it is needed.
    let is_raw = input != "redactor";
    format!("[sinks.{name}]\ninputs = ['{input}']\nallow_unredacted = {is_raw}\n{options}\n")
}

/// The options of a source and of a sink that reach each other at an address.
pub struct Link {
    pub source: String,
    pub sink: String,
}

impl Link {
    pub fn http(address: SocketAddr) -> Self {
        Self {
            source: format!("type = 'http_server'\naddress = '{address}'"),
            sink: format!(
                "type = 'http'\nuri = 'http://{address}'\nframing.method = 'newline_delimited'"
            ),
        }
    }

    pub fn otlp(address: SocketAddr, protocol: &str) -> Self {
        Self {
            source: format!("type = 'opentelemetry'\ngrpc.address = '{address}'"),
            sink: format!(
                "type = 'opentelemetry'\nendpoint = 'http://{address}'\nprotocol = '{protocol}'"
            ),
        }
    }

    pub fn fluent(address: SocketAddr) -> Self {
        let both = format!("type = 'fluent'\naddress = '{address}'");
        Self { source: both.clone(), sink: both }
    }

    /// One more of the sink's options.
    pub fn with(self, option: &str) -> Self {
        Self { sink: format!("{}\n{option}", self.sink), ..self }
    }
}
