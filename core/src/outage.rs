//! Paces the retries of something that keeps failing, and shows the failure in logs and metrics.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::metrics::{self, Metrics};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LOG_EVERY: Duration = Duration::from_secs(30);

/// The component counts as blocked from the first `failed` until `recovered` or the drop.
pub struct Outage {
    metrics: Metrics,
    longest_pause: Duration,
    failures: u32,
    logged: Option<Instant>,
}

impl Outage {
    pub fn new(metrics: &Metrics, longest_pause: Duration) -> Self {
        Self { metrics: metrics.clone(), longest_pause, failures: 0, logged: None }
    }

    /// Returns how long to wait: doubling, with jitter. The cause must hold no secret or event text.
    pub fn failed(&mut self, cause: impl Display) -> Duration {
        if self.failures == 0 {
            self.metrics.gauge(metrics::BLOCKED).add(1);
        }
        self.metrics.counter(metrics::RETRIES).add(1);
        if self.logged.is_none_or(|logged| logged.elapsed() >= LOG_EVERY) {
            self.logged = Some(Instant::now());
            tracing::warn!(component = self.metrics.component(), "{cause:#}; retrying");
        }
        let pause = (FIRST_PAUSE * (1 << self.failures.min(20))).min(self.longest_pause);
        self.failures = self.failures.saturating_add(1);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub fn recovered(&mut self) {
        if self.failures > 0 {
            tracing::info!(
                component = self.metrics.component(),
                failures = self.failures,
                "recovered"
            );
            self.end();
        }
    }

    fn end(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            self.metrics.gauge(metrics::BLOCKED).add(-1);
        }
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.end();
    }
}
