//! Turns the messages of both sides into lifecycles. It does no I/O but recording.

use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use sealpipe_evidence::Digest;
use sealpipe_json::{Document, Value};
use sealpipe_producer::mcp::{Caller, Fields, Operation, Outcome, Phase, Request, Transport};

use crate::Options;
use crate::capture::Capture;
use crate::message::{Answer, Call, MAX_BATCH, Message, Task, messages, parse};
use crate::open::{Ending, Intent, Open, Pending, Scope, Side, note, note_subscription};
use crate::recorder::{Opening, Recorder};
use crate::refusal::{Cause, Refused, reply};

const MAX_TASK_ID_BYTES: usize = 1024;
/// A server may finish a request that was cancelled, and then that is its outcome.
const AFTER_CANCEL: Duration = Duration::from_secs(5);
const AWAIT_RESUMPTION: Duration = Duration::from_secs(300);
/// For a client's answer to a server, whose session can be abandoned without a word.
const AWAIT_CLIENT: Duration = Duration::from_secs(1800);
/// The method of an operation that is not a JSON-RPC request.
const INVALID: &str = "sealpipe/invalid";

/// Where messages pass: a process's stdio, or one HTTP request and its response.
#[derive(Clone, Copy)]
pub struct Channel {
    pub number: u64,
    pub scope: Scope,
    pub caller: Caller,
}

impl Channel {
    pub fn has_session(&self) -> bool {
        matches!(self.scope, Scope::Session(_))
    }
}

pub struct Tracker {
    pub recorder: Recorder,
    transport: Transport,
    open: Mutex<Open>,
    /// Held for reading while anything is recorded, so that closing cuts no operation in half.
    is_closed: RwLock<bool>,
}

impl Tracker {
    pub fn new(options: Options, transport: Transport) -> anyhow::Result<Self> {
        let (recorder, (open, is_closed)) =
            (Recorder::new(options, transport)?, Default::default());
        Ok(Self { recorder, transport, open, is_closed })
    }

    /// Records a client's message. Unless it is refused, it is then to be forwarded.
    pub fn client_sent(&self, channel: &Channel, capture: &Capture) -> Result<(), Refused> {
        let text = capture.as_ref().trim_ascii();
        if text.is_empty() && capture.is_whole() {
            return Ok(());
        }
        // Some servers end a line at a lone CR, and would find other messages than the proxy does.
        let document = parse(text)
            .filter(|document| !(self.transport == Transport::Stdio && document.facts.line_breaks));
        let root = document.as_ref().map(Document::root);
        let verdict = self.unless_closed(|| match root {
            _ if capture.is_over_the_limit() => self.turn_away(channel, root, Cause::TooLarge),
            _ if !capture.is_whole() => self.turn_away(channel, root, Cause::Busy),
            Some(root) if root.elements().nth(MAX_BATCH).is_some() => {
                self.turn_away(channel, None, Cause::TooLarge)
            }
            Some(root) => self.admit(channel, root),
            None => self.unreadable(channel, text),
        });
        verdict
            .unwrap_or(Err(Cause::Stopping))
            .map_err(|cause| Refused { cause, reply: reply(root, cause.class()) })
    }

    pub fn server_sent(&self, channel: &Channel, capture: &Capture) {
        let document = parse(capture.as_ref());
        let is_whole = capture.is_whole() && document.is_some();
        let outline = if document.is_none() { capture.outline() } else { Vec::new() };
        let Some(document) = document.or_else(|| parse(&outline)) else { return };
        self.unless_closed(|| {
            for message in messages(document.root()) {
                let Message::Request { id, call } = Message::read(message) else {
                    self.follow(channel, Side::Server, Message::read(message));
                    continue;
                };
                let mut opening = self.recorder.describe(&call, id.and_then(|id| self.digest(id)));
                opening.arguments.take_if(|_| !is_whole);
                let operation = self.recorder.witness(channel.caller, &opening);
                self.await_answer(channel, Side::Server, &call, opening.id, operation);
            }
        });
    }

    /// A channel has ended. If the client can resume it, its requests are given time for that.
    pub fn end_channel(&self, channel: &Channel, ending: &Ending, is_resumable: bool) {
        if !channel.has_session() {
            return self.end_scope(channel.scope, ending);
        }
        self.fail_where(Some(channel.scope), ending, |_, pending| {
            let is_own = pending.channel == Some(channel.number);
            if is_own && is_resumable && !pending.is_cancelled {
                pending.channel = None;
                pending.deadline = Some((Instant::now() + AWAIT_RESUMPTION, ending.clone()));
                return false;
            }
            is_own
        });
    }

    /// The session's requests that have lost their channel may be answered on this one.
    pub fn resume(&self, channel: &Channel) {
        self.open().take(Some(channel.scope), |asker, pending| {
            if asker == Side::Client && pending.channel.is_none() && !pending.is_cancelled {
                (pending.channel, pending.deadline) = (Some(channel.number), None);
            }
            false
        });
    }

    pub fn end_scope(&self, scope: Scope, ending: &Ending) {
        self.fail_where(Some(scope), ending, |_, _| true);
        self.unless_closed(|| self.end_subscriptions(Some(scope)));
    }

