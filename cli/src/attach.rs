//! `sealpipe produce attach`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use sealpipe_producer::{Attachment, Conversation, TurnBody};
use serde::Deserialize;
use serde_json::Value;

use crate::produce::{print, read_stdin};

/// Add a stored object to the turn on stdin, and to the conversation's later manifests
#[derive(Args)]
pub struct Attach {
    /// The bytes that were stored
    file: PathBuf,
    /// The file that `sealpipe produce turn` wrote
    #[arg(long, value_name = "FILE")]
    conversation: PathBuf,
    /// Where they are: s3://BUCKET/KEY, or folder://STORE/PATH
    #[arg(long)]
    locator: String,
    /// The version id that S3 gave them
    #[arg(long, value_name = "ID")]
    version_id: Option<String>,
    #[arg(long, value_name = "TYPE")]
    media_type: String,
    /// Tells it from the turn's other objects
    #[arg(long, value_name = "ID")]
    object_id: String,
    /// The tenant in whose folder it has to be
    #[arg(long, value_name = "ID")]
    tenant_id: Option<String>,
}

impl Attach {
    pub fn run(self) -> Result<()> {
        // First, since in a pipe the conversation is saved only when the command before has ended.
        let text = String::from_utf8_lossy(&read_stdin()?).into_owned();
        let mut event: Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
        let mut turn = TurnBody::deserialize(&event).ok().context(
            "stdin is not one turn event\n  fix: give it what `sealpipe produce turn` prints",
        )?;
        let mut conversation = Conversation::load(&self.conversation)?;
        let file = File::open(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        let attachment = Attachment {
            object_id: &self.object_id,
            media_type: &self.media_type,
            locator: &self.locator,
            version_id: self.version_id.as_deref(),
            tenant_id: self.tenant_id.as_deref(),
        };
        conversation.attach(&mut turn, attachment, file)?;
        event["artifacts"] = serde_json::to_value(turn.artifacts)?;
        conversation.save(&self.conversation)?;
        print(&event.to_string())
    }
}
