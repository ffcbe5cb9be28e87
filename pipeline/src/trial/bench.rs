//! Times one module on one thread, with its input decoded beforehand.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::Trials;
use crate::SingleModule;

/// Of the input, no more than about this is used.
const MAX_BYTES: usize = 64 << 20;

pub struct Speed {
    title: String,
    start: Duration,
    events: usize,
    bytes: usize,
    kept: usize,
    rejected: usize,
    malformed: usize,
    /// Of each pass over the input, shortest first.
    passes: Vec<Duration>,
}

impl Trials {
    /// Passes over the input once to warm up, and then again and again for `duration`.
    pub fn bench(&self, module: &SingleModule, duration: Duration) -> anyhow::Result<Speed> {
        let starting = Instant::now();
        let mut trial = self.start(module)?;
        let start = starting.elapsed();
        let (mut input, mut batches, mut bytes) = (self.read(&trial)?, Vec::new(), 0);
        while bytes < MAX_BYTES
            && let Some(more) = input.next_batches()?
        {
            bytes += more.iter().map(|batch| batch.ndjson().len()).sum::<usize>();
            batches.extend(more);
        }
        let events = batches.iter().map(|batch| batch.len()).sum();
        ensure!(
            events > 0,
            "{} holds no event\n  fix: give JSON events, or add --text",
            self.input.display()
        );

        let (mut kept, mut rejected) = (0, 0);
        for batch in &batches {
            let outputs = trial.process(batch)?;
            (kept, rejected) = (kept + outputs.events.len(), rejected + outputs.rejects.len());
        }
        let (mut passes, began) = (Vec::new(), Instant::now());
        while passes.is_empty() || began.elapsed() < duration {
            // Or every event after the first pass would be a redelivery.
            trial.forget()?;
            let pass = Instant::now();
            batches.iter().try_for_each(|batch| trial.process(batch).map(drop))?;
            passes.push(pass.elapsed());
        }
        passes.sort();
        let (title, malformed) = (trial.title(), input.malformed);
        Ok(Speed { title, start, events, bytes, kept, rejected, malformed, passes })
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { title, start, events, bytes, kept, rejected, malformed, passes } = self;
        let each = |pass: usize| passes[pass].as_secs_f64() * 1e6 / *events as f64;
        let (median, filtered) = (each(passes.len() / 2), events - kept - rejected);
        let size = bytes / events;
        writeln!(f, "{title}")?;
        writeln!(f, "input     {events} events of {size} bytes on average, {malformed} malformed")?;
        writeln!(f, "verdicts  {kept} kept, {rejected} rejected, {filtered} filtered")?;
        writeln!(f, "start     {:.1} ms", start.as_secs_f64() * 1e3)?;
        writeln!(
            f,
            "time      {median:.2} µs an event (median of {} passes; {:.2} to {:.2})",
            passes.len(),
            each(0),
            each(passes.len() - 1)
        )?;
        writeln!(
            f,
            "rate      {:.0} events and {:.0} MB a second, on one thread",
            1e6 / median,
            size as f64 / median
        )
    }
}
