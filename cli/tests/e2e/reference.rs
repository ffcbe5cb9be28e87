//! The config's JSON Schema, and the manual's option tables.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use jsonschema::Validator;
use sealpipe_pipeline::{Document, config_schema, options_by_section};
use sealpipe_reference::{Tables, keep_current};
use serde_json::Value;

use crate::project::{Project, files_below, repository};

static SCHEMA: LazyLock<Validator> =
    LazyLock::new(|| jsonschema::validator_for(&config_schema()).unwrap());

/// Where a config, with its variables as they are written, breaks the schema.
pub fn schema_errors(path: &Path, text: &str) -> Vec<String> {
    let config = Document::unexpanded(path, text.as_bytes()).unwrap();
    SCHEMA.iter_errors(&config).map(|error| error.instance_path().to_string()).collect()
}

#[test]
fn the_reference_is_current() {
    let (sections, docs) = (options_by_section(), repository().join("docs"));
    let (tables, mut manual) = (Tables::new(&sections), String::new());
    for path in files_below(&docs).iter().filter(|path| path.extension().is_some_and(|e| e == "md"))
    {
        let page = path.strip_prefix(&docs).unwrap().to_str().unwrap();
        let filled = tables.fill(page, &fs::read_to_string(path).unwrap());
        let filled = filled.unwrap_or_else(|error| panic!("docs/{page}: {error}"));
        keep_current(path, &filled);
        manual += &filled;
    }
    let bare: Vec<_> = tables.without_doc_comment().collect();
    assert!(bare.is_empty(), "these options have no doc comment: {bare:#?}");
    for section in sections.keys().filter(|section| *section != "every.source") {
        assert!(tables.is_listed(section, &manual), "no page has `<!-- options: {section} -->`");
    }
}

#[test]
fn the_printed_schema_is_valid_draft_7() {
    let printed = Project::new("").sealpipe(&["schema"]).expect(0).stdout;
    let schema: Value = serde_json::from_str(&printed).unwrap();
    jsonschema::draft7::meta::validate(&schema).unwrap();
    assert_eq!(schema, config_schema());
}

#[test]
fn every_example_config_fits_the_schema() {
    let mut count = 0;
    for path in
        ["examples", "builder/template"].iter().flat_map(|d| files_below(&repository().join(d)))
    {
        let is_config = path.extension().is_some_and(|kind| kind == "toml" || kind == "yaml");
        let name = path.file_name().unwrap().to_string_lossy();
        let text = fs::read_to_string(&path).unwrap_or_default();
        let has_sinks = text.lines().any(|line| line.starts_with("[sinks.") || line == "sinks:");
        // Recipes hold Vector's configs too, which have the same shape.
        if is_config && has_sinks && !name.starts_with("vector") {
            assert_eq!(schema_errors(&path, &text), [""; 0], "{}", path.display());
            count += 1;
        }
    }
    assert!(count >= 15, "only {count} were found");
}

#[test]
fn the_schema_accepts_what_sealpipe_reads_and_marks_mistakes() {
    const SOURCE: &str = "sources.a = { type = 'stdin' }";
    const SINK: &str = "sinks.z = { type = 'console', inputs = ['a'] }";
    for (line, wrong_at) in [
        ("limits.max_depth = '${DEPTH:-64}'", None),
        ("limits.max_event_bytes = '1.5 MiB'", None),
        ("sinks.y = { type = '${SINK}', inputs = [], path = 'a' }", None),
        ("api.enabled = '${ON}'", None),
        ("sources.b = { type = 'stdin', max_length = 9, decoding.codec = 'text' }", None),
        (
            "sinks.y = { type = 'console', inputs = [], target = '${TO}', buffer.type = 'disk' }",
            None,
        ),
        ("transforms.t = { type = 'wasm', module = 'a.wasm', inputs = [], its_own = 1 }", None),
        ("transforms.t = { type = 'redactor', inputs = [], keys.digest.file = 'k' }", None),
        ("limits.max_depth = 'deep'", Some("/limits/max_depth")),
        ("limits.max_event_bytes = 'much'", Some("/limits/max_event_bytes")),
        ("datadir = 'data'", Some("")),
        ("sources.b = { type = 'file' }", Some("/sources/b")),
        ("sources.b = { type = 'fiel', include = [] }", Some("/sources/b/type")),
        ("sinks.y = { type = 'console', inputs = [], path = 'a' }", Some("/sinks/y")),
        ("sinks.y = { type = 'evidence', inputs = [], segment = {} }", Some("/sinks/y")),
        ("transforms.t = { type = 'wasm', inputs = [] }", Some("/transforms/t")),
        (
            "transforms.t = { type = 'redactor', inputs = [], content = 'kept' }",
            Some("/transforms/t/content"),
        ),
        ("transforms.t = { type = 'redactor', inputs = [], stores = {} }", Some("/transforms/t")),
        ("transforms.t = { type = 'chain-verifier', inputs = [] }", Some("/transforms/t")),
    ] {
        let errors = schema_errors(Path::new("a.toml"), &format!("{SOURCE}\n{SINK}\n{line}"));
        assert_eq!(errors, Vec::from_iter(wrong_at), "{line}");
    }
}
