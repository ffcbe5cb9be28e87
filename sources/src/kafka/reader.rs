//! Is the group's member: polls, answers rebalances and commits.
//!
//! - Before it gives partitions up, it waits a while for what is in flight, and commits.
//! - It chooses where each partition starts. If the brokers lack an offset, it joins anew, so that
//!   gaps are found in one place.
//! - While the pipeline is stalled it pauses fetching and goes on polling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use sealpipe_core::metrics::{self, Counter};
use sealpipe_core::{Context, Progress};
use sealpipe_kafka::Problem;

use super::assignment::Assignment;
use super::group::{Change, Group, Member};
use super::offsets::{self, Offsets, PartitionId};
use super::trouble::Trouble;
use super::{KafkaSource, Start};

const POLL: Duration = Duration::from_millis(100);
/// Pausing throws away what has been fetched, so a short wait for room goes without.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// Time for the brokers to refuse an offset that lies past a partition's end.
const FIRST_FETCH: Duration = Duration::from_secs(1);
/// An error that librdkafka has not repeated for this long is over.
const QUIET: Duration = Duration::from_secs(30);

pub struct Reader {
    source: Arc<KafkaSource>,
    name: String,
    once: bool,
    progress: Progress,
    assignment: Assignment,
    reading: Trouble,
    committing: Trouble,
    commit_errors: Counter,
    /// Some brokers understate where a partition ends, so that counts only after a refused fetch.
    was_out_of_range: bool,
    assigned_at: Option<Instant>,
    failed_at: Option<Instant>,
    damage_reported_at: Option<Instant>,
    full_since: Option<Instant>,
    is_paused: bool,
}

/// Why a membership ends early.
enum Break {
    Rejoin(anyhow::Error),
    GiveUp(anyhow::Error),
}

impl From<KafkaError> for Break {
    fn from(error: KafkaError) -> Self {
        Self::Rejoin(anyhow!(Problem::from(error)).context("the consumer failed"))
    }
}

impl Reader {
    pub fn new(source: Arc<KafkaSource>, assignment: Assignment, context: &Context) -> Self {
        Self {
            source,
            name: context.name.clone(),
            once: context.once,
            progress: context.outlet.progress(),
            assignment,
            reading: Trouble::new(context),
            committing: Trouble::new(context),
            commit_errors: context.metrics.counter(metrics::CHECKPOINT_ERRORS),
            was_out_of_range: false,
            assigned_at: None,
            failed_at: None,
            damage_reported_at: None,
            full_since: None,
            is_paused: false,
        }
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        while !self.assignment.is_stopped() {
            let client = self.source.settings.client.create_with_context(Group::default());
            let member: Member = client.map_err(Problem::from)?;
            let ended = self.take_part(&member);
            if ended.is_ok() {
                self.settle(Duration::MAX);
            }
            let released = self.release(&member, &self.assignment.ids());
            member.context().leave(&member);
            drop(member);
            (self.assigned_at, self.is_paused) = (None, false);
            match ended.and(released) {
                Ok(()) => break,
                Err(Break::GiveUp(cause)) => return Err(cause),
                Err(Break::Rejoin(cause)) => {
                    let pause = self.reading.failed(cause)?;
                    self.assignment.collect(pause);
                }
            }
        }
        Ok(())
    }

    fn take_part(&mut self, member: &Member) -> Result<(), Break> {
        member.subscribe(&self.source.topics.subscription())?;
        let mut committed_at = Instant::now();
        while !self.assignment.is_stopped() && !self.is_finished() {
            let change = member.context().unanswered().clone();
            if let Some(change) = change {
                self.rebalance(member, change)?;
            }
            self.read(member)?;
            self.assignment.collect(if self.assignment.has_room() { Duration::ZERO } else { POLL });
            if committed_at.elapsed() >= self.source.commit_interval {
                self.assignment.advance_to(&offsets::read(&member.position()?).unwrap_or_default());
                self.commit(member)?;
                committed_at = Instant::now();
            }
            if self.failed_at.take_if(|at| at.elapsed() >= QUIET).is_some() {
                self.reading.recovered();
            }
        }
        Ok(())
    }

