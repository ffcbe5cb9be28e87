//! The redaction-test report (G001) and the schema-conformance report (G002).

use std::collections::BTreeMap;

use serde::Serialize;

use super::ControlStatus;

#[derive(Serialize)]
pub struct RedactionReport {
    schema_version: &'static str,
    control: &'static str,
    pub control_status: ControlStatus,
    /// Why the status is `FAIL`.
    pub shortfalls: Vec<&'static str>,
    tests: Vec<RedactionTest>,
}

#[derive(Clone, Serialize)]
pub struct RedactionTest {
    pub name: String,
    pub status: ControlStatus,
    pub planted_secrets: usize,
    pub leaked_secrets: usize,
    /// Events that reached a sink, not counting records about events, such as rejects.
    pub delivered_events: usize,
}

impl RedactionReport {
    pub fn new(tests: Vec<RedactionTest>) -> Self {
        let is_telling =
            |test: &RedactionTest| test.planted_secrets > 0 && test.delivered_events > 0;
        let shortfalls = unmet([
            (tests.iter().all(|test| test.status == ControlStatus::Pass), "a test failed"),
            (
                tests.iter().any(is_telling),
                "no test with `must_not_contain` got an event to a sink",
            ),
        ]);
        Self {
            schema_version: "sealpipe.redaction_test_report.v1",
            control: "AID-D-005.001-G001",
            control_status: ControlStatus::pass_if(shortfalls.is_empty()),
            shortfalls,
            tests,
        }
    }
}

#[derive(Serialize)]
pub struct SchemaReport {
    schema_version: &'static str,
    control: &'static str,
    pub control_status: ControlStatus,
    /// Why the status is `FAIL`.
    pub shortfalls: Vec<&'static str>,
    tests: Vec<SchemaTest>,
}

#[derive(Clone, Serialize)]
pub struct SchemaTest {
    pub name: String,
    pub status: ControlStatus,
    #[serde(flatten)]
    pub verdicts: Verdicts,
}

/// What the validators made of one test's events.
#[derive(Clone, Default, Serialize)]
pub struct Verdicts {
    pub accepted_events: usize,
    /// By reason.
    pub rejected_events: BTreeMap<String, usize>,
    /// By kind.
    pub alerts: BTreeMap<String, usize>,
}

impl SchemaReport {
    pub fn new(tests: Vec<SchemaTest>) -> Self {
        let bars_reasoning = |SchemaTest { verdicts, .. }: &SchemaTest| {
            [&verdicts.rejected_events, &verdicts.alerts]
                .iter()
                .all(|counts| counts.contains_key("raw_reasoning"))
        };
        let shortfalls = unmet([
            (tests.iter().all(|test| test.status == ControlStatus::Pass), "a test failed"),
            (
                tests.iter().any(|test| test.verdicts.accepted_events > 0),
                "no test has an event that a schema-validator accepts",
            ),
            (
                tests.iter().any(bars_reasoning),
                "no test has raw reasoning that a schema-validator rejects and alerts on",
            ),
        ]);
        Self {
            schema_version: "sealpipe.schema_conformance_report.v1",
            control: "AID-D-005.001-G002",
            control_status: ControlStatus::pass_if(shortfalls.is_empty()),
            shortfalls,
            tests,
        }
    }
}

fn unmet<const N: usize>(conditions: [(bool, &'static str); N]) -> Vec<&'static str> {
    conditions.into_iter().filter(|(holds, _)| !holds).map(|(_, shortfall)| shortfall).collect()
}
