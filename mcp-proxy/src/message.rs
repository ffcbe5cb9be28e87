//! What a JSON-RPC message means for a lifecycle, in each revision of MCP from 2025-03-26 to 2026-07-28.

use std::borrow::Cow;
use std::cell::RefCell;

use sealpipe_json::{Document, Indexer, Kind, Value};
use sealpipe_producer::mcp::Outcome;

const MAX_DEPTH: usize = 1024;
pub const MAX_BATCH: usize = 1024;
/// So that an operation stays within what the reconciler keeps of one.
const MAX_TASKS_LISTED: usize = 1000;

thread_local!(static INDEXER: RefCell<Indexer> = RefCell::new(Indexer::new(MAX_DEPTH)));

pub fn parse(text: &[u8]) -> Option<Document<'_>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    INDEXER.with_borrow_mut(|indexer| indexer.parse(text).ok())
}

/// The members of a batch, or the one message.
pub fn messages(root: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    root.elements().chain((root.kind() != Kind::Array).then_some(root))
}

pub enum Message<'a> {
    /// With no `id` it gets no answer, though a server may still act on it.
    Request {
        id: Option<Value<'a>>,
        call: Call<'a>,
    },
    Response {
        id: Option<Value<'a>>,
        answer: Answer<'a>,
    },
    Cancelled {
        id: Value<'a>,
    },
    /// `subscriptions/listen` with this id has been granted.
    Listening {
        id: Value<'a>,
    },
    TaskChanged {
        call: Call<'a>,
        task: Task<'a>,
    },
    OtherNotification,
    Invalid,
}

pub struct Call<'a> {
    pub method: Cow<'a, str>,
    params: Option<Value<'a>>,
}

#[derive(Clone, Copy)]
pub enum Answer<'a> {
    Result(Value<'a>),
    Error { code: Option<i64> },
}

pub struct Task<'a> {
    pub id: Cow<'a, str>,
    pub status: &'static str,
    pub outcome: Outcome,
}

/// Of a repeated key the last counts, as it does for the servers' parsers.
fn get<'a>(object: impl Into<Option<Value<'a>>>, name: &str) -> Option<Value<'a>> {
    let (_, value) = object.into()?.members().filter(|(key, _)| key.is(name)).last()?;
    (!value.is_null()).then_some(value)
}

impl<'a> Message<'a> {
    pub fn read(message: Value<'a>) -> Self {
        let (id, params) = (get(message, "id"), get(message, "params"));
        let Some(method) = get(message, "method").and_then(Value::as_str) else {
            let answer = match (get(message, "error"), message.get("result")) {
                (Some(error), _) => {
                    Answer::Error { code: get(error, "code").and_then(Value::as_number) }
                }
                (None, Some(result)) => Answer::Result(result),
                (None, None) => return Self::Invalid,
            };
            return Self::Response { id, answer };
        };
        let call = Call { method, params };
        let known = match &*call.method {
            method if id.is_some() || !method.starts_with("notifications/") => {
                Some(Self::Request { id, call })
            }
            "notifications/cancelled" => get(params, "requestId").map(|id| Self::Cancelled { id }),
            "notifications/subscriptions/acknowledged" => {
                let id = get(get(params, "_meta"), "io.modelcontextprotocol/subscriptionId");
                id.map(|id| Self::Listening { id })
            }
            "notifications/tasks/status" | "notifications/tasks" => {
                params.and_then(Task::read).map(|task| Self::TaskChanged { call, task })
            }
            _ => None,
        };
        known.unwrap_or(Self::OtherNotification)
    }
}

impl<'a> Call<'a> {
    fn is_named(&self) -> bool {
        matches!(&*self.method, "tools/call" | "prompts/get")
    }

    /// A resource's URI is no name here, since it can hold anything.
    pub fn name(&self) -> Option<Cow<'a, str>> {
        get(self.params, "name").filter(|_| self.is_named())?.as_str()
    }

    pub fn arguments(&self) -> Option<Value<'a>> {
        if self.is_named() { get(self.params, "arguments") } else { self.uri().or(self.params) }
    }

    pub fn uri(&self) -> Option<Value<'a>> {
        get(self.params, "uri").filter(|_| self.method.starts_with("resources/"))
    }

    pub fn task_id(&self) -> Option<Cow<'a, str>> {
        get(self.params, "taskId")?.as_str()
    }
}

impl<'a> Answer<'a> {
    /// A tool reports its own failure in a result.
    pub fn is_tool_error(self) -> bool {
        matches!(self, Self::Result(result) if get(result, "isError").and_then(Value::as_bool) == Some(true))
    }

    /// The request was never taken up, so the error says nothing about a task.
    pub fn is_rejection(self) -> bool {
        matches!(self, Self::Error { code: Some(-32700 | -32602..=-32600) })
    }

    pub fn server_version(self) -> Option<Cow<'a, str>> {
        let Self::Result(result) = self else { return None };
        let stamped = || get(get(result, "_meta"), "io.modelcontextprotocol/serverInfo");
        get(get(result, "serverInfo").or_else(stamped), "version")?.as_str()
    }

    pub fn tasks(self, is_about_tasks: bool) -> Vec<Task<'a>> {
        let Self::Result(result) = self else { return Vec::new() };
        let is_task =
            is_about_tasks || get(result, "resultType").is_some_and(|kind| kind.is("task"));
        let listed =
            get(result, "tasks").filter(|tasks| is_about_tasks && tasks.kind() == Kind::Array);
        let named = get(result, "task").into_iter().chain(is_task.then_some(result));
        let all = named.chain(listed.into_iter().flat_map(Value::elements));
        all.filter_map(Task::read).take(MAX_TASKS_LISTED).collect()
    }
}

impl<'a> Task<'a> {
    fn read(task: Value<'a>) -> Option<Self> {
        let (status, outcome) = match get(task, "status").and_then(Value::as_str).as_deref() {
            Some("completed") => ("completed", Outcome::Completed),
            Some("failed") => ("failed", Outcome::Failed),
            Some("cancelled") => ("cancelled", Outcome::Cancelled),
            Some("input_required") => ("input_required", Outcome::Unknown),
            _ => ("working", Outcome::Unknown),
        };
        Some(Self { id: get(task, "taskId")?.as_str()?, status, outcome })
    }
}
