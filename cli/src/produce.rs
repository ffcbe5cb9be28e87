//! `sealpipe produce`. Keys, content and challenges come from files and stdin, never from arguments.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use jiff::Timestamp;
use sealpipe_core::{ByteSize, Limits, parse_options};
use sealpipe_evidence::registry::{self, Registry, RegistryVersion};
use sealpipe_policy::{FileCheck, Identity, PublicKey};
use sealpipe_producer::{
    Assembly, Challenge, Conversation, Issuer, NewTurn, Purpose, Request, Role, SigningKey,
    Stripped, random_id, sha256,
};
use serde::de::DeserializeOwned;

use crate::signing::{failed, usage};

/// Sign the events that the detectors judge. Each is printed as one line
#[derive(Subcommand)]
pub enum Produce {
    Key(Key),
    Entry(Entry),
    /// Join the entries on stdin into a key registry, to be signed with `sealpipe sign`
    Registry {
        /// Your name for this version of the registry
        #[arg(long, value_name = "VERSION")]
        policy_version: String,
    },
    Turn(Turn),
    Attach(crate::attach::Attach),
    Manifest(Manifest),
    Challenge(Issue),
    Reply(Reply),
    Gate(crate::gates::Gate),
    Chunks(crate::chunks::Chunks),
}

