//! Runs each unit test named `fuzz_…` under libFuzzer. `tests/fuzz` says how a target is written.

use std::process::{Command, Stdio};

use anyhow::ensure;
use serde_json::Value;

use crate::{cargo_command, target_dir, workspace};

const SUPPORT: &str = "sealpipe-fuzz";

/// Returns whether no target failed.
pub fn run(filters: &[String], seconds: u32) -> anyhow::Result<bool> {
    let (mut ran, mut failed) = (0, 0);
    for binary in build()? {
        let listed =
            Command::new(&binary).args(["--list", "--format=terse", "fuzz_"]).output()?.stdout;
        let listed = String::from_utf8(listed)?;
        for test in listed.lines().filter_map(|line| line.strip_suffix(": test")) {
            let name = test.rsplit("fuzz_").next().unwrap_or(test);
            if !filters.is_empty() && !filters.iter().any(|filter| filter == name) {
                continue;
            }
            println!("== {name}, for {seconds} s");
            let mut target = Command::new(&binary);
            target.args([test, "--exact", "--nocapture", "--test-threads=1"]).stdout(Stdio::null());
            target.env("SEALPIPE_FUZZ_CORPUS", target_dir().join("fuzz").join(name));
            failed += usize::from(
                !target.env("SEALPIPE_FUZZ_SECONDS", seconds.to_string()).status()?.success(),
            );
            ran += 1;
        }
    }
    ensure!(ran > 0, "no fuzz target has such a name");
    println!("{} passed, {failed} failed", ran - failed);
    Ok(failed == 0)
}

/// The instrumented test binaries of the crates that have targets.
fn build() -> anyhow::Result<Vec<String>> {
    let metadata = cargo_command(&["metadata", "--no-deps", "--format-version=1"]).output()?;
    let metadata: Value = serde_json::from_slice(&metadata.stdout)?;
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let packages = each(&metadata["packages"])
        .filter(|package| each(&package["dependencies"]).any(|used| used["name"] == SUPPORT))
        .filter_map(|package| Some(format!("--package={}", package["name"].as_str()?)));
    let built =
        cargo_command(&["test", "--lib", "--no-run", "--message-format=json-render-diagnostics"])
            .args(packages)
            .arg(format!("--features={SUPPORT}/libfuzzer"))
            .env("RUSTC_WORKSPACE_WRAPPER", workspace().join("tests/fuzz/instrument"))
            .stderr(Stdio::inherit())
            .output()?;
    ensure!(built.status.success(), "the targets do not build; libFuzzer needs a C++ compiler");
    let messages =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().flatten();
    Ok(messages.filter_map(|message| message["executable"].as_str().map(String::from)).collect())
}
