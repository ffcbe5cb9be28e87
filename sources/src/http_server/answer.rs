//! Every response. None quotes the request.

use std::collections::{BTreeMap, HashSet};

use http::header::CONTENT_TYPE;
use http::response::Builder;
use http::{Method, Response, StatusCode};
use sealpipe_core::{Outputs, Records};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::intake::Refusal;

const MAX_LISTED_REJECTS: usize = 100;

pub fn refused(refusal: Refusal, allowed: &Method) -> Response<String> {
    with_json(refusal.head(allowed), &json!({"error": refusal.code, "message": refusal.message}))
}

/// What a body held.
pub struct Counts {
    events: usize,
    bad_lines: usize,
}

impl Counts {
    pub fn of(decoded: &Outputs) -> Self {
        Self { events: decoded.events.len(), bad_lines: decoded.rejects.len() }
    }
}

#[derive(Serialize)]
struct Delivered<'a> {
    received: usize,
    rejected: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rejects: Vec<Rejected<'a>>,
    /// Every awaited output has its list, even an empty one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    verdicts: BTreeMap<&'a str, Vec<&'a RawValue>>,
}

/// The part of a reject record that is the caller's business.
#[derive(Serialize, Deserialize)]
struct Rejected<'a> {
    #[serde(borrow)]
    component: &'a RawValue,
    reason: &'a RawValue,
    message: &'a RawValue,
    #[serde(skip_deserializing)]
    offset: u64,
}

/// The answer to a request whose outputs are durable. It is 400 only if no line was an event.
pub fn delivered(counts: Counts, records: &[Records], awaited: &[String]) -> Response<String> {
    let mut body = Delivered {
        received: counts.events + counts.bad_lines,
        rejected: 0,
        rejects: Vec::new(),
        verdicts: awaited.iter().map(|output| (output.as_str(), Vec::new())).collect(),
    };
    // Events that are sent again can each bring the same stored finding.
    let mut seen = HashSet::new();
    for (output, events) in records {
        let lines = (0..events.len()).map(|index| (index, events.documents().line(index)));
        if let Some(verdicts) = body.verdicts.get_mut(output.as_str()) {
            let new = lines.filter(|(_, line)| seen.insert((output, *line)));
            verdicts
                .extend(new.filter_map(|(_, line)| serde_json::from_slice::<&RawValue>(line).ok()));
        } else if output.ends_with(".dropped") {
            body.rejected += events.len();
            let listed = lines.take(MAX_LISTED_REJECTS - body.rejects.len());
            body.rejects.extend(listed.filter_map(|(index, line)| {
                Some(Rejected {
                    offset: events.offset(index),
                    ..serde_json::from_slice(line).ok()?
                })
            }));
        }
    }
    body.rejects.sort_by_key(|reject| reject.offset);
    let is_all_bad = counts.events == 0 && counts.bad_lines > 0;
    let status = if is_all_bad { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    with_json(Response::builder().status(status), &body)
}

fn with_json(head: Builder, body: &impl Serialize) -> Response<String> {
    let text = serde_json::to_string(body).expect("a response serialises") + "\n";
    head.header(CONTENT_TYPE, "application/json").body(text).expect("the head is valid")
}
