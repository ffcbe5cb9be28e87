//! `mcp_lifecycle`: a case's two lists through `mcp-reconciler`, with the ingress list first and last.

use anyhow::{Context, ensure};
use sealpipe_evidence::mcp::IngressVersion;
use serde_json::{Value, json};

use crate::case::Case;
use crate::harness::Harness;
use crate::stream::Stream;

const CONFIG: &str = r#"
data_dir = "data"
sources.app = { type = "file", include = ["in.ndjson"] }
transforms.mcp = { type = "mcp-reconciler", inputs = ["app"] }
sinks.events = { type = "blackhole", inputs = ["mcp"], allow_unredacted = true }
sinks.findings = { type = "file", inputs = ["mcp.findings"], path = "findings.ndjson" }
"#;

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let list = |name| case.input[name].as_array().with_context(|| format!("no `{name}`"));
    let listed = |operation: &Value| {
        let (operation_id, trace_id) = (&operation["operation_id"], &operation["trace_id"]);
        json!({"schema_version": IngressVersion::TEXT, "operation_id": operation_id, "trace_id": trace_id}).to_string()
    };
    let ingress: Vec<_> = list("ingress")?.iter().map(listed).collect();
    let events: Vec<_> = list("events")?.iter().map(Value::to_string).collect();

    for records in [[ingress.clone(), events.clone()], [events, ingress]] {
        let (mut stream, duplicates_before) = (Stream::new()?, duplicates(harness));
        stream.config = CONFIG.into();
        let mut results = stream.run(harness, &records.concat())?;
        // The vectors end with their operations, and say nothing of a task or subscription's own end.
        results.retain(|result| result["subject"] != "task" && result["subject"] != "subscription");
        let mut violations: Vec<_> = results.iter().flat_map(violations).collect();
        violations
            .sort_by_key(|found| ["operation_id", "code"].map(|field| found[field].to_string()));
        let found = json!({
            "complete": results.iter().all(|result| result["control_status"] == "PASS"),
            "duplicate_deliveries": duplicates(harness) - duplicates_before,
            "violations": violations,
        });
        ensure!(found == case.expected, "got {found}");
        ensure!(results.len() >= list("ingress")?.len(), "an operation has no result");
    }
    Ok(())
}

fn violations(result: &Value) -> impl Iterator<Item = Value> {
    let codes = result["violations"].as_array().into_iter().flatten();
    codes.map(|code| json!({"operation_id": result["operation_id"], "code": code}))
}

fn duplicates(harness: &Harness) -> i64 {
    let series = harness.services.metrics.snapshot().into_iter().filter(|(series, _)| {
        series.name.contains("mcp_deliveries")
            && series.label.as_ref().is_some_and(|(_, rule)| rule == "duplicate")
    });
    series.map(|(_, count)| count).sum()
}
