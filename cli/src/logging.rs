//! sealpipe's own log, on stderr. It never holds a credential or an event's text.

use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "SEALPIPE_LOG", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
    #[arg(
        long,
        global = true,
        env = "SEALPIPE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self) {
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let layer = match self.log_format {
            Format::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => layer.json().flatten_event(true).boxed(),
        };
        // Libraries log URLs and headers, so only sealpipe's own crates are heard.
        tracing_subscriber::registry()
            .with(layer)
            .with(Targets::new().with_target("sealpipe", self.log_level))
            .init();
        // A panic's message can quote the data that caused it.
        std::panic::set_hook(Box::new(|panic| match panic.location() {
            Some(location) => tracing::error!("a bug stopped a thread at {location}"),
            None => tracing::error!("a bug stopped a thread"),
        }));
    }
}
