//! An outage that a run with `--once` does not wait out for ever.

use std::time::{Duration, Instant};

use sealpipe_core::{Context, Outage};
use sealpipe_kafka::Problem;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const ONCE_PATIENCE: Duration = Duration::from_secs(30);

pub struct Trouble {
    outage: Outage,
    once: bool,
    since: Option<Instant>,
}

impl Trouble {
    pub fn new(context: &Context) -> Self {
        Self {
            outage: Outage::new(&context.metrics, LONGEST_PAUSE),
            once: context.once,
            since: None,
        }
    }

    /// How long to wait before the next try, or the cause if there is to be none.
    pub fn failed(&mut self, cause: anyhow::Error) -> anyhow::Result<Duration> {
        let needs_a_person = cause.downcast_ref::<Problem>().is_some_and(|problem| {
            problem.is_unauthorized() || problem.is_unknown_topic() || problem.is_tls()
        });
        let has_lasted = self.since.get_or_insert_with(Instant::now).elapsed() >= ONCE_PATIENCE;
        if self.once && (needs_a_person || has_lasted) {
            return Err(cause);
        }
        Ok(self.outage.failed(cause))
    }

    pub fn recovered(&mut self) {
        self.since = None;
        self.outage.recovered();
    }
}