    fn end_subscriptions(&self, scope: Option<Scope>) {
        let subscriptions = self.open().take_subscriptions(scope);
        for subscription in subscriptions {
            let opening = Opening { method: "sealpipe/subscription_ended", ..Opening::default() };
            let operation = self.recorder.witness(subscription.caller, &opening);
            note_subscription(&operation, &subscription.id, Outcome::Cancelled);
            operation.finish(Outcome::Completed, Fields::default());
        }
    }

    pub fn sweep(&self, now: Instant) {
        self.unless_closed(|| {
            let is_due =
                |pending: &Pending| pending.deadline.as_ref().is_some_and(|(due, _)| *due <= now);
            let overdue = self.open().take(None, |_, pending| is_due(pending));
            overdue.into_iter().for_each(|pending| give_up(pending, &Ending::NO_RESPONSE));
        });
    }

    /// Ends all that is open, and records nothing afterwards.
    pub fn close(&self, ending: Ending) -> anyhow::Result<()> {
        *self.is_closed.write().unwrap_or_else(PoisonError::into_inner) = true;
        self.open()
            .take(None, |_, _| true)
            .into_iter()
            .for_each(|pending| give_up(pending, &ending));
        self.end_subscriptions(None);
        self.recorder.close()
    }

    /// A batch goes on whole or not at all.
    fn admit(&self, channel: &Channel, root: Value<'_>) -> Result<(), Cause> {
        let (mut begun, mut others, mut is_blocked) = (Vec::new(), Vec::new(), false);
        for message in messages(root) {
            let (id, call) = match Message::read(message) {
                Message::Request { id, call } => (id.and_then(|id| self.digest(id)), Some(call)),
                Message::Invalid => (None, None),
                other => {
                    others.push(other);
                    continue;
                }
            };
            let opening = match &call {
                Some(call) => self.recorder.describe(call, id),
                None => self.invalid(message.raw()),
            };
            match self.recorder.begin(channel.caller, &opening) {
                Ok(operation) => begun.push((operation, id, call)),
                Err(_) => is_blocked = true,
            }
        }
        for (operation, id, call) in begun {
            match call {
                _ if is_blocked => operation.fail(Outcome::Denied, Cause::AuditUnavailable.class()),
                Some(call) => self.await_answer(channel, Side::Client, &call, id, operation),
                None => operation.fail(Outcome::Unknown, "invalid_request"),
            }
        }
        if is_blocked {
            return Err(Cause::AuditUnavailable);
        }
        for message in others {
            self.follow(channel, Side::Client, message);
        }
        Ok(())
    }

    /// A lenient server may still act on it, which a policy that audits first cannot allow.
    fn unreadable(&self, channel: &Channel, text: &[u8]) -> Result<(), Cause> {
        let is_refused = self.recorder.audits_first();
        let operation = self.recorder.witness(channel.caller, &self.invalid(text));
        operation.fail(
            if is_refused { Outcome::Denied } else { Outcome::Unknown },
            Cause::Unreadable.class(),
        );
        if is_refused { Err(Cause::Unreadable) } else { Ok(()) }
    }

