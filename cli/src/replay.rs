//! `sealpipe replay`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use indicatif::ProgressBar;
use sealpipe_core::metrics;
use sealpipe_pipeline::replay::{self, Rejects, Selection};
use sealpipe_pipeline::{Config, Keys, Services};

use crate::run::ConfigArgs;

/// Decrypt rejected events and feed them through a pipeline again
///
/// Each event goes in at the component that rejected it, and each record is replayed once. Stop
/// the pipeline first. The exit status is 1 if an event was rejected again or a record was unusable.
#[derive(Args)]
pub struct Replay {
    #[command(flatten)]
    config: ConfigArgs,
    /// Files of reject records [default: those under data_dir]
    records: Vec<PathBuf>,
    /// An age secret key file [default: the key under data_dir]
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
    /// Only the records of this component
    #[arg(long, value_name = "NAME")]
    component: Vec<String>,
    /// Only the records with this reason
    #[arg(long, value_name = "CODE")]
    reason: Vec<String>,
    /// Also the records that have been replayed before
    #[arg(long)]
    again: bool,
    /// Only write the originals to stdout, one a line. They may hold secrets
    #[arg(long, conflicts_with = "again")]
    print: bool,
    /// Feed this file's lines, rather than reject records
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["records", "identity", "component", "reason", "again", "print"]
    )]
    mended: Option<PathBuf>,
    /// The component at which the mended lines go in [default: the only source]
    #[arg(long, value_name = "NAME", requires = "mended")]
    at: Option<String>,
    /// Let mended lines go in after the redactor
    #[arg(long, requires = "at")]
    already_redacted: bool,
}

impl Replay {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let file = self.config.file()?;
        let selection = Selection {
            files: self.records,
            identities: self.identity,
            components: self.component,
            reasons: self.reason,
        };
        if self.print {
            return print(Rejects::open(&Config::read(&file.path)?, selection)?);
        }
        let mut plan = file.plan(&Services::new()?, Keys::Stored)?;
        let tally = match &self.mended {
            Some(path) => {
                replay::of_mended(&mut plan, path, self.at.as_deref(), self.already_redacted)?
            }
            None => replay::of_rejects(&mut plan, selection, self.again)?,
        };
        let (summary, status) =
            crate::run::drive(plan, true, ProgressBar::hidden()).map_err(replay::explain)?;
        eprint!("{summary}{tally}");
        let has_problems = tally.has_problems() || summary.total(metrics::REJECTED_EVENTS) > 0;
        Ok(if has_problems { ExitCode::FAILURE } else { status })
    }
}

fn print(rejects: Rejects) -> anyhow::Result<ExitCode> {
    let (tally, mut out) = (rejects.tally(), BufWriter::new(io::stdout().lock()));
    if io::stdout().is_terminal() {
        rejects.print(&mut ControlsEscaped(out))?;
    } else {
        rejects.print(&mut out)?;
    }
    eprint!("{tally}");
    Ok(if tally.has_problems() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Rejected input is anyone's text, and must not command a terminal.
struct ControlsEscaped<W>(W);

impl<W: Write> Write for ControlsEscaped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() && character != '\n' {
                    write!(self.0, "{}", character.escape_default())?;
                } else {
                    write!(self.0, "{character}")?;
                }
            }
            write!(self.0, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[test]
fn a_terminal_is_shown_controls_and_bad_bytes_as_text() {
    let mut out = ControlsEscaped(Vec::new());
    out.write_all(b"\x1b[2J\xc2\x9b\xff\r \xc3\xa9\n").unwrap();
    assert_eq!(String::from_utf8(out.0).unwrap(), "\\u{1b}[2J\\u{9b}\\xff\\r é\n");
}
