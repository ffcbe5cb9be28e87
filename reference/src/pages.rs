//! Fills the option tables of the manual.
//!
//! A table stands between `<!-- options: KEY -->` and `<!-- /options -->`, and lists the options
//! inside `KEY`. `only` or `except`, and then some of those options, may follow the key.

use std::fmt::Write;

use serde_json::Value;

use crate::map_links;
use crate::rows::{Row, rows};

const START: &str = "<!-- options: ";
const END: &str = "<!-- /options -->";

pub struct Tables(Vec<Row>);

impl Tables {
    /// From schemas by key, such as `sources.file`.
    pub fn new<'a>(sections: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Self {
        let mut all = Vec::new();
        sections.into_iter().for_each(|(key, schema)| rows(key, schema, &mut all));
        Self(all)
    }

    pub fn without_doc_comment(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|row| row.meaning.is_empty()).map(|row| row.key.as_str())
    }

    /// Whether some table of this text lists options of `section`, or there are none to list.
    pub fn is_listed(&self, section: &str, text: &str) -> bool {
        text.contains(&format!("{START}{section} "))
            || !self.0.iter().any(|row| is_within(&row.key, section))
    }

    /// The text of a page with fresh tables. `page` is its path from `docs/`.
    pub fn fill(&self, page: &str, text: &str) -> Result<String, String> {
        let (mut filled, mut lines) = (String::new(), text.split_inclusive('\n'));
        let mut is_code = false;
        while let Some(line) = lines.next() {
            filled += line;
            is_code ^= line.starts_with("```");
            if let Some(marker) = line.strip_prefix(START).filter(|_| !is_code) {
                let marker = marker.trim_end().trim_end_matches("-->");
                let end = lines.find(|line| line.starts_with("<!--"));
                let end = end.filter(|line| line.starts_with(END));
                filled += &self.table(page, marker)?;
                filled += end.ok_or(format!("`{START}{marker}-->` has no `{END}`"))?;
            }
        }
        Ok(filled)
    }

    fn table(&self, page: &str, marker: &str) -> Result<String, String> {
        let words: Vec<_> = marker.split_whitespace().collect();
        let within = format!("{}.", words.first().unwrap_or(&""));
        let mut rows: Vec<_> =
            self.0.iter().filter_map(|row| Some((row.key.strip_prefix(&within)?, row))).collect();
        let named = words.get(2..).unwrap_or_default();
        if let Some(name) = named.iter().find(|name| !rows.iter().any(|row| is_within(row.0, name)))
        {
            return Err(format!("there is no option `{within}{name}`"));
        }
        let place = |key: &str| named.iter().position(|name| is_within(key, name));
        match words.get(1).copied() {
            None => {}
            Some("except") => rows.retain(|(key, _)| place(key).is_none()),
            Some("only") => {
                rows.retain(|(key, _)| place(key).is_some());
                rows.sort_by_key(|(key, _)| place(key));
            }
            Some(word) => return Err(format!("`{word}` is neither `only` nor `except`")),
        }
        if rows.is_empty() {
            return Err(format!("`{}` has no options", marker.trim()));
        }
        let mut table = "| Option | Type | Default | Meaning |\n|---|---|---|---|\n".to_owned();
        for (key, row) in rows {
            let [kind, default, meaning] =
                [&row.kind, &row.default, &row.meaning].map(|text| cell(page, text));
            let _ = writeln!(table, "| `{key}` |{kind}|{default}|{meaning}|");
        }
        Ok(table)
    }
}

fn is_within(key: &str, table: &str) -> bool {
    key.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn cell(page: &str, text: &str) -> String {
    let text = map_links(text, |words, target| format!("[{words}]({})", from_page(page, target)));
    if text.is_empty() { " ".into() } else { format!(" {} ", text.replace('|', "\\|")) }
}

/// A link from `docs/`, as that page has to write it.
fn from_page(page: &str, target: &str) -> String {
    let folder = &page[..page.rfind('/').map_or(0, |slash| slash + 1)];
    match (target.strip_prefix(page), target.strip_prefix(folder)) {
        _ if target.contains("://") => target.into(),
        (Some(heading), _) if heading.starts_with('#') => heading.into(),
        (_, Some(neighbour)) => neighbour.into(),
        _ => "../".repeat(folder.matches('/').count()) + target,
    }
}
