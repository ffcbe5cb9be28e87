//! A scratch folder with a config in it, and ways to run sealpipe there.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const CONFIG: &str = "pipeline.toml";
/// Only a hung test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Project(TempDir);

/// A finished command.
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running pipeline, killed when dropped. Its stderr is in `stderr.log`.
pub struct Running(pub Child);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl Project {
    pub fn new(config: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write(CONFIG, config);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn append(&self, name: &str, contents: impl AsRef<[u8]>) {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(contents.as_ref()).unwrap();
    }

    /// Empty if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        ndjson(&self.read(name))
    }

    /// One field of every event in a file.
    pub fn column(&self, name: &str, field: &str) -> Vec<Value> {
        self.events(name).iter().map(|event| event[field].clone()).collect()
    }

    /// Whether any file below the folder, other than those named, holds the text.
    pub fn leaks(&self, text: &str, except: &[&str]) -> bool {
        let files = files_below(self.0.path())
            .into_iter()
            .filter(|path| !except.iter().any(|name| *path == self.path(name)));
        files
            .into_iter()
            .any(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sealpipe"));
        let home = Path::new(env!("CARGO_TARGET_TMPDIR"));
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", home.join("cache")).env("XDG_STATE_HOME", home.join("state"));
        command.env("COSIGN_PASSWORD", "test").env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    pub fn sealpipe(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    pub fn pipe(&self, arguments: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
        let mut input = tempfile::NamedTempFile::new().unwrap();
        input.write_all(stdin.as_ref()).unwrap();
        self.command(arguments).stdin(input.reopen().unwrap()).output().unwrap().into()
    }

    /// Runs the config to the end of its input, which must succeed.
    #[track_caller]
    pub fn run_once(&self) -> Ran {
        self.check_schema();
        self.sealpipe(&["run", CONFIG, "--once"]).expect(0)
    }

    /// An editor must accept each config that these tests run.
    #[track_caller]
    fn check_schema(&self) {
        let errors = crate::reference::schema_errors(CONFIG.as_ref(), &self.read(CONFIG));
        assert!(errors.is_empty(), "the config breaks its JSON Schema at {errors:?}");
    }

    pub fn start(&self) -> Running {
        self.check_schema();
        self.spawn(self.command(&["run", CONFIG]))
    }

    pub fn spawn(&self, mut command: Command) -> Running {
        let log = File::options().create(true).append(true).open(self.path("stderr.log")).unwrap();
        Running(command.stderr(log).spawn().unwrap())
    }

    /// Signs a file with `KEY.key`, which is made first if need be.
    pub fn sign(&self, key: &str, file: &str) {
        if !self.path(&format!("{key}.key")).exists() {
            self.sealpipe(&["keygen", "--output-key-prefix", key]).expect(0);
        }
        self.sealpipe(&["sign", "--key", &format!("{key}.key"), file]).expect(0);
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < PATIENCE, "never saw: {what}\n{}", self.read("stderr.log"));
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub fn wait_for_lines(&self, name: &str, lines: usize) {
        self.wait_until(&format!("{lines} lines in {name}"), || {
            self.read(name).matches('\n').count() >= lines
        });
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(text, || self.read("stderr.log").contains(text));
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        self
    }

    /// The count on one line of the summary.
    pub fn count(&self, line: &str) -> Option<u64> {
        self.stderr
            .lines()
            .find_map(|text| text.trim_start().strip_prefix(line)?.trim().parse().ok())
    }
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Sends SIGTERM, and returns the exit status.
    pub fn stop(mut self) -> i32 {
        self.signal(Signal::TERM);
        self.0.wait().unwrap().code().unwrap_or(-1)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn ndjson(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

pub fn files_below(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| !path.ends_with("control.sock"));
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}
