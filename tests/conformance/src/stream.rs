//! Runs events through a whole pipeline with both detectors, as `run --once` does.

use std::fs;

use anyhow::{Context, ensure};
use sealpipe_deployment::{CONFIG, Deployment};
use sealpipe_pipeline::{Config, Keys, Pipeline, Plan};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::Harness;

pub struct Stream {
    dir: TempDir,
    pub deployment: Deployment,
    pub config: String,
}

impl Stream {
    pub fn new() -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        Ok(Self { deployment: Deployment::new(dir.path()), dir, config: CONFIG.into() })
    }

    /// The findings, on a fresh state.
    pub fn run(&self, harness: &Harness, events: &[String]) -> anyhow::Result<Vec<Value>> {
        let path = |name| self.dir.path().join(name);
        let state = harness.empty_redis()?.map(|redis| redis.table("sealpipe"));
        fs::write(path("pipeline.toml"), self.config.clone() + &state.unwrap_or_default())?;
        fs::write(path("in.ndjson"), events.join("\n"))?;
        fs::write(path("findings.ndjson"), "")?;
        let plan =
            Plan::build(Config::read(&path("pipeline.toml"))?, &harness.services, Keys::Ephemeral)?;
        tokio::runtime::Runtime::new()?.block_on(async {
            Pipeline::start(plan, true, Default::default())?.finished().await
        })?;
        if let Some(redis) = &harness.redis {
            ensure!(redis.query::<u64>(&["DBSIZE"])? > 0, "the state was not kept in Redis");
        }
        fs::read_to_string(path("findings.ndjson"))?
            .lines()
            .map(|line| Ok(serde_json::from_str(line)?))
            .collect()
    }
}

/// The control's own fields of the one finding about this subject.
pub fn record_about(mut findings: Vec<Value>, subject_id: &str) -> anyhow::Result<Value> {
    findings.retain(|finding| finding["sealpipe"]["subject_id"] == subject_id);
    ensure!(findings.len() == 1, "there are {} findings about it: {findings:?}", findings.len());
    findings[0].as_object_mut().context("a finding is an object")?.remove("sealpipe");
    Ok(findings.remove(0))
}