    fn invalid(&self, text: &[u8]) -> Opening<'static> {
        let arguments = Some(self.recorder.telemetry.key().of_bytes("unreadable", text));
        Opening { method: INVALID, arguments, ..Opening::default() }
    }

    fn turn_away(
        &self,
        channel: &Channel,
        outline: Option<Value<'_>>,
        cause: Cause,
    ) -> Result<(), Cause> {
        let message = outline.map(Message::read);
        let opening = match &message {
            Some(Message::Request { id, call }) => Opening {
                method: &call.method,
                id: id.and_then(|id| self.digest(id)),
                ..Opening::default()
            },
            _ => Opening { method: INVALID, ..Opening::default() },
        };
        self.recorder.witness(channel.caller, &opening).fail(Outcome::Denied, cause.class());
        Err(cause)
    }

    fn await_answer(
        &self,
        channel: &Channel,
        asker: Side,
        call: &Call<'_>,
        id: Option<Digest>,
        operation: Operation,
    ) {
        let Some(id) = id else { return operation.fail(Outcome::Unknown, "no_id") };
        let intent = match (&*call.method, call.uri().and_then(|uri| self.digest(uri))) {
            ("subscriptions/listen", _) => Intent::Listen { is_granted: false },
            ("resources/subscribe", Some(uri)) => Intent::Subscribe(uri),
            ("resources/unsubscribe", Some(uri)) => Intent::Unsubscribe(uri),
            ("tasks/result", _) => (call.task_id().filter(|id| id.len() <= MAX_TASK_ID_BYTES))
                .map_or(Intent::Other, |id| Intent::TaskResult(id.into())),
            (method, _) if method.starts_with("tasks/") => Intent::OtherTaskRequest,
            _ => Intent::Other,
        };
        let may_be_abandoned = asker == Side::Server && self.transport != Transport::Stdio;
        let pending = Pending {
            operation,
            caller: channel.caller,
            intent,
            channel: (asker == Side::Client).then_some(channel.number),
            is_cancelled: false,
            deadline: may_be_abandoned
                .then(|| (Instant::now() + AWAIT_CLIENT, Ending::NO_RESPONSE)),
        };
        self.open().insert(channel.scope, asker, id, pending);
    }

    /// Any message but a request. `None` if it is about nothing that is open.
    fn follow(&self, channel: &Channel, sender: Side, message: Message<'_>) -> Option<()> {
        let other = if sender == Side::Client { Side::Server } else { Side::Client };
        let is_listen = |pending: &&mut Pending| matches!(pending.intent, Intent::Listen { .. });
        match message {
            Message::Response { id, answer } => {
                let id = self.digest(id?)?;
                let pending = self.open().answered(channel.scope, other, id, channel.number)?;
                self.conclude(channel.scope, pending, answer);
            }
            Message::Cancelled { id } => {
                let (id, mut open) = (self.digest(id)?, self.open());
                // A server ends a client's `subscriptions/listen` in this way too.
                let is_own = open.with_id(channel.scope, sender, id).next().is_some();
                let mut named =
                    open.with_id(channel.scope, if is_own { sender } else { other }, id);
                let pending = named
                    .find(|pending| !pending.is_cancelled && (is_own || is_listen(pending)))?;
                pending.is_cancelled = true;
                pending.deadline = Some((Instant::now() + AFTER_CANCEL, Ending::CANCELLED));
            }
            Message::Listening { id } => {
                let (id, mut open) = (self.digest(id)?, self.open());
                let pending = open.with_id(channel.scope, other, id).find(is_listen)?;
                pending.intent = Intent::Listen { is_granted: true };
                note_subscription(&pending.operation, pending.operation.id(), Outcome::Unknown);
            }
            Message::TaskChanged { call, task } => {
                let opening = Opening { method: &call.method, ..Opening::default() };
                let operation = self.recorder.witness(channel.caller, &opening);
                note_tasks(&operation, &[task]);
                operation.finish(Outcome::Completed, Fields::default());
            }
            Message::Request { .. } | Message::OtherNotification | Message::Invalid => {}
        }
        Some(())
    }

    fn conclude(&self, scope: Scope, pending: Pending, answer: Answer<'_>) {
        let (operation, is_result) = (&pending.operation, matches!(answer, Answer::Result(_)));
        let has_failed = !is_result || answer.is_tool_error();
        let outcome = if has_failed { Outcome::Failed } else { Outcome::Completed };
        match &pending.intent {
            Intent::Subscribe(uri) if is_result => {
                if self.open().subscribe(scope, *uri, operation.id(), pending.caller) {
                    note_subscription(operation, operation.id(), Outcome::Unknown);
                }
            }
            Intent::Unsubscribe(uri) if is_result => {
                let ended = self.open().unsubscribe(scope, *uri);
                ended
                    .into_iter()
                    .for_each(|ended| note_subscription(operation, &ended.id, outcome));
            }
            Intent::TaskResult(id)
                if !answer.is_rejection() && (is_result || !pending.is_cancelled) =>
            {
                let status = if has_failed { "failed" } else { "completed" };
                note_tasks(operation, &[Task { id: id.into(), status, outcome }]);
            }
            intent => {
                note_tasks(operation, &answer.tasks(matches!(intent, Intent::OtherTaskRequest)))
            }
        }
        if let Answer::Error { code } = answer {
            let class =
                code.map_or("jsonrpc_error".into(), |code| format!("jsonrpc_{code}").into());
            return pending.fail(&Ending(Outcome::Failed, class));
        }
        answer.server_version().inspect(|version| self.recorder.learn_version(version));
        pending.stop_listening(outcome);
        let error_class = has_failed.then_some("tool_error");
        pending.operation.finish(outcome, Fields { error_class, ..Fields::default() });
    }

    fn fail_where(
        &self,
        scope: Option<Scope>,
        ending: &Ending,
        ends: impl FnMut(Side, &mut Pending) -> bool,
    ) {
        self.unless_closed(|| {
            let ended = self.open().take(scope, ends);
            ended.into_iter().for_each(|pending| pending.fail(ending));
        });
    }

    fn unless_closed<T>(&self, record: impl FnOnce() -> T) -> Option<T> {
        let is_closed = self.is_closed.read().unwrap_or_else(PoisonError::into_inner);
        (!*is_closed).then(record)
    }

    fn digest(&self, id: Value<'_>) -> Option<Digest> {
        self.recorder.telemetry.key().of_json(Request::ID, id)
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn give_up(mut pending: Pending, otherwise: &Ending) {
    let expected = pending.deadline.take();
    pending.fail(expected.as_ref().map_or(otherwise, |(_, ending)| ending));
}

fn note_tasks(operation: &Operation, tasks: &[Task<'_>]) {
    for (at, Task { id, status, outcome }) in tasks.iter().enumerate() {
        let fields = Fields { task_id: Some(id), outcome: *outcome, ..Fields::default() };
        note(operation, Phase::TaskStateChanged, &format!("task_{at}_{status}"), fields);
    }
}
