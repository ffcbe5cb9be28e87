//! `sealpipe tap`

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use sealpipe_pipeline::control::Tapped;

use crate::config_path::{Attach, ConfigPath};
use crate::terminal::{harmless, print};

/// Print a running pipeline's redacted events as they pass
///
/// Only events that have passed a redacting module can be tapped, and rejects, alerts and findings.
/// The pipeline never waits for a tap. Stderr says how many events were left out.
#[derive(Args)]
#[command(override_usage = "sealpipe tap [OPTIONS] [CONFIG] [OUTPUT]...")]
pub struct Tap {
    /// Outputs as `inputs` names them, such as redact or '*.dropped' [default: those that sinks read].
    /// The config may come first [default: sealpipe.toml]
    #[arg(value_name = "OUTPUT")]
    outputs: Vec<String>,
    #[command(flatten)]
    attach: Attach,
    /// The most events a second from each output. With 0, as many as can be printed
    #[arg(long, default_value_t = 100, value_name = "EVENTS")]
    rate: usize,
    /// Exit after this many events
    #[arg(long, short = 'n', value_name = "EVENTS")]
    count: Option<NonZeroUsize>,
    /// Print {"output": NAME, "event": EVENT} in place of each event
    #[arg(long)]
    with_output: bool,
}

impl Tap {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        let named = self.outputs.first().is_some_and(|first| is_config(first));
        let named = named.then(|| self.outputs.remove(0).into());
        let config = named.or_else(|| std::env::var_os("SEALPIPE_CONFIG").map(Into::into));
        let client = self.attach.client(ConfigPath { config })?;
        let mut left = self.count.map_or(usize::MAX, NonZeroUsize::get);
        let show = |tapped: Tapped<'_>| {
            let note = match tapped {
                Tapped::Event { output, event } => {
                    let line = match self.with_output {
                        true => format!(
                            "{{\"output\":{},\"event\":{event}}}",
                            serde_json::json!(output)
                        ),
                        false => event.get().into(),
                    };
                    left -= 1;
                    let flow = print(harmless(&line) + "\n")?;
                    return Ok(if left == 0 { ControlFlow::Break(()) } else { flow });
                }
                Tapped::Outputs(ids) if ids.is_empty() => "no such output is redacted now".into(),
                Tapped::Outputs(ids) => format!("tapping {}", ids.join(", ")),
                Tapped::Skipped { output, count } => {
                    format!("sampled: left out {count} events of {output}")
                }
            };
            eprintln!("{}", harmless(&note));
            Ok(ControlFlow::Continue(()))
        };
        if client.tap(self.outputs, Some(self.rate).filter(|rate| *rate > 0), show)?.is_continue() {
            eprintln!("the pipeline has stopped; its last events may have been left out");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// No component's name has a slash, and a named output is rarely called `toml`.
fn is_config(argument: &str) -> bool {
    argument.contains('/')
        || [".toml", ".yaml", ".yml"].iter().any(|extension| argument.ends_with(extension))
        || (argument.ends_with(".json") && Path::new(argument).is_file())
}