impl Produce {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Key(command) => command.run(),
            Self::Entry(command) => command.run(),
            Self::Registry { policy_version } => print_registry(policy_version),
            Self::Turn(command) => command.run(),
            Self::Attach(command) => command.run(),
            Self::Gate(command) => command.run(),
            Self::Chunks(command) => return command.run(),
            Self::Manifest(command) => command.run(),
            Self::Challenge(command) => return command.run(),
            Self::Reply(command) => return command.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// Make a producer's Ed25519 key
#[derive(Args)]
pub struct Key {
    /// Where to write it; a file is never replaced
    file: PathBuf,
    #[arg(long, value_name = "ID")]
    producer_id: String,
    /// Tells this key from the producer's others
    #[arg(long, value_name = "ID")]
    key_id: String,
    /// Take the key from this PKCS#8 PEM file
    #[arg(long, value_name = "FILE")]
    import: Option<PathBuf>,
}

impl Key {
    fn run(self) -> Result<()> {
        let key = match &self.import {
            Some(path) => SigningKey::import(&self.producer_id, &self.key_id, path)?,
            None => SigningKey::generate(&self.producer_id, &self.key_id),
        };
        Ok(key.save(&self.file)?)
    }
}

/// Print a key's entry for the registry
#[derive(Args)]
pub struct Entry {
    /// A key from `sealpipe produce key`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// turns, manifests, canaries or gates
    #[arg(long, value_parser = word::<Purpose>)]
    purpose: Purpose,
    /// The roles that a key for turns may sign as, such as system,user
    #[arg(long, value_delimiter = ',', value_parser = word::<Role>, required_if_eq("purpose", "turns"))]
    roles: Vec<Role>,
    /// The earliest time that it may sign
    #[arg(long, value_name = "TIME")]
    not_before: Option<Timestamp>,
    /// The latest time that it may sign
    #[arg(long, value_name = "TIME")]
    not_after: Option<Timestamp>,
}

impl Entry {
    fn run(self) -> Result<()> {
        let entry = SigningKey::load(&self.key)?.registry_entry(self.purpose, &self.roles);
        let entry =
            registry::Key { not_before: self.not_before, not_after: self.not_after, ..entry };
        print(&serde_json::to_string(&checked(String::new(), vec![entry])?.keys[0])?)
    }
}

fn print_registry(policy_version: String) -> Result<()> {
    const FIX: &str = "fix: give it what `sealpipe produce entry` prints";
    let text = String::from_utf8_lossy(&read_stdin()?).replace('\u{feff}', "");
    let keys = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<_>, _>>();
    let keys =
        keys.map_err(|error| anyhow!("line {} of stdin is not an entry\n  {FIX}", error.line()))?;
    ensure!(!keys.is_empty(), "stdin holds no entry\n  {FIX}");
    print(&serde_json::to_string_pretty(&checked(policy_version, keys)?)?)
}

fn checked(policy_version: String, keys: Vec<registry::Key>) -> Result<Registry> {
    let registry = Registry { schema_version: RegistryVersion::V1, policy_version, keys };
    registry.check().map_err(anyhow::Error::msg)?;
    Ok(registry)
}

#[derive(Args)]
struct Signing {
    /// A key from `sealpipe produce key`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The time to sign, such as 2026-01-15T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
}

/// Sign the bytes on stdin as a conversation's next turn
#[derive(Args)]
pub struct Turn {
    #[command(flatten)]
    signing: Signing,
    /// Holds the chain between commands; the first turn makes it
    #[arg(long, value_name = "FILE")]
    conversation: PathBuf,
    /// system, developer, user, assistant or tool
    #[arg(long, value_parser = word::<Role>)]
    role: Role,
    #[arg(long, value_name = "TYPE", default_value = "text/plain")]
    content_type: String,
    /// [default: the file's, or a random one]
    #[arg(long, value_name = "ID")]
    conversation_id: Option<String>,
    /// [default: random]
    #[arg(long, value_name = "ID")]
    turn_id: Option<String>,
    /// [default: random]
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl Turn {
    fn run(self) -> Result<()> {
        let (key, content) = (SigningKey::load(&self.signing.key)?, read_stdin()?);
        let mut conversation = if self.conversation.exists() {
            Conversation::load(&self.conversation)?
        } else {
            Conversation::new(&self.conversation_id.clone().unwrap_or_else(random_id))
        };
        ensure!(
            self.conversation_id.is_none_or(|id| id == conversation.id()),
            "{} holds another conversation\n  fix: name a new file",
            self.conversation.display()
        );
        let turn = NewTurn {
            role: self.role,
            content: &content,
            content_type: &self.content_type,
            turn_id: self.turn_id.as_deref(),
            request_id: self.request_id.as_deref(),
            issued_at: self.signing.at,
        };
        // In this order, a failure leaves a turn that nothing lists, rather than a gap in the chain.
        print(&conversation.turn(&key, turn).to_json())?;
        Ok(conversation.save(&self.conversation)?)
    }
}

/// Sign a manifest of a conversation's turns, before they go into a prompt
#[derive(Args)]
pub struct Manifest {
    #[command(flatten)]
    signing: Signing,
    /// The file that `sealpipe produce turn` wrote
    #[arg(long, value_name = "FILE")]
    conversation: PathBuf,
    /// The version of the policy that the assembler goes by
    #[arg(long, value_name = "VERSION")]
    policy_version: String,
    /// How many of the last turns have to be fresh [default: those since the assistant's last]
    #[arg(long, value_name = "COUNT")]
    new_turns: Option<u64>,
    /// [default: random]
    #[arg(long, value_name = "ID")]
    assembly_id: Option<String>,
    /// A file for each turn, in order, with the content that the prompt will hold
    content: Vec<PathBuf>,
}

impl Manifest {
    fn run(self) -> Result<()> {
        let digest = |path: &PathBuf| {
            let content = File::open(path).map_err(Into::into).and_then(read_bounded);
            anyhow::Ok(sha256(&content.with_context(|| format!("cannot read {}", path.display()))?))
        };
        let digests = self.content.iter().map(digest).collect::<Result<Vec<_>>>()?;
        let assembly = Assembly {
            policy_version: &self.policy_version,
            content_sha256s: Some(digests).filter(|digests| !digests.is_empty()),
            new_turn_count: self.new_turns,
            assembly_id: self.assembly_id.as_deref(),
            issued_at: self.signing.at,
        };
        let key = SigningKey::load(&self.signing.key)?;
        print(&Conversation::load(&self.conversation)?.manifest(&key, assembly)?.to_json())
    }
}

/// Issue a single-use challenge for one request to a model
#[derive(Args)]
pub struct Issue {
    #[command(flatten)]
    signing: Signing,
    /// The signed canary policy
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The signed list of routes and models that take a challenge
    #[arg(long, value_name = "FILE")]
    capability_profile: PathBuf,
    /// The public key that signed both
    #[arg(long, value_name = "FILE")]
    policy_key: PathBuf,
    #[arg(long)]
    route: String,
    #[arg(long)]
    model: String,
    /// [default: random]
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// A new file, to hold the challenge until `sealpipe produce reply`
    #[arg(long, value_name = "FILE")]
    challenge: PathBuf,
    /// Where to write the text for the system prompt
    #[arg(long, value_name = "FILE")]
    prompt: PathBuf,
}

impl Issue {
    fn run(self) -> Result<ExitCode> {
        let check = FileCheck::by(Identity::Key(PublicKey::read(&self.policy_key).map_err(usage)?));
        let issuer =
            match [&self.policy, &self.capability_profile].map(|path| check.verify(path, None)) {
                [Ok(policy), Ok(profile)] => Issuer::new(policy.bytes(), profile.bytes())?,
                [Err(refusal), _] | [_, Err(refusal)] => return failed(refusal),
            };
        let request = Request {
            route: &self.route,
            model: &self.model,
            request_id: self.request_id.as_deref(),
            issued_at: self.signing.at,
        };
        let (challenge, event) = issuer.issue(&SigningKey::load(&self.signing.key)?, request)?;
        challenge.save(&self.challenge)?;
        write_private(&self.prompt, &(challenge.prompt_fragment() + "\n")).inspect_err(|_| {
            let _ = fs::remove_file(&self.challenge);
        })?;
        print(&event.to_json()).map(|()| ExitCode::SUCCESS)
    }
}

/// Strip the challenge from the model's reply on stdin. Exit status 1 means that the answer is withheld
#[derive(Args)]
pub struct Reply {
    #[command(flatten)]
    signing: Signing,
    /// The file that `sealpipe produce challenge` wrote; it is removed
    #[arg(long, value_name = "FILE")]
    challenge: PathBuf,
    /// Where to write the answer; the file is left empty unless the answer may be released
    #[arg(long, value_name = "FILE")]
    answer: PathBuf,
}

impl Reply {
    fn run(self) -> Result<ExitCode> {
        // First, so that no failure leaves an earlier answer to be taken for this one.
        write_private(&self.answer, "")?;
        let (key, challenge) =
            (SigningKey::load(&self.signing.key)?, Challenge::load(&self.challenge)?);
        let Stripped { answer, event } = challenge.strip(&key, &read_stdin()?, self.signing.at);
        fs::remove_file(&self.challenge)
            .with_context(|| format!("cannot remove {}", self.challenge.display()))?;
        print(&event.to_json())?;
        match answer {
            Ok(answer) => write_private(&self.answer, &answer).map(|()| ExitCode::SUCCESS),
            Err(cause) => {
                eprintln!("error: the answer is withheld, since {cause}");
                Ok(ExitCode::FAILURE)
            }
        }
    }
}

/// A value as the records spell it.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    parse_options(text.into()).map_err(|error| error.fix)
}

pub fn read_stdin() -> Result<Vec<u8>> {
    read_bounded(io::stdin()).context("cannot read stdin")
}

fn read_bounded(input: impl Read) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), ByteSize(Limits::LARGEST_EVENT as u64));
    input.take(limit.0 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limit.bytes(), "it is over {limit}, which no event can hold");
    Ok(bytes)
}

fn write_private(path: &Path, text: &str) -> Result<()> {
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// In one write, so that commands which append to one log do not interleave.
pub fn print(line: &str) -> Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes()).context("cannot write to stdout")
}
