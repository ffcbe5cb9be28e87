//! `sealpipe produce chunks` and `sealpipe verify-receipt`.

use std::io::{self, BufRead, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::{iter, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use sealpipe_core::Limits;
use sealpipe_evidence::chunk::embedding_values;
use sealpipe_json::{Editor, Indexer, Value};
use sealpipe_policy::{FileCheck, Identity, PublicKey};
use sealpipe_rag::{Chunk, ChunkSigner, Kms, ManifestWriter, verify_receipt};

use crate::produce::print;
use crate::signing::{failed, private_key, usage};

const AT_ONCE: usize = 16;

/// Write a signed, locked manifest for each chunk on stdin, and print the chunk with its place
///
/// A line is {"metadata": {"chunk_id", "source_uri", "source_version", "embedding_model_sha256"},
/// "page_content", "embedding"}. AWS's region, endpoints and credentials come from the environment
#[derive(Args)]
pub struct Chunks {
    /// The signed RAG-integrity policy
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// The signed list of the signers' public keys
    #[arg(long, value_name = "FILE")]
    signers: PathBuf,
    /// The public key that signed both
    #[arg(long, value_name = "FILE")]
    policy_key: PathBuf,
    /// Sign with this key from `sealpipe keygen` [default: the policy's key in AWS KMS]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl Chunks {
    pub fn run(self) -> Result<ExitCode> {
        let check = FileCheck::by(Identity::Key(PublicKey::read(&self.policy_key).map_err(usage)?));
        let (policy, signers) = match [&self.policy, &self.signers].map(|at| check.verify(at, None))
        {
            [Ok(policy), Ok(signers)] => (policy, signers),
            [Err(refusal), _] | [_, Err(refusal)] => return failed(refusal),
        };
        let signer = match &self.key {
            Some(path) => ChunkSigner::Local(private_key(path)?.into()),
            None => ChunkSigner::Kms(Kms::new(None, None, Default::default())?.into()),
        };
        let writer = &ManifestWriter::new(&policy, &signers, signer, &Default::default())?;
        let mut lines = stdin_lines().peekable();
        while lines.peek().is_some() {
            let group = lines.by_ref().take(AT_ONCE).collect::<Result<Vec<_>>>()?;
            let written: Vec<_> = thread::scope(|scope| {
                let tasks = group.iter().map(|(_, line)| scope.spawn(move || write(writer, line)));
                let tasks: Vec<_> = tasks.collect();
                tasks.into_iter().map(|task| task.join().expect("it does not panic")).collect()
            });
            for ((number, _), line) in group.iter().zip(written) {
                print(
                    &line.with_context(|| format!("the chunk on line {number} has no manifest"))?,
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The line with the manifest's key and version in its metadata, and no other byte changed.
fn write(writer: &ManifestWriter, line: &[u8]) -> Result<String> {
    let document = Indexer::new(Limits::default().max_depth).parse(line)?;
    ensure!(document.facts.duplicate_key.is_none(), "it repeats a key");
    let root = document.root();
    let metadata = root.get("metadata").context("it has no `metadata`")?;
    let text = |name| metadata.get(name).and_then(Value::as_str).unwrap_or_default();
    let embedding = root.get("embedding").into_iter().flat_map(embedding_values);
    let content = root.get("page_content").and_then(Value::as_str);
    let written = writer.write(Chunk {
        chunk_id: &text("chunk_id"),
        source_uri: &text("source_uri"),
        source_version: &text("source_version"),
        text: &content.context("its `page_content` is not text")?,
        embedding: &embedding.collect::<Vec<_>>(),
        embedding_model_sha256: &text("embedding_model_sha256"),
    })?;
    let (mut editor, mut edited) = (Editor::default(), Vec::new());
    editor.set(metadata, "manifest_key", &serde_json::to_vec(&written.manifest_key)?);
    editor.set(metadata, "manifest_version_id", &serde_json::to_vec(&written.manifest_version_id)?);
    editor.write(line, root, &mut edited);
    Ok(String::from_utf8(edited)?)
}

/// Check the signed receipts on stdin, one a line, and print what each says
#[derive(Args)]
pub struct VerifyReceipt {
    /// The public key, by default DATA_DIR/keys/chunk-verifier.receipts.pub
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Fail unless each admits the retrieval of this request
    #[arg(long, value_name = "REQUEST_ID")]
    admits: Option<String>,
}

impl VerifyReceipt {
    pub fn run(self) -> Result<ExitCode> {
        let key = PublicKey::read(&self.key).map_err(usage)?;
        let check = |line: &[u8]| {
            let receipt = verify_receipt(line, &key)?;
            let said = &receipt.statement;
            match &self.admits {
                Some(id) if said["request_id"] != *id => Err(anyhow!("it is for another request")),
                Some(_) if said["admitted"] != true => Err(anyhow!("it does not admit the chunks")),
                _ => Ok(receipt),
            }
        };
        let (mut passed, mut refused) = (0, 0);
        for line in stdin_lines() {
            let (number, line) = line?;
            match check(&line) {
                Ok(receipt) => {
                    print(&serde_json::to_string(&receipt)?)?;
                    passed += 1;
                }
                Err(cause) => {
                    eprintln!("error: line {number}: {cause:#}");
                    refused += 1;
                }
            }
        }
        eprintln!("{passed} verified, {refused} refused");
        Ok(if refused == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Those that are not blank, with their numbers, and without a BOM or a line end.
fn stdin_lines() -> impl Iterator<Item = Result<(usize, Vec<u8>)>> {
    let (mut stdin, mut number) = (io::stdin().lock(), 0);
    let mut next = move || {
        loop {
            let mut line = Vec::new();
            let limit = Limits::LARGEST_EVENT as u64;
            if (&mut stdin).take(limit).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
            number += 1;
            ensure!((line.len() as u64) < limit, "line {number} is longer than any event can be");
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                return Ok(Some((number, text.to_vec())));
            }
        }
    };
    iter::from_fn(move || next().transpose())
}
