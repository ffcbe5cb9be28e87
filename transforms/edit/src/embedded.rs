//! `parse_json` and `merge_json`. The JSON goes into the event as it was written, less its line breaks.

use std::collections::HashSet;

use sealpipe_sdk::json::{Document, Editor, Indexer, Kind, Value};
use sealpipe_sdk::{ConfigError, Reason};

use crate::container::INCOMPLETE_LINE;
use crate::draft::Draft;
use crate::options::Options;
use crate::path::{Member, Path};

/// With the longest path, this stays within the host's default limit.
const MAX_DEPTH: usize = 100;
const CONFLICTS: &str = "merge_conflicts";

pub struct Embedded {
    parse: Vec<Path>,
    merge: Option<Path>,
    parser: Parser,
}

struct Parser {
    indexer: Indexer,
    is_required: bool,
    /// Whether the text is a container's line.
    may_be_a_part: bool,
}

impl Embedded {
    pub fn new(options: &Options) -> Result<Self, ConfigError> {
        let parse = options.parse_json.iter().map(|path| Path::parse("parse_json", path));
        let merge = options.merge_json.as_ref().map(|path| Path::parse("merge_json", path));
        if options.require_json && options.parse_json.is_empty() && merge.is_none() {
            let fix = "add `parse_json` or `merge_json`, or remove it";
            return Err(ConfigError::new("require_json", "no field is parsed", fix));
        }
        let parser = Parser {
            indexer: Indexer::new(MAX_DEPTH),
            is_required: options.require_json,
            may_be_a_part: options.unwrap,
        };
        Ok(Self { parse: parse.collect::<Result<_, _>>()?, merge: merge.transpose()?, parser })
    }

    pub fn apply(&mut self, draft: &mut Draft<'_>) -> Result<(), Reason> {
        for path in &self.parse {
            draft.step(|root, editor| {
                let Some(Member { value, .. }) = path.find(root) else { return Ok(()) };
                let text = value.decoded();
                if let Some(document) = self.parser.parse(path, value, &text, b"{[")? {
                    editor.replace(value, document.root().raw());
                }
                Ok(())
            })?;
        }
        let Some(path) = &self.merge else { return Ok(()) };
        draft.step(|root, editor| {
            let Some(field) = path.find(root) else { return Ok(()) };
            let text = field.value.decoded();
            let document = self.parser.parse(path, field.value, &text, b"{")?;
            let inner = document.as_ref().map_or(field.value, Document::root);
            if inner.kind() == Kind::Object {
                merge(root, field, inner, editor);
            }
            Ok(())
        })
    }
}

impl Parser {
    /// `None` for a value that is to stay as it is.
    fn parse<'a>(
        &mut self,
        path: &Path,
        value: Value<'_>,
        text: &'a [u8],
        openers: &[u8],
    ) -> Result<Option<Document<'a>>, Reason> {
        if value.kind() != Kind::String {
            return Ok(None);
        }
        let text = text.trim_ascii();
        let parsed = text
            .first()
            .filter(|first| openers.contains(first))
            .and_then(|_| self.indexer.parse(text).ok());
        let refuse =
            |code, problem| Err(Reason::new(code, format!("`{}` {problem}", path.0.join("."))));
        match parsed.filter(|document| document.facts.duplicate_key.is_none()) {
            Some(document) => Ok(Some(document)),
            None if self.is_required => {
                refuse("malformed_json", "does not hold the JSON that `require_json` asks for")
            }
            None if self.may_be_a_part && is_end_of_json(text) => refuse(
                INCOMPLETE_LINE,
                "holds the end of some JSON, so the line's first parts are missing",
            ),
            None => Ok(None),
        }
    }
}

/// A line's last part has no mark, and without the keys before it a prompt would pass for a log message.
fn is_end_of_json(text: &[u8]) -> bool {
    let count = |wanted| text.iter().filter(|byte| **byte == wanted).count();
    text.ends_with(b"}") && text.contains(&b'"') && count(b'}') > count(b'{')
}

fn merge(root: Value<'_>, field: Member<'_>, inner: Value<'_>, editor: &mut Editor) {
    let others = root.members().filter(|(_, value)| value.position() != field.value.position());
    let taken: HashSet<_> = others.map(|(key, _)| key.decoded()).collect();
    let (mut lifted, mut conflicts) = (Vec::with_capacity(inner.raw().len()), Vec::new());
    for (key, value) in inner.members() {
        let is_conflict = taken.contains(&key.decoded());
        for part in [b",", key.raw(), b":", value.raw()] {
            if is_conflict { &mut conflicts } else { &mut lifted }.extend_from_slice(part);
        }
    }
    if let Some(conflicts) = conflicts.get(1..) {
        // An earlier merge, or the JSON itself, may have used the name.
        let keys = root.members().chain(inner.members()).map(|(key, _)| key.decoded());
        let alike = keys.filter(|key| key.starts_with(CONFLICTS.as_bytes()));
        let length = alike.map(|key| key.len() + 1).max().unwrap_or_default();
        let name = CONFLICTS.to_owned() + &"_".repeat(length.saturating_sub(CONFLICTS.len()));
        lifted.extend([b",\"", name.as_bytes(), b"\":{", conflicts, b"}"].concat());
    }
    editor.remove(field.object, field.value);
    let closer = root.span().end - 1;
    if let Some(members) = lifted.get(usize::from(taken.is_empty())..) {
        editor.splice_with(closer..closer, |text| text.extend_from_slice(members));
    }
}
