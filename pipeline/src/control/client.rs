//! The end of the socket that `top` and `tap` hold.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{Answer, Event, Request, Status, VERSION, Versioned, at_socket};

const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
const OTHER_VERSION: &str = "the pipeline's answer makes no sense to this version of sealpipe";

pub struct Client {
    pub data_dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tapped<'a> {
    /// What is tapped from now on. It comes first, and again when a reload changes it.
    Outputs(Vec<String>),
    Event {
        #[serde(borrow)]
        output: Cow<'a, str>,
        event: Event<'a>,
    },
    /// Events of this output were left out, by the rate or because the reader was slow.
    Skipped { output: String, count: usize },
}

impl Client {
    pub fn status(&self) -> anyhow::Result<Status> {
        let (stream, mut line) = (self.ask(Request::Status)?, String::new());
        stream.set_read_timeout(Some(STATUS_TIMEOUT))?;
        BufReader::new(stream).read_line(&mut line).context("the pipeline does not answer")?;
        match serde_json::from_str(&line) {
            Ok(Answer::Status(status)) => Ok(status),
            Ok(Answer::Refused(why)) => bail!(why),
            _ if !line.ends_with('\n') => bail!("the pipeline has stopped"),
            _ => bail!(OTHER_VERSION),
        }
    }

    /// Ends with `Continue` when the pipeline stops, or with the `Break` of `take`.
    pub fn tap(
        &self,
        outputs: Vec<String>,
        rate: Option<usize>,
        mut take: impl FnMut(Tapped<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let mut answers = BufReader::new(self.ask(Request::Tap { outputs, rate })?);
        let mut line = Vec::new();
        while answers.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            let flow = match serde_json::from_slice(&line) {
                Ok(Answer::Tapped(tapped)) => take(tapped)?,
                Ok(Answer::Refused(why)) => bail!(why),
                _ => bail!(OTHER_VERSION),
            };
            if flow.is_break() {
                return Ok(flow);
            }
            line.clear();
        }
        Ok(ControlFlow::Continue(()))
    }

    fn ask(&self, request: Request) -> anyhow::Result<UnixStream> {
        let folder = self.data_dir.display();
        let connected = at_socket(&self.data_dir, UnixStream::connect_addr);
        let mut stream = connected.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => anyhow!(
                "no pipeline is running in {folder}\n  \
                 fix: start it with `sealpipe run`, or name its config or its --data-dir"
            ),
            ErrorKind::PermissionDenied => anyhow!(
                "the pipeline in {folder} is another user's\n  fix: run this as that user, or as root"
            ),
            _ => anyhow!("cannot reach the pipeline in {folder}: {cause}"),
        })?;
        let line = serde_json::to_string(&Versioned { version: VERSION, request })? + "\n";
        stream.write_all(line.as_bytes()).context("the pipeline hung up")?;
        Ok(stream)
    }
}
