//! Runs a module natively, for unit tests.

use sealpipe_json::{DocumentBuf, Indexer, MAX_DOCUMENT_BYTES};

use crate::{ConfigError, Effects, File, Setup, Transform, Verdict, digest, event, state};

/// The bytes of every HMAC key in a unit test.
pub const KEY: &[u8; 32] = &[b'k'; 32];

/// Configures a module from its options, given as JSON, and panics if it refuses them.
pub fn module<T: Transform>(options: &str) -> Harness<T> {
    setup(options)
        .start()
        .unwrap_or_else(|error| panic!("the module refused its options: {error:?}"))
}

/// For a module that needs files or key versions, or to see how it refuses its options.
pub fn setup(options: &str) -> TestSetup {
    TestSetup(Setup { options: options.to_owned(), ..Setup::default() })
}

pub struct TestSetup(Setup);

impl TestSetup {
    pub fn file(self, option_name: &str, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.with_file(option_name, path, contents.into(), false)
    }

    /// A document that the host would have verified.
    pub fn policy(self, option_name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.with_file(option_name, option_name, contents.into(), true)
    }

    fn with_file(mut self, option_name: &str, path: &str, contents: Vec<u8>, signed: bool) -> Self {
        let sha256 = digest::sha256(&contents).iter().map(|byte| format!("{byte:02x}")).collect();
        self.0.files.push(File {
            option_name: option_name.into(),
            path: path.into(),
            contents,
            sha256,
            signed,
        });
        self
    }

    pub fn key(mut self, name: &str, version: &str) -> Self {
        self.0.keys.push((name.into(), version.into()));
        self
    }

    /// The thread's state starts empty.
    pub fn start<T: Transform>(self) -> Result<Harness<T>, ConfigError> {
        state::native::reset();
        Ok(Harness { transform: T::configure(&self.0)?, indexer: Indexer::new(128) })
    }
}

pub struct Harness<T> {
    transform: T,
    indexer: Indexer,
}

/// What came of one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    pub verdict: Verdict,
    /// The event with its edits.
    pub text: String,
    /// Output names and records.
    pub emitted: Vec<(String, String)>,
    /// Names, rules and amounts.
    pub counts: Vec<(&'static str, String, u32)>,
}

impl<T: Transform> Harness<T> {
    /// Panics where the host would refuse: if the event, its edited form or a record is not a JSON object.
    pub fn apply(&mut self, event: &str) -> Applied {
        let batch = self.index(event.as_bytes(), "the event");
        let (batch, mut verdict, mut edited) = (batch.view(), Verdict::Keep, Vec::new());
        let effects = event::run(&mut self.transform, batch, |index, given, editor| {
            verdict = given;
            editor.write(batch.line(index), batch.root(index), &mut edited);
        });
        let text = self.checked(edited, "the edited event");
        let counts = effects
            .counts
            .iter()
            .map(|count| (count.name, count.rule.clone(), count.amount))
            .collect();
        Applied { verdict, text, emitted: self.emitted(effects), counts }
    }

    /// Fires every timer that is set, as the end of the input does. Returns output names and records.
    pub fn fire_timers(&mut self) -> Vec<(String, String)> {
        let mut effects = Effects::default();
        state::native::take_timers()
            .iter()
            .for_each(|timer| self.transform.fire(timer, &mut effects));
        self.emitted(effects)
    }

    fn emitted(&mut self, effects: Effects) -> Vec<(String, String)> {
        let outputs = self.transform.outputs();
        let emitted = effects.emitted.into_iter().map(|record| {
            assert!(
                outputs.contains(&record.output),
                "event {} emitted on an undeclared output",
                record.event
            );
            (record.output, self.checked(record.json, "an emitted record"))
        });
        emitted.collect()
    }

    fn checked(&mut self, json: Vec<u8>, what: &str) -> String {
        self.index(&json, what);
        String::from_utf8(json).expect("the index checked it")
    }

    fn index(&mut self, json: &[u8], what: &str) -> DocumentBuf {
        let mut documents = DocumentBuf::default();
        if let Err(error) =
            documents.push_with(&mut self.indexer, MAX_DOCUMENT_BYTES, |text| text.extend(json))
        {
            panic!("{what} is refused ({error}): {}", String::from_utf8_lossy(json));
        }
        documents
    }
}
