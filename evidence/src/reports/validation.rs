//! The validation report of a file of security events (G006), in the control's own format.

use serde::Serialize;

use super::ControlStatus;

#[derive(Serialize)]
pub struct ValidationReport {
    schema_version: &'static str,
    pub validated_event_count: u64,
    pub schema_failure_count: u64,
    schema_failures: Vec<SchemaFailure>,
    missing_chain_of_custody: Vec<String>,
    pub control_status: ControlStatus,
    finding_status: &'static str,
    #[serde(skip)]
    pub missing_custody_count: u64,
    #[serde(skip)]
    max_listed: usize,
}

#[derive(Serialize)]
struct SchemaFailure {
    line: u64,
    error: String,
}

impl ValidationReport {
    /// Of no events. Each of its lists holds at most `max_listed` entries.
    pub fn new(max_listed: usize) -> Self {
        Self {
            schema_version: "aidefend.ai_security_event.validation.v1",
            validated_event_count: 0,
            schema_failure_count: 0,
            schema_failures: Vec::new(),
            missing_chain_of_custody: Vec::new(),
            control_status: ControlStatus::Fail,
            finding_status: "NOT_EVALUATED",
            missing_custody_count: 0,
            max_listed,
        }
    }

    /// Adds an event that fits the schema. Its id is given if it lacks a chain of custody.
    pub fn add_valid(&mut self, id_without_custody: Option<String>) {
        self.validated_event_count += 1;
        self.missing_custody_count += u64::from(id_without_custody.is_some());
        if self.missing_chain_of_custody.len() < self.max_listed {
            self.missing_chain_of_custody.extend(id_without_custody);
        }
        self.control_status =
            ControlStatus::pass_if(self.schema_failure_count + self.missing_custody_count == 0);
    }

    /// Lines count from 1.
    pub fn add_failure(&mut self, line: u64, error: String) {
        self.schema_failure_count += 1;
        if self.schema_failures.len() < self.max_listed {
            self.schema_failures.push(SchemaFailure { line, error });
        }
        self.control_status = ControlStatus::Fail;
    }
}