    fn is_finished(&self) -> bool {
        self.source.finish_line.get().is_some_and(|ends| self.assignment.has_read(ends))
            && self.assigned_at.is_some_and(|at| at.elapsed() >= FIRST_FETCH)
    }

    /// Sends a batch, or what has been fetched if that is less.
    fn read(&mut self, member: &Member) -> Result<(), Break> {
        let mut patience = Duration::ZERO;
        if self.assignment.has_room() {
            (self.full_since, patience) = (None, POLL);
            self.set_paused(member, false)?;
        } else if self.full_since.get_or_insert_with(Instant::now).elapsed() >= PAUSE_AFTER {
            self.set_paused(member, true)?;
        } else {
            return Ok(());
        }
        let on_failure = if self.once { Break::GiveUp } else { Break::Rejoin };
        while !self.assignment.has_a_batch()
            && let Some(polled) = member.poll(std::mem::take(&mut patience))
        {
            match polled {
                Ok(message) => self.assignment.take(&message).map_err(on_failure)?,
                Err(error) => self.hear(member, error)?,
            }
        }
        self.assignment.flush();
        Ok(())
    }

    fn set_paused(&mut self, member: &Member, is_paused: bool) -> Result<(), Break> {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            let all = member.assignment()?;
            if is_paused { member.pause(&all) } else { member.resume(&all) }?;
        }
        Ok(())
    }

    fn hear(&mut self, member: &Member, error: KafkaError) -> Result<(), Break> {
        if let Some((code, _)) = member.client().fatal_error() {
            return Err(Break::Rejoin(anyhow!(Problem(code)).context("the consumer cannot go on")));
        }
        match Problem::from(error) {
            Problem(Code::AutoOffsetReset) => {
                self.was_out_of_range = true;
                if member.context().saw_truncation() {
                    self.assignment.report_gap(
                        "a partition's new leader lacks messages that had been read, \
                         so others with the same offsets may be missed",
                    );
                }
                return Err(Break::Rejoin(anyhow!(
                    "the brokers do not have an offset that is due"
                )));
            }
            // It comes again with each fetch, for as long as no good batch follows.
            Problem(Code::BadMessage | Code::NotImplemented) => {
                if self.damage_reported_at.is_none_or(|at| at.elapsed() >= QUIET) {
                    if self.once && self.damage_reported_at.is_some() {
                        return Err(Break::GiveUp(anyhow!(
                            "the brokers keep sending damaged messages"
                        )));
                    }
                    self.damage_reported_at = Some(Instant::now());
                    self.assignment.report_gap(
                        "messages are damaged, or in an unknown format, and may be passed over",
                    );
                }
            }
            // The watch reports these.
            problem if problem.is_unreachable() || problem.is_handshake() => {}
            problem if problem.is_unknown_topic() => {}
            problem => {
                // A refusal is not repeated, and lasts until partitions are assigned again.
                self.failed_at = (!problem.is_unauthorized()).then(Instant::now);
                let cause = anyhow!(problem).context("cannot read");
                self.reading.failed(cause).map_err(Break::GiveUp)?;
            }
        }
        Ok(())
    }

    fn rebalance(&mut self, member: &Member, change: Change) -> Result<(), Break> {
        // A partition would still be paused if it came back.
        self.set_paused(member, false)?;
        let Change { is_gain, partitions } = change;
        let mut starts = Offsets::new();
        if is_gain {
            match self.take_on(member, &partitions) {
                Ok(found) => starts = found,
                Err(problem) => {
                    let cause = anyhow!(problem).context("cannot find where to start");
                    let pause = self.reading.failed(cause).map_err(Break::GiveUp)?;
                    self.assignment.collect(pause);
                    return Ok(());
                }
            }
            if self.source.allow_split_state {
                self.progress.set_split(false);
            } else if let Ok(all) = self.source.topics.partitions(member) {
                self.progress.set_split(all.len() > self.assignment.ids().len());
            }
            self.reading.recovered();
            self.assigned_at = Some(Instant::now());
        } else {
            self.release(member, &partitions)?;
        }
        member.context().answer(member, &starts)?;
        let (component, partitions) = (&self.name, self.assignment.ids().len());
        if is_gain {
            tracing::info!(component, partitions, "the group has assigned its partitions");
        }
        // With `latest`, a start that was not committed would be chosen again, and later.
        self.commit(member)
    }

    /// Returns where each partition starts. On an error none has been taken on.
    fn take_on(&mut self, member: &Member, partitions: &[PartitionId]) -> Result<Offsets, Problem> {
        let committed = offsets::committed(member, partitions)?;
        let edges = offsets::at(member, partitions, Offset::Beginning)
            .and_then(|firsts| Ok((firsts, offsets::at(member, partitions, Offset::End)?)));
        let (firsts, ends) = match edges {
            // One partition without a leader does not hold up the others. A fetch finds any gap.
            Err(_) if committed.len() == partitions.len() && !self.was_out_of_range => {
                (committed.clone(), committed.clone())
            }
            edges => edges?,
        };
        let mut starts = Offsets::new();
        for id in partitions {
            let (committed, first, end) = (committed.get(id).copied(), firsts[id], ends[id]);
            let (start, gap) = match committed {
                None if self.source.start == Start::Latest => (end, None),
                None => (first, None),
                Some(due) if due < first => {
                    let last = first - 1;
                    let gap = format!(
                        "offsets {due} to {last} were removed before the group had committed them; \
                         raise the topic's retention, or read faster"
                    );
                    (first, Some(gap))
                }
                Some(due) if due > end && self.was_out_of_range => {
                    let gap = format!(
                        "the group had got to offset {due}, but the partition ends at {end}, so it \
                         was cut short or made anew; it is read again from its start"
                    );
                    (first, Some(gap))
                }
                Some(due) => (due, None),
            };
            if committed.is_none() && start > 0 {
                let (component, (topic, partition)) = (&self.name, id);
                let what = "the group has no offset here, so nothing before `start` is read";
                tracing::warn!(component, topic, partition, start, "{what}");
            }
            self.assignment.add(id, committed, start, gap);
            starts.insert(id.clone(), start);
        }
        Ok(starts)
    }

    /// What is still in flight afterwards is delivered all the same, and read again by the next owner.
    fn release(&mut self, member: &Member, partitions: &[PartitionId]) -> Result<(), Break> {
        let mut committed = Ok(());
        if !member.assignment_lost() {
            self.settle(self.source.drain_timeout);
            committed = self.commit(member);
        }
        partitions.iter().for_each(|id| self.assignment.remove(id));
        committed
    }

    fn settle(&mut self, patience: Duration) {
        self.assignment.flush();
        let began = Instant::now();
        while !self.assignment.is_delivered()
            && !self.assignment.is_stopped()
            && began.elapsed() < patience
        {
            self.assignment.collect(POLL);
        }
    }

    fn commit(&mut self, member: &Member) -> Result<(), Break> {
        let due = self.assignment.uncommitted();
        let list = offsets::list(due.iter().map(|(id, next)| (id, Offset::Offset(*next))));
        let result = if due.is_empty() { Ok(()) } else { member.commit(&list, CommitMode::Sync) };
        match result.map_err(Problem::from) {
            Ok(()) => {
                self.assignment.mark_committed();
                self.committing.recovered();
            }
            // The group is changing. Whoever has the partitions next repeats these events.
            Err(Problem(
                Code::RebalanceInProgress
                | Code::IllegalGeneration
                | Code::UnknownMemberId
                | Code::StaleMemberEpoch
                | Code::AssignmentLost,
            )) => {}
            Err(problem) => {
                self.commit_errors.add(1);
                let cause = anyhow!(problem).context("cannot commit offsets");
                self.committing.failed(cause).map_err(Break::GiveUp)?;
            }
        }
        Ok(())
    }
}
