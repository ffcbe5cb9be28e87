//! A module as a [`Transform`] that fails closed, one event at a time.
//!
//! - An instance that faults is dropped, and nothing from that call counts.
//! - The batch is then offered event by event. Only an event that fails alone is rejected, and
//!   unless it timed out it must fail on a fresh instance, so a leak blames no event.
//! - A long run of such events stalls the transform, and the batch that completes the run is untouched.
//! - A fault on state that was guessed blames nobody: [`Session::conclude`] has the work done again.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use sealpipe_core::metrics::{self, Counter, Metrics};
use sealpipe_core::{Events, Limits, OptionError, Outputs, Reject, Stalled, Transform};
use sealpipe_policy::VerifiedModule;
use sealpipe_state::{Commit, Savepoint, State};

use crate::fault::Fault;
use crate::instance::{Blueprint, Input, Instance};
use crate::outcome::Answer;
use crate::{Grants, Runtime};

/// A timeout takes seconds, so fewer of them make a run.
const TIMEOUT_WEIGHT: u32 = 8;
const MAX_COUNT_SERIES: usize = 4096;

/// What a call has besides its input. A stateless module's is the default.
#[derive(Default)]
pub struct Session {
    pub state: Option<State>,
    pub reply_awaited: bool,
    /// Kept until the commit, since work that ends in a conflict is done again.
    counts: Vec<(Counter, usize)>,
}

impl Session {
    pub fn new(state: State) -> Self {
        Self { state: Some(state), ..Self::default() }
    }

    /// Commits an attempt at some work. `None` if it read what a shared state does not hold, and
    /// must be made again.
    pub fn conclude<T>(&mut self, attempt: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        let counts = std::mem::take(&mut self.counts);
        let Some(state) = &mut self.state else { return attempt.map(Some) };
        match attempt {
            Ok(_) if state.commit().context("cannot write the state")? == Commit::Conflict => {
                Ok(None)
            }
            Ok(done) => {
                counts.into_iter().for_each(|(counter, amount)| counter.add(amount));
                Ok(Some(done))
            }
            Err(cause) if cause.is::<Stalled>() && state.is_guessing() => {
                state.stop_guessing().map(|()| None)
            }
            Err(cause) => Err(cause),
        }
    }

    fn count(&mut self, counter: Counter, amount: usize) {
        match self.state {
            Some(_) => self.counts.push((counter, amount)),
            None => counter.add(amount),
        }
    }

    pub(crate) fn savepoint(&self) -> Option<Savepoint> {
        self.state.as_ref().map(State::savepoint)
    }

    pub(crate) fn roll_back(&mut self, savepoint: Option<Savepoint>) {
        self.state
            .iter_mut()
            .zip(savepoint)
            .for_each(|(state, savepoint)| state.roll_back(savepoint));
    }
}

pub struct WasmTransform {
    blueprint: Blueprint,
    /// As many as were ever busy at once, which the pipeline keeps to one a core.
    idle: Mutex<Vec<Instance>>,
    outputs: Vec<String>,
    failures_in_a_row: AtomicU32,
    metrics: Metrics,
    count_series: Mutex<HashSet<(String, String)>>,
}

impl WasmTransform {
    /// Compiles the module and starts one instance, which checks its options.
    pub fn new(
        runtime: &Runtime,
        module: &VerifiedModule,
        grants: Grants,
        limits: Limits,
        metrics: Metrics,
    ) -> Result<Self, OptionError> {
        let blueprint = Blueprint::new(runtime, module, grants, limits)?;
        let first = blueprint.instantiate()?;
        Ok(Self {
            blueprint,
            outputs: first.outputs.clone(),
            idle: Mutex::new(vec![first]),
            failures_in_a_row: AtomicU32::new(0),
            metrics,
            count_series: Mutex::default(),
        })
    }

    /// Starts instances ahead of need, so that no batch waits for one after a swap.
    pub fn warm_up(&self, instances: usize) -> Result<(), OptionError> {
        let missing = instances.saturating_sub(lock(&self.idle).len());
        for _ in 0..missing {
            let instance = self.blueprint.instantiate()?;
            lock(&self.idle).push(instance);
        }
        Ok(())
    }

    /// Its named outputs, other than `dropped`.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }

    /// A stall leaves the session's state as it was.
    pub fn process(&self, events: &Arc<Events>, session: &mut Session) -> Result<Outputs, Stalled> {
        let savepoint = session.savepoint();
        let answer = match self.call(self.any_instance()?, Input::Events(events), session)? {
            Ok(answer) => {
                self.failures_in_a_row.store(0, Ordering::Relaxed);
                answer
            }
            Err(_) => self.narrow(events, session).inspect_err(|_| session.roll_back(savepoint))?,
        };
        Ok(self.count(answer, session))
    }

