//! `sealpipe top`

mod screen;
mod table;

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::Args;

use self::table::Reading;
use crate::config_path::{Attach, ConfigPath};
use crate::terminal::{harmless, print};

/// Show a running pipeline's rates, rejects, findings, buffers and modules
///
/// On a terminal it stays until you press q. Otherwise it prints one plain table.
#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    config: ConfigPath,
    #[command(flatten)]
    attach: Attach,
    /// The time between readings, over which rates are measured
    #[arg(long, short, default_value = "1", value_name = "SECONDS", value_parser = seconds)]
    interval: Duration,
    /// Print this many plain tables, even on a terminal
    #[arg(long, short = 'n', value_name = "TABLES")]
    count: Option<NonZeroUsize>,
    /// Print the totals as a line of JSON in place of each table
    #[arg(long)]
    json: bool,
}

impl Top {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.attach.client(self.config)?;
        let mut reading = Reading::first(client.status()?);
        let has_screen = io::stdout().is_terminal() && io::stdin().is_terminal();
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if has_screen && !is_dumb && self.count.is_none() && !self.json {
            screen::show(client, reading, self.interval)?;
            return Ok(ExitCode::SUCCESS);
        }
        for number in 0..self.count.map_or(1, NonZeroUsize::get) {
            if number > 0 || !self.json {
                thread::sleep(self.interval);
                reading = reading.then(client.status()?);
            }
            let text = match self.json {
                true => harmless(&serde_json::to_string(&reading.status)?) + "\n",
                false => format!("{}{reading}", if number > 0 { "\n" } else { "" }),
            };
            if print(text)?.is_break() {
                break;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("use 0.1 to 3600")
}
