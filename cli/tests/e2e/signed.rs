//! A project that runs one signed module, and ways to replace that module and reload.

use std::fs;
use std::ops::{Deref, Range};

use rustix::process::Signal;
use sealpipe_builder::with_manifest;
use sealpipe_policy::{Digest, MANIFEST_SECTION, PrivateKey};
use serde_json::Value;

use crate::project::{CONFIG, Project, Running, files_below, ndjson, repository};

/// The module marks each event with `"seen": 1`.
pub const BASE: &str = r#"
[trust.modules]
keys = ["team.pub"]

[sources.app]
type = "file"
include = ["in.log"]

[transforms.unruly]
type = "wasm"
module = "m.wasm"
inputs = ["app"]
mark = 1

[sinks.out]
type = "file"
inputs = ["unruly"]
path = "out.ndjson"
"#;

pub struct Signer(pub PrivateKey);

impl Signer {
    /// Writes `NAME.pub`.
    pub fn new(project: &Project, name: &str) -> Self {
        let key = PrivateKey::generate().unwrap();
        project.write(&format!("{name}.pub"), key.public_key().to_pem());
        Self(key)
    }

    pub fn publish(&self, project: &Project, name: &str, contents: impl AsRef<[u8]>) {
        let bundle = self.0.bundle_for(contents.as_ref()).unwrap();
        project.write(name, contents);
        project.write(&format!("{name}.sigstore.json"), bundle);
    }
}

pub struct Signed {
    project: Project,
    pub team: Signer,
}

impl Deref for Signed {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Signed {
    pub fn new(config: &str) -> Self {
        let project = Project::new(config);
        let team = Signer::new(&project, "team");
        project.write("in.log", "");
        let signed = Self { project, team };
        signed.install(unruly("1.0.0"));
        signed
    }

    pub fn install(&self, wasm: impl AsRef<[u8]>) {
        self.team.publish(self, "m.wasm", wasm);
    }

    pub fn feed(&self, numbers: Range<u64>) {
        self.append("in.log", numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect::<String>());
    }

    /// Starts the pipeline, and waits until event 0 has passed through it.
    pub fn serve(&self, more_arguments: &[&str]) -> Running {
        self.feed(0..1);
        let running = self.spawn(self.command(&[&["run", CONFIG], more_arguments].concat()));
        self.wait_for_lines("out.ndjson", 1);
        running
    }

    /// Sends SIGHUP, and returns the code of the refusal, or `applied`.
    #[track_caller]
    pub fn reload(&self, running: &Running) -> String {
        self.reload_by(|| running.signal(Signal::HUP))
    }

    #[track_caller]
    pub fn reload_with(&self, running: &Running, config: &str) -> String {
        self.write(CONFIG, config);
        self.reload(running)
    }

    #[track_caller]
    pub fn reload_by(&self, cause: impl FnOnce()) -> String {
        let outcomes = || {
            let log = self.read("stderr.log");
            let ends = log
                .lines()
                .filter(|line| line.contains(" reloaded ") || line.contains("reload refused"));
            ends.map(|line| line.contains(" reloaded ")).collect::<Vec<_>>()
        };
        let before = outcomes().len();
        cause();
        self.wait_until("the end of a reload", || outcomes().len() > before);
        if outcomes()[before] {
            return "applied".into();
        }
        self.audit(".refused").last().unwrap()["code"].as_str().unwrap().into()
    }

    /// The stored audit events whose type ends so.
    pub fn audit(&self, event_type: &str) -> Vec<Value> {
        let mut files = files_below(&self.path("data/audit"));
        files.sort();
        let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
        let whole_lines = &text[..text.rfind('\n').unwrap_or(0)];
        let is_wanted = |event: &Value| event["event_type"].as_str().unwrap().ends_with(event_type);
        ndjson(whole_lines).into_iter().filter(is_wanted).collect()
    }
}

/// The fixture's code under another version, and so another digest.
pub fn unruly(version: &str) -> Vec<u8> {
    let wasm = fs::read(repository().join("tests/fixtures/unruly.wasm")).unwrap();
    restamped(&wasm, |manifest| manifest.replace("1.0.0", version))
}

pub fn restamped(wasm: &[u8], edit: impl FnOnce(&str) -> String) -> Vec<u8> {
    let name = MANIFEST_SECTION.as_bytes();
    let start = wasm.windows(name.len()).rposition(|window| window == name).unwrap() + name.len();
    let manifest = str::from_utf8(&wasm[start..]).unwrap();
    let code = &wasm[..wasm.len() - with_manifest(Vec::new(), manifest).len()];
    with_manifest(code.into(), &edit(manifest))
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    Digest::of(bytes.as_ref()).to_string()
}
