//! Collects what a detector reports. A record keeps the control's own fields, and all that sealpipe
//! adds stands beside them under `sealpipe`.

use std::collections::BTreeMap;
use std::time::Duration;

use sealpipe_sdk::clock::Moment;
use sealpipe_sdk::json::Value;
use sealpipe_sdk::{Effects, Setup, state};
use serde::{Deserialize, Serialize};

use crate::input;
use crate::stored::short_digest;

pub struct Findings {
    /// How the batch under way arrived.
    pub moment: Moment,
    pub(crate) event_id: Option<String>,
    pub(crate) reported: Vec<Reported>,
    pub(crate) awaited_by_caller: Vec<Vec<u8>>,
    /// The ids of earlier events that have just had their final result.
    pub(crate) settled: Vec<String>,
    provenance: String,
}

pub(crate) struct Reported {
    pub reason: &'static str,
    pub json: String,
    /// Of the event that it is about.
    pub event_id: Option<String>,
}

/// The event that a record is about, which is not always the one that completed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct About {
    pub event_type: String,
    pub event_id: Option<String>,
    /// The producer's own name for what it asked about, such as an assembly or a response.
    pub subject_id: Option<String>,
}

impl Findings {
    pub const OUTPUT: &str = "findings";

    pub fn new(setup: &Setup) -> Self {
        Self {
            moment: Moment::default(),
            event_id: None,
            reported: Vec::new(),
            awaited_by_caller: Vec::new(),
            settled: Vec::new(),
            provenance: Self::provenance(setup),
        }
    }

    /// The JSON members that name the module and its policies.
    pub fn provenance(setup: &Setup) -> String {
        let policies: BTreeMap<_, _> =
            crate::gather(setup.policies().map(|policy| (&policy.option_name, &policy.sha256)));
        format!(
            r#""module_sha256":"{}","policy_sha256s":{}"#,
            setup.module_sha256(),
            to_json(&policies)
        )
    }

    /// Makes this the event under way.
    pub fn begin(&mut self, event: Value<'_>) {
        self.event_id = event.get("event_id").filter(|id| !id.is_null()).map(input::bounded_id);
    }

    /// The event under way.
    pub fn about(&self, event_type: &str, subject_id: Option<String>) -> About {
        About { event_type: event_type.into(), event_id: self.event_id.clone(), subject_id }
    }

    /// `finding_id` depends on the record and its subject alone, so a repeat has the same one.
    pub fn report(&mut self, reason: &'static str, record: &impl Serialize, about: &About) {
        self.push(reason, to_json(record), None, about);
    }

    /// For a record that holds the time: `finding_id` depends on `identity` in the record's place.
    pub fn report_as(
        &mut self,
        reason: &'static str,
        record: &impl Serialize,
        identity: &[u8],
        about: &About,
    ) {
        self.push(reason, to_json(record), Some(identity), about);
    }

    /// Emits what has been reported, and counts it by reason under this name.
    pub fn flush(&mut self, count: &'static str, effects: &mut Effects) {
        for finding in self.reported.drain(..) {
            effects.count(count, finding.reason);
            effects.emit(Self::OUTPUT, finding.json.into());
        }
    }

    fn push(
        &mut self,
        reason: &'static str,
        mut json: String,
        identity: Option<&[u8]>,
        about: &About,
    ) {
        let event_id = about.event_id.clone();
        let (identity, about) = (identity.unwrap_or(json.as_bytes()), to_json(about));
        let id = u128::from_be_bytes(short_digest(&[identity, about.as_bytes()]));
        let (members, provenance) = (&about[1..about.len() - 1], &self.provenance);
        json.pop();
        json += &format!(r#","sealpipe":{{"finding_id":"{id:032x}",{members},{provenance}}}}}"#);
        self.reported.push(Reported { reason, json, event_id });
    }

    /// Says that what was just reported about an earlier event is final, so its redelivery gets the same.
    pub fn settle(&mut self, about: &About) {
        self.settled.extend(about.event_id.clone());
    }

    /// Puts off the result of the event under way until `time_out`, unless other events settle it first.
    /// A caller that waits for a reply is not kept waiting beyond its own batch.
    pub fn postpone(&mut self, key: &[u8], wait: Duration) {
        if self.moment.reply_awaited {
            self.awaited_by_caller.push(key.to_vec());
        } else {
            state::set_timer(key, wait);
        }
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a record serialises")
}
