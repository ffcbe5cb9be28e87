//! A plan's graph in Mermaid's flowchart syntax.

use std::fmt::Write;

use crate::Plan;
use crate::topology::{Kind, MAIN, carries_content};

impl Plan {
    /// Thick red arrows carry events that are not redacted yet, and dotted ones carry no content.
    pub fn mermaid(&self) -> String {
        let (topology, mut text) = (&self.topology, "flowchart LR\n".to_owned());
        let order = topology.upstream_first();
        // Ids are numbers, since a name such as `end` is one of Mermaid's words.
        for &index in &order {
            let (node, spec) = (&topology.nodes[index], &self.specs[&topology.nodes[index].name]);
            let version = spec.module.as_ref().map(|module| format!(" {}", module.version));
            let what = spec.type_name() + &version.unwrap_or_default();
            let (open, close) = match node.kind {
                Kind::Source | Kind::Audit => ("([", "])"),
                Kind::Transform(_) => ("[", "]"),
                Kind::Sink { .. } => ("[(", ")]"),
            };
            let (name, what) = (escaped(&node.name), escaped(&what));
            let _ = writeln!(text, "  n{index}{open}\"{name}<br/>{what}\"{close}");
        }
        let links = order.iter().flat_map(|&to| topology.reads[to].iter().map(move |at| (at, to)));
        let mut unredacted = Vec::new();
        for (number, (port, reader)) in links.enumerate() {
            let arrow = match (carries_content(port), topology.is_redacted(port)) {
                (false, _) => "-.->",
                (true, true) => "-->",
                (true, false) => {
                    unredacted.push(number.to_string());
                    "==>"
                }
            };
            let label = (port.output != MAIN).then(|| format!("|\"{}\"|", escaped(&port.output)));
            let _ =
                writeln!(text, "  n{} {arrow}{} n{reader}", port.node, label.unwrap_or_default());
        }
        if !unredacted.is_empty() {
            let _ = writeln!(text, "  linkStyle {} stroke:red", unredacted.join(","));
        }
        text
    }
}

/// Mermaid reads a label as Markdown and HTML. Inside a word, `_`, `-` and `.` mean nothing to either.
fn escaped(label: &str) -> String {
    let chars: Vec<_> = label.chars().collect();
    let is_plain = |at: usize| chars.get(at).is_some_and(char::is_ascii_alphanumeric);
    let escape = |(at, &c): (usize, &char)| {
        let is_inside = at > 0 && is_plain(at - 1) && is_plain(at + 1);
        match is_plain(at) || (is_inside && "_-. ".contains(c)) {
            true => c.to_string(),
            false => format!("#{};", u32::from(c)),
        }
    };
    chars.iter().enumerate().map(escape).collect()
}

#[test]
fn a_label_stays_text() {
    for (label, want) in [
        ("http_server 1.0.0-rc", "http_server 1.0.0-rc"),
        ("_a_", "#95;a#95;"),
        ("\"]\n<b>`#", "#34;#93;#10;#60;b#62;#96;#35;"),
    ] {
        assert_eq!(escaped(label), want);
    }
}
