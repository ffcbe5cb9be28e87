//! How events are laid out in a request, and how a store reports on them in a 200.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use sealpipe_core::OptionError;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::network::{Endpoint, Failure, FailureKind, Reply, Response};

const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Plain,
    /// The `_bulk` API of Elasticsearch and OpenSearch.
    ElasticsearchBulk,
    /// The event endpoint of Splunk's HTTP Event Collector.
    SplunkHec,
}

/// Vector's `framing` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Framing {
    /// One JSON array, as when there is no `framing`, or one event a line.
    method: FramingMethod,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FramingMethod {
    NewlineDelimited,
    Array,
}

/// The text around and between the events of a request.
#[derive(Default)]
pub struct Layout {
    pub content_type: &'static str,
    opening: String,
    before_event: &'static str,
    after_event: &'static str,
    between: &'static str,
    closing: String,
}

impl Layout {
    pub fn fixed_bytes(&self) -> usize {
        self.opening.len() + self.closing.len()
    }

    pub fn size_of(&self, line_bytes: usize) -> usize {
        self.before_event.len() + line_bytes - 1 + self.after_event.len() + self.between.len()
    }

    pub fn body<'a>(&self, lines: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut parts = vec![self.opening.as_bytes()];
        for (index, line) in lines.enumerate() {
            parts.extend((index > 0).then_some(self.between.as_bytes()));
            let event = &line[..line.len() - 1];
            parts.extend([self.before_event.as_bytes(), event, self.after_event.as_bytes()]);
        }
        parts.push(self.closing.as_bytes());
        parts.concat()
    }
}

impl Protocol {
    pub fn layout(
        self,
        framing: Option<Framing>,
        prefix: &str,
        suffix: &str,
    ) -> Result<Layout, OptionError> {
        if self != Self::Plain && framing.is_some() {
            return Err(OptionError::new("framing", "`protocol` decides this", "remove it"));
        }
        let each = |content_type, before_event, after_event| Layout {
            content_type,
            before_event,
            after_event,
            ..Layout::default()
        };
        let layout = match (self, framing.map(|framing| framing.method)) {
            // Data streams take only `create`, and it can overwrite nothing.
            (Self::ElasticsearchBulk, _) => each(NDJSON, "{\"create\":{}}\n", "\n"),
            (Self::SplunkHec, _) => each(JSON, "{\"event\":", "}\n"),
            (Self::Plain, Some(FramingMethod::NewlineDelimited)) => each(NDJSON, "", "\n"),
            (Self::Plain, _) => Layout {
                opening: format!("{prefix}["),
                between: ",",
                closing: format!("]{suffix}"),
                ..each(JSON, "", "")
            },
        };
        let is_wrapped = !prefix.is_empty() || !suffix.is_empty();
        if is_wrapped && serde_json::from_slice::<Value>(&layout.body([].into_iter())).is_err() {
            return Err(OptionError::new(
                "",
                "`payload_prefix`, an array of events and `payload_suffix` do not make JSON",
                "use them only with array framing, as in '{\"logs\":' and '}'",
            ));
        }
        Ok(layout)
    }

    /// Reads an answer whose status was a success.
    pub fn reply(self, endpoint: &Endpoint, response: &Response) -> Result<Reply, Failure> {
        let unexpected = |api: &str| {
            endpoint.failure(
                FailureKind::Unavailable,
                response,
                &format!(", but not as {api} does"),
            )
        };
        match self {
            Self::Plain => Ok(Reply::All(Ok(()))),
            Self::SplunkHec => match serde_json::from_slice(&response.body) {
                Ok(HecAnswer { code: 0 }) => Ok(Reply::All(Ok(()))),
                _ => Err(unexpected("the HTTP Event Collector")),
            },
            Self::ElasticsearchBulk => {
                let answer = serde_json::from_slice(&response.body);
                let BulkAnswer { items } = answer.map_err(|_| unexpected("the bulk API"))?;
                let verdict = |BulkItem { create: ItemStatus { status } }| {
                    let kind = match status {
                        200..300 => return Ok(()),
                        // A conflict with a stored document, which no retry can end.
                        409 => FailureKind::Refused,
                        _ => FailureKind::of_status(status),
                    };
                    Err(endpoint.failure(kind, response, &format!(", with {status} for an event")))
                };
                Ok(Reply::Each(items.into_iter().map(verdict).collect()))
            }
        }
    }
}

#[derive(Deserialize)]
struct HecAnswer {
    code: i64,
}

#[derive(Deserialize)]
struct BulkAnswer {
    items: Vec<BulkItem>,
}

#[derive(Deserialize)]
struct BulkItem {
    #[serde(alias = "index")]
    create: ItemStatus,
}

#[derive(Deserialize)]
struct ItemStatus {
    status: u16,
}

/// The `response` table, for stores that count their failures in the body of a 200.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expectations {
    /// By JSON pointer, values that a successful answer must hold: `{ "/failed" = 0 }`.
    expect: BTreeMap<String, Value>,
}

impl Expectations {
    pub fn check(&self) -> Result<(), OptionError> {
        if self.expect.keys().all(|pointer| pointer.starts_with('/')) {
            return Ok(());
        }
        let fix = "start it with `/`, as in { \"/failed\" = 0 }";
        Err(OptionError::new("response.expect", "a key is not a JSON pointer", fix))
    }

    pub fn judge(&self, endpoint: &Endpoint, response: &Response) -> Result<(), Failure> {
        if self.expect.is_empty() {
            return Ok(());
        }
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        self.expect.iter().try_for_each(|(pointer, wanted)| {
            let (kind, what) = match answer.pointer(pointer) {
                Some(found) if found == wanted => return Ok(()),
                Some(_) => (FailureKind::Refused, "another value"),
                None => (FailureKind::Unavailable, "no value"),
            };
            let note = format!(", with {what} at {pointer:?} of `response.expect`");
            Err(endpoint.failure(kind, response, &note))
        })
    }
}