    /// Also returns the timers that the module fails on. They have not fired, and need setting again.
    pub fn fire<'a>(
        &self,
        timers: &[&'a [u8]],
        session: &mut Session,
    ) -> Result<(Outputs, Vec<&'a [u8]>), Stalled> {
        if let Ok(answer) = self.call(self.any_instance()?, Input::Timers(timers), session)? {
            return Ok((self.count(answer, session), Vec::new()));
        }
        let (mut all, mut failed) = (Answer::default(), Vec::new());
        for timer in timers {
            match self.call_alone(Input::Timers(&[timer]), session)? {
                Ok(answer) => all.append(answer),
                Err(_) => failed.push(*timer),
            }
        }
        Ok((self.count(all, session), failed))
    }

    /// The files that it was given.
    pub fn files(&self) -> &[crate::GrantedFile] {
        &self.blueprint.grants.files
    }

    fn fresh_instance(&self) -> Result<Instance, Stalled> {
        self.blueprint.instantiate().map_err(|error| Stalled(error.problem))
    }

    fn any_instance(&self) -> Result<Instance, Stalled> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(|| self.fresh_instance(), Ok)
    }

    /// The inner error is the module's, and the outer one the host's.
    fn call(
        &self,
        mut instance: Instance,
        input: Input<'_>,
        session: &mut Session,
    ) -> Result<Result<Answer, Fault>, Stalled> {
        let answer = instance.call(input, session);
        match &answer {
            Ok(_) => lock(&self.idle).push(instance),
            Err(fault @ Fault::Store(_)) => return Err(Stalled(fault.to_string())),
            Err(fault) if session.state.as_mut().is_some_and(State::is_guessing) => {
                return Err(Stalled(fault.to_string()));
            }
            Err(fault) => {
                self.metrics.counter_by(metrics::MODULE_FAULTS, "reason", fault.code()).add(1)
            }
        }
        Ok(answer)
    }

    fn call_alone(
        &self,
        input: Input<'_>,
        session: &mut Session,
    ) -> Result<Result<Answer, Fault>, Stalled> {
        let instance = self.any_instance()?;
        let was_fresh = instance.is_fresh;
        match self.call(instance, input, session)? {
            Err(fault) if !was_fresh && fault != Fault::Timeout => {
                self.call(self.fresh_instance()?, input, session)
            }
            result => Ok(result),
        }
    }

    fn narrow(&self, events: &Events, session: &mut Session) -> Result<Answer, Stalled> {
        let mut all = Answer::default();
        all.outputs.events = Arc::new(Events::new(events.origin().clone()));
        let mut failures = self.failures_in_a_row.load(Ordering::Relaxed);
        for index in 0..events.len() {
            match self
                .call_alone(Input::Events(&Arc::new(events.slice(index..index + 1))), session)?
            {
                Ok(answer) => {
                    failures = 0;
                    all.append(answer);
                }
                Err(fault) => {
                    failures = failures.saturating_add(if fault == Fault::Timeout {
                        TIMEOUT_WEIGHT
                    } else {
                        1
                    });
                    if failures > self.blueprint.limits.module_failures_in_a_row {
                        return Err(Stalled(format!(
                            "input is paused, since event after event fails: {fault}. \
                             Replace the module, or raise `limits.module_failures_in_a_row` to reject these events"
                        )));
                    }
                    all.outputs.rejects.push(Reject::event(
                        events,
                        index,
                        fault.code(),
                        fault.to_string(),
                    ));
                }
            }
        }
        self.failures_in_a_row.store(failures, Ordering::Relaxed);
        Ok(all)
    }

    fn count(&self, answer: Answer, session: &mut Session) -> Outputs {
        if answer.filtered > 0 {
            session.count(self.metrics.counter(metrics::FILTERED_EVENTS), answer.filtered);
        }
        for count in answer.counts {
            let (mut known, series) = (lock(&self.count_series), (count.name, count.rule));
            if known.len() < MAX_COUNT_SERIES || known.contains(&series) {
                let name = format!("{}{}_total", metrics::MODULE_COUNT_PREFIX, series.0);
                session.count(
                    self.metrics.counter_by(&name, "rule", &series.1),
                    count.amount as usize,
                );
                known.insert(series);
            }
        }
        answer.outputs
    }
}

impl Transform for WasmTransform {
    fn apply(&self, events: &Arc<Events>) -> Result<Outputs, Stalled> {
        self.process(events, &mut Session::default())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
