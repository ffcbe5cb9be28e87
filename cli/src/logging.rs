//! sealpipe's own log, on stderr. It never holds a credential or an event's text.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

const WINDOW: Duration = Duration::from_secs(30);
const LINES_PER_WINDOW: u64 = 10;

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
            .with(RateLimit::default())
            .with(Targets::new().with_target("sealpipe", self.log_level))
            .init();
        // A panic's message can quote the data that caused it.
        std::panic::set_hook(Box::new(|panic| match panic.location() {
            Some(location) => tracing::error!("a bug stopped a thread at {location}"),
            None => tracing::error!("a bug stopped a thread"),
        }));
    }
}

/// Lets each message through a few times a window for each component, and counts the rest.
#[derive(Default)]
struct RateLimit(Mutex<HashMap<(Identifier, String), Window>>);

struct Window {
    start: Instant,
    lines: u64,
}

impl Window {
    /// If this line is let through, how many were left out since the last one that was.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        let mut left_out = 0;
        if now - self.start >= WINDOW {
            left_out = self.lines.saturating_sub(LINES_PER_WINDOW);
            *self = Self { start: now, lines: 0 };
        }
        self.lines += 1;
        (self.lines <= LINES_PER_WINDOW).then_some(left_out)
    }
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if event.metadata().target() == sealpipe_pipeline::RELOAD_LOG {
            return true;
        }
        let mut component = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "component" {
                component = format!("{value:?}").trim_matches('"').into();
            }
        });
        let (key, now) = ((event.metadata().callsite(), component.clone()), Instant::now());
        let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let admitted = windows.entry(key).or_insert(Window { start: now, lines: 0 }).admit(now);
        drop(windows);
        if let Some(suppressed @ 1..) = admitted {
            tracing::warn!(component, suppressed, "lines like the next one were left out");
        }
        admitted.is_some()
    }
}

#[test]
fn a_window_admits_a_burst_and_the_next_one_counts_the_rest() {
    let start = Instant::now();
    let mut window = Window { start, lines: 0 };
    assert_eq!((0..25).filter_map(|_| window.admit(start)).count(), 10);
    assert_eq!([window.admit(start + WINDOW), window.admit(start + WINDOW)], [Some(15), Some(0)]);
}
