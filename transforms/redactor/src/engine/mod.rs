//! Redacts one document: an event, the JSON in one of its strings, or the subject of a preview.

mod evidence;
mod picks;
mod strings;

use sealpipe_evidence::canonical::{self, Error};
use sealpipe_sdk::json::{Editor, Indexer, Node, Value};
use sealpipe_sdk::search::FoundInBatch;
use sealpipe_sdk::{ConfigError, Setup};

use crate::explain::Locator;
use crate::fields::{Context, Findings, Walk};
use crate::markers;
use crate::memo::Memos;
use crate::options::{Options, Profile};
use crate::rules::Rules;

const MAX_PREVIEW_CHARS: usize = 4096;

pub struct Engine {
    pub rules: Rules,
    pub explains: bool,
    key_version: String,
    preview_chars: usize,
    /// Whether evidence fields include a length and a key version, which the control's lack.
    describes_evidence: bool,
}

/// What lasts from event to event, to save time.
pub struct Workspace {
    memos: Memos,
    spare_findings: Vec<Findings>,
    hits: Vec<Hit>,
    indexer: Indexer,
    canonical: canonical::Writer,
    buffer: Vec<u8>,
    nodes: Vec<Node>,
    preview: Vec<u8>,
    spare_editor: Editor,
    /// How many digests the event has been given.
    digests: usize,
}

pub struct Hit {
    pub rule: usize,
    /// In the innermost document that is still being redacted.
    node: usize,
    /// Only when explaining.
    pub path: Option<String>,
}

/// The redaction of one document.
struct Pass<'a, 'v> {
    engine: &'a Engine,
    workspace: &'a mut Workspace,
    root: Value<'v>,
    /// Ordered by node.
    matches: &'a [FoundInBatch],
    context: Context,
    editor: &'a mut Editor,
    /// How many strings hold it.
    nesting: usize,
}

impl Default for Workspace {
    fn default() -> Self {
        Self {
            memos: Memos::default(),
            spare_findings: Vec::new(),
            hits: Vec::new(),
            // It reads only text whose depth is already bounded.
            indexer: Indexer::new(usize::MAX),
            canonical: canonical::Writer::default(),
            buffer: Vec::new(),
            nodes: Vec::new(),
            preview: Vec::new(),
            spare_editor: Editor::default(),
            digests: 0,
        }
    }
}

impl Engine {
    pub fn new(options: &Options, setup: &Setup) -> Result<Self, ConfigError> {
        let key_version = setup.key_version(markers::KEY_NAME).unwrap_or("1");
        if key_version.len() > markers::MAX_VERSION_BYTES
            || !key_version.as_bytes().iter().all(markers::is_version_byte)
        {
            let fix = "use up to 64 letters, digits, `.`, `_` and `-`";
            return Err(ConfigError::new(
                "keys.digest.version",
                "it cannot stand in a digest",
                fix,
            ));
        }
        if options.preview_chars > MAX_PREVIEW_CHARS {
            let fix = format!("use at most {MAX_PREVIEW_CHARS}, or `content = \"keep\"`");
            return Err(ConfigError::new("preview_chars", "too long for a preview", fix));
        }
        Ok(Self {
            rules: Rules::compile(options, setup)?,
            explains: options.explain,
            key_version: key_version.into(),
            preview_chars: options.preview_chars,
            describes_evidence: options.profile != Profile::RecursiveV2,
        })
    }

    /// Puts an event's edits in `editor`, and returns the hits behind them.
    pub fn redact<'w>(
        &self,
        root: Value<'_>,
        matches: &[FoundInBatch],
        workspace: &'w mut Workspace,
        editor: &mut Editor,
    ) -> Result<&'w [Hit], Error> {
        workspace.hits.clear();
        workspace.digests = 0;
        let context = Context { path: self.rules.paths.start, ..Context::default() };
        Pass { engine: self, workspace, root, matches, context, editor, nesting: 0 }.run(false)?;
        Ok(&workspace.hits)
    }
}

impl Pass<'_, '_> {
    fn run(mut self, holds_fragments: bool) -> Result<(), Error> {
        let mut findings = self.workspace.spare_findings.pop().unwrap_or_default();
        let (rules, first_hit) = (&self.engine.rules, self.workspace.hits.len());
        let (memos, root, matches) = (&mut self.workspace.memos, self.root, self.matches);
        Walk { rules, memos, root, matches, findings: &mut findings }.run(self.context);
        if !findings.picks.is_empty() {
            self.replace_picks(&mut findings.picks)?;
        }
        if !(matches.is_empty() && findings.chunks.is_empty() && findings.commands.is_empty()) {
            self.scrub_values(&mut findings)?;
        }
        if !findings.keys.is_empty() {
            self.scrub_keys(&findings);
        }
        if self.engine.explains {
            self.locate_hits(first_hit, holds_fragments);
        }
        self.workspace.spare_findings.push(findings);
        Ok(())
    }

    fn hit(&mut self, rule: usize, node: usize) {
        self.workspace.hits.push(Hit { rule, node, path: None });
    }

    /// Makes the hits since `first`, which are in a document that `node` holds, hits on that node.
    fn adopt_hits(&mut self, first: usize, node: usize) {
        self.workspace.hits[first..].iter_mut().for_each(|hit| hit.node = node);
    }

    #[inline(never)]
    fn locate_hits(&mut self, first: usize, holds_fragments: bool) {
        let Workspace { hits, memos, .. } = self.workspace;
        hits[first..].sort_by_key(|hit| hit.node);
        let mut locator = Locator::new(self.root, holds_fragments);
        for hit in &mut hits[first..] {
            let path = locator.path(&self.engine.rules, memos, hit.node);
            hit.path = Some([path, hit.path.as_deref().unwrap_or_default()].concat());
        }
    }
}
