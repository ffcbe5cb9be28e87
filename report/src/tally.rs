//! Counts what an archive holds, in one pass.

use std::collections::{BTreeMap, HashSet, VecDeque};

use jiff::Timestamp;
use sealpipe_archive::Manifest;
use sealpipe_json::Value;

const LATEST: usize = 50;
/// Reasons are fixed codes, so only forged records could pass this.
const MAX_REASONS: usize = 500;
const MAX_FIELD_CHARS: usize = 300;

/// What a result calls for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Finding,
    /// Insufficient data, or an error.
    Undecided,
    Clean,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    pub class: Class,
    pub control: String,
    pub status: String,
    pub reason: String,
}

pub struct Latest {
    pub at: Timestamp,
    pub outcome: Outcome,
    pub subject: String,
}

pub struct ModuleUse {
    pub period: [Timestamp; 2],
    pub events: u64,
}

#[derive(Default)]
pub struct Tally {
    pub(crate) period: Option<[Timestamp; 2]>,
    pub(crate) by_reason: BTreeMap<Outcome, u64>,
    /// By when the segment was begun, since results carry no time of their own: findings, then undecided.
    pub(crate) over_time: BTreeMap<Timestamp, [u64; 2]>,
    pub(crate) latest: VecDeque<Latest>,
    /// By transform, module, version and digest.
    pub(crate) modules: BTreeMap<[String; 4], ModuleUse>,
    /// By component and reason.
    pub(crate) rejects: BTreeMap<[String; 2], u64>,
    segment_began: Timestamp,
    /// Of results that are not clean, so that a redelivered one counts once.
    finding_ids: HashSet<String>,
}

impl Tally {
    pub fn segment(&mut self, manifest: &Manifest) {
        let written = manifest.contents.written;
        let widened = |[first, last]: [Timestamp; 2]| [first.min(written[0]), last.max(written[1])];
        self.segment_began = written[0];
        self.period = Some(self.period.map_or(written, widened));
        for lineage in &manifest.contents.provenance {
            for module in &lineage.modules {
                let key = [&module.component, &module.name, &module.version, &module.digest]
                    .map(String::clone);
                let used =
                    self.modules.entry(key).or_insert(ModuleUse { period: written, events: 0 });
                *used = ModuleUse {
                    period: widened(used.period),
                    events: used.events + lineage.events,
                };
            }
        }
    }

    pub fn event(&mut self, event: Value<'_>) {
        let text = |paths: &[&str]| {
            let found = paths
                .iter()
                .find_map(|path| event.get_dotted(path)?.as_str().filter(|text| !text.is_empty()));
            found.map(|text| text.chars().take(MAX_FIELD_CHARS).collect::<String>())
        };
        if event.get("schema_version").is_some_and(|version| version.is("sealpipe.reject.v1")) {
            return count(
                &mut self.rejects,
                ["component", "reason"].map(|name| text(&[name]).unwrap_or_default()),
            );
        }
        let Some(finding_id) = text(&["sealpipe.finding_id"]) else { return };
        let status = text(&["finding_status"])
            .filter(|status| status != "UNKNOWN")
            .or_else(|| text(&["status", "control_status"]));
        let (class, status) = match status.unwrap_or_default() {
            status if status == "FINDING" || status == "FAIL" => (Class::Finding, status),
            status if ["NO_FINDING", "PASS", "NOT_APPLICABLE"].contains(&&*status) => {
                (Class::Clean, status)
            }
            status => (Class::Undecided, status),
        };
        if class != Class::Clean && !self.finding_ids.insert(finding_id) {
            return;
        }
        let [control, reason] = [&["control_id", "control"][..], &["reason"]]
            .map(|paths| text(paths).unwrap_or_default());
        let outcome = Outcome { class, control, status, reason };
        if class != Class::Clean {
            self.over_time.entry(self.segment_began).or_default()[class as usize] += 1;
            let subject = text(&[
                "conversation_id",
                "request_id",
                "sealpipe.subject_id",
                "sealpipe.event_id",
            ])
            .unwrap_or_default();
            self.latest.truncate(LATEST - 1);
            self.latest.push_front(Latest {
                at: self.segment_began,
                outcome: outcome.clone(),
                subject,
            });
        }
        count(&mut self.by_reason, outcome);
    }

    pub(crate) fn total(&self, class: Class) -> u64 {
        self.by_reason
            .iter()
            .filter(|(outcome, _)| outcome.class == class)
            .map(|(_, count)| count)
            .sum()
    }
}

fn count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K) {
    if counts.len() < MAX_REASONS || counts.contains_key(&key) {
        *counts.entry(key).or_default() += 1;
    }
}
