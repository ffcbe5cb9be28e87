//! Resolves `inputs` into a graph, and refuses one that could lose or leak events.
//!
//! - No cycle, and no output that nobody reads, except those that the pipeline stores by itself.
//! - No path from a source to a sink without a redacting module, unless the sink allows it.
//! - No redactor upstream of a verifier.

use std::collections::BTreeSet;

use glob::Pattern;
use sealpipe_core::OptionError;
use sealpipe_policy::Role;

use crate::config::unknown;

pub const MAIN: &str = "";
pub const DROPPED: &str = "dropped";
pub const ALERTS: &str = "alerts";
pub const FINDINGS: &str = "findings";
/// Opens the name of a source that replays what a transform or sink rejected. No config name has a space.
pub const REPLAY_TO: &str = "to ";

/// These hold only codes, digests and bounded ids.
pub const CONTENT_FREE: [&str; 3] = [DROPPED, ALERTS, FINDINGS];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Source,
    /// A source of the pipeline's own audit events, which hold no content.
    Audit,
    Transform(Role),
    Sink {
        allow_unredacted: bool,
    },
}

impl Kind {
    pub fn section(self) -> &'static str {
        match self {
            Self::Source | Self::Audit => "sources",
            Self::Transform(_) => "transforms",
            Self::Sink { .. } => "sinks",
        }
    }
}

pub struct Node {
    pub name: String,
    pub kind: Kind,
    pub inputs: Vec<String>,
    /// Its named outputs, other than `dropped`.
    pub named_outputs: Vec<String>,
}

/// One output of one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub node: usize,
    pub output: String,
}

pub struct Topology {
    pub nodes: Vec<Node>,
    /// By node, the ports that it reads.
    pub reads: Vec<BTreeSet<Port>>,
}

impl Node {
    fn has_only_named_outputs(&self) -> bool {
        self.sorts_its_input() || self.kind == Kind::Transform(Role::Routes)
    }

    fn key(&self) -> String {
        format!("{}.{}", self.kind.section(), self.name)
    }

    /// Whether it is a source whose named outputs take the place of `NAME`.
    pub fn sorts_its_input(&self) -> bool {
        self.kind == Kind::Source && !self.named_outputs.is_empty()
    }

    fn outputs(&self) -> impl Iterator<Item = &str> {
        let has_main = !matches!(self.kind, Kind::Sink { .. }) && !self.has_only_named_outputs();
        let main = has_main.then_some(MAIN);
        main.into_iter().chain(self.named_outputs.iter().map(String::as_str)).chain([DROPPED])
    }
}

impl Topology {
    pub fn new(nodes: Vec<Node>) -> Result<Self, OptionError> {
        let mut topology = Self { reads: vec![BTreeSet::new(); nodes.len()], nodes };
        topology.refuse_routes_that_pass_for_records()?;
        topology.connect()?;
        topology.refuse_unread_outputs()?;
        topology.refuse_leaks()?;
        topology.refuse_verifying_redacted_events()?;
        Ok(topology)
    }

    /// `NAME` or `NAME.OUTPUT`, as `inputs` writes it.
    pub fn id(&self, port: &Port) -> String {
        let name = &self.nodes[port.node].name;
        if port.output == MAIN { name.clone() } else { format!("{name}.{}", port.output) }
    }

    pub fn unread_ports(&self) -> impl Iterator<Item = Port> {
        self.ports().filter(|port| !self.reads.iter().any(|reads| reads.contains(port)))
    }

    /// The names of the other transforms that come before a node, and of those that come after it.
    pub fn transforms_around(&self, name: &str) -> [BTreeSet<String>; 2] {
        let Some(node) = self.nodes.iter().position(|node| node.name == name) else {
            return Default::default();
        };
        let feeds =
            |from: usize, to: usize| from != to && self.upstream(to, |_| true).contains(&from);
        let transforms = || {
            self.nodes
                .iter()
                .enumerate()
                .filter(|(_, other)| matches!(other.kind, Kind::Transform(_)))
        };
        let named = |(_, other): (usize, &'_ Node)| other.name.clone();
        [
            transforms().filter(|(other, _)| feeds(*other, node)).map(named).collect(),
            transforms().filter(|(other, _)| feeds(node, *other)).map(named).collect(),
        ]
    }

    /// The sources whose events can reach a node.
    pub fn sources_of(&self, node: usize) -> impl Iterator<Item = usize> {
        self.upstream(node, |_| true)
            .into_iter()
            .filter(|&node| self.nodes[node].kind == Kind::Source)
    }

    /// A source may answer its callers only with findings that its own events can cause.
    pub fn check_response(&self, source: usize, output_id: &str) -> Result<(), OptionError> {
        let findings = self.ports().filter(|port| {
            port.output == FINDINGS && self.sources_of(port.node).any(|node| node == source)
        });
        let ids: Vec<_> = findings.map(|port| self.id(&port)).collect();
        if ids.iter().any(|id| id == output_id) {
            return Ok(());
        }
        let error = unknown(
            "respond_with",
            "findings output downstream named",
            output_id,
            ids.iter().map(String::as_str),
        );
        Err(error.within(&self.nodes[source].key()))
    }

    /// Every node, each after all that feed it.
    pub fn upstream_first(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.nodes.len()).collect();
        order.sort_by_cached_key(|&node| self.upstream(node, |_| true).len());
        order
    }

    pub fn ports(&self) -> impl Iterator<Item = Port> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(node, spec)| {
            spec.outputs().map(move |output| Port { node, output: output.into() })
        })
    }

    /// The node and all that reach it through ports which `follow` accepts.
    fn upstream(&self, node: usize, follow: impl Fn(&Port) -> bool) -> BTreeSet<usize> {
        let (mut found, mut waiting) = (BTreeSet::from([node]), vec![node]);
        while let Some(node) = waiting.pop() {
            let feeders = self.reads[node].iter().filter(|port| follow(port)).map(|port| port.node);
            waiting.extend(feeders.filter(|feeder| found.insert(*feeder)));
        }
        found
    }

    fn connect(&mut self) -> Result<(), OptionError> {
        let mut links = Vec::new();
        for (reader, node) in self.nodes.iter().enumerate() {
            if node.inputs.is_empty() && !matches!(node.kind, Kind::Source | Kind::Audit) {
                return Err(OptionError::new(
                    format!("{}.inputs", node.key()),
                    "it is empty",
                    "name a source or a transform",
                ));
            }
            for (at, input) in node.inputs.iter().enumerate() {
                let key = format!("{}.inputs[{at}]", node.key());
                for port in self.resolve(input, Some(reader)).map_err(|error| error.within(&key))? {
                    // `*.dropped` means all the rejects that this reader can take without a loop.
                    let may_skip = is_wildcard(input) && port.output == DROPPED;
                    links.push((may_skip, reader, port, key.clone()));
                }
            }
        }
        links.sort_by_key(|(may_skip, ..)| *may_skip);
        for (may_skip, reader, port, key) in links {
            if !self.upstream(port.node, |_| true).contains(&reader) {
                self.reads[reader].insert(port);
            } else if !may_skip {
                let problem = format!("reading \"{}\" makes a loop", self.id(&port));
                return Err(OptionError::new(
                    key,
                    problem,
                    "read from a component further upstream",
                ));
            }
        }
        Ok(())
    }

    /// A wildcard never spans the dot, so `app*` takes no `.dropped`, and never matches its own reader.
    pub fn resolve(&self, input: &str, reader: Option<usize>) -> Result<Vec<Port>, OptionError> {
        let (name, output) = input.split_once('.').unwrap_or((input, MAIN));
        let matches = |pattern: &str, text: &str| {
            Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text))
        };
        let wanted = |port: &Port| {
            matches(name, &self.nodes[port.node].name)
                && (output == MAIN) == (port.output == MAIN)
                && matches(output, &port.output)
                && !(is_wildcard(input) && Some(port.node) == reader)
        };
        let ports: Vec<_> = self.ports().filter(wanted).collect();
        if ports.is_empty() {
            let ids: Vec<_> = self
                .ports()
                .filter(|port| Some(port.node) != reader)
                .map(|port| self.id(&port))
                .collect();
            let is_meant = |node: &&Node| node.name == input && node.has_only_named_outputs();
            if let Some(source) = self.nodes.iter().find(is_meant) {
                let ids = source.named_outputs.iter().map(|output| format!("\"{input}.{output}\""));
                let fix = format!("read one or more of: {}", Vec::from_iter(ids).join(", "));
                return Err(OptionError::new(
                    "",
                    format!("\"{input}\" has only named outputs"),
                    fix,
                ));
            }
            let what = if is_wildcard(input) { "output that matches" } else { "output named" };
            return Err(unknown("", what, input, ids.iter().map(String::as_str)));
        }
        Ok(ports)
    }

    /// The config names a router's outputs, and events on one of these would escape the leak check.
    fn refuse_routes_that_pass_for_records(&self) -> Result<(), OptionError> {
        for (_, node) in self.of_kind(Kind::Transform(Role::Routes)) {
            if let Some(name) =
                node.named_outputs.iter().find(|name| CONTENT_FREE.contains(&name.as_str()))
            {
                let problem = format!(
                    "an output named \"{name}\" is for records with no content, not for events"
                );
                return Err(OptionError::new(node.key(), problem, "give the route another name"));
            }
        }
        Ok(())
    }

    fn refuse_unread_outputs(&self) -> Result<(), OptionError> {
        let reports_findings = |port: &Port| {
            self.nodes[port.node].named_outputs.iter().any(|output| output == FINDINGS)
        };
        let is_read = |node: usize| {
            self.reads.iter().flatten().any(|port| port.node == node && carries_content(port))
        };
        let may_go_unread = |port: &Port| match port.output.as_str() {
            DROPPED | ALERTS => true,
            // Such a source refuses the input that would go there.
            _ if self.nodes[port.node].sorts_its_input() => is_read(port.node),
            MAIN => reports_findings(port),
            _ => false,
        };
        let Some(port) = self.unread_ports().find(|port| !may_go_unread(port)) else {
            return Ok(());
        };
        let id = self.id(&port);
        Err(OptionError::new(
            self.nodes[port.node].key(),
            format!("nothing reads \"{id}\", so its events would be lost"),
            format!(
                "add \"{id}\" to the `inputs` of a transform or a sink; a sink of type \"blackhole\" discards on purpose"
            ),
        ))
    }

    /// A source whose events reach the node without passing a redacting module.
    pub fn raw_source(&self, node: usize) -> Option<usize> {
        let is_source =
            |node: &Node| node.kind == Kind::Source && !node.name.starts_with(REPLAY_TO);
        self.upstream(node, |port| self.may_be_raw(port))
            .into_iter()
            .find(|&node| is_source(&self.nodes[node]))
    }

    /// Whether a sink may read it without `allow_unredacted`.
    pub fn is_redacted(&self, port: &Port) -> bool {
        !self.may_be_raw(port) || self.raw_source(port.node).is_none()
    }

    fn may_be_raw(&self, port: &Port) -> bool {
        carries_content(port) && self.nodes[port.node].kind != Kind::Transform(Role::Redacts)
    }

    fn refuse_leaks(&self) -> Result<(), OptionError> {
        for (sink, node) in self.of_kind(Kind::Sink { allow_unredacted: false }) {
            if let Some(source) = self.raw_source(sink) {
                return Err(OptionError::new(
                    format!("{}.inputs", node.key()),
                    format!(
                        "events from \"{}\" reach this sink without passing a redacting module",
                        self.nodes[source].name
                    ),
                    "put a transform of type \"redactor\" before it, or set `allow_unredacted = true` on the sink",
                ));
            }
        }
        Ok(())
    }

    /// A redacting module whose events can reach the node.
    pub fn redactor_before(&self, node: usize) -> Option<&Node> {
        let feeders =
            self.upstream(node, carries_content).into_iter().filter(|feeder| *feeder != node);
        feeders
            .map(|feeder| &self.nodes[feeder])
            .find(|feeder| feeder.kind == Kind::Transform(Role::Redacts))
    }

    fn refuse_verifying_redacted_events(&self) -> Result<(), OptionError> {
        for (verifier, node) in self.of_kind(Kind::Transform(Role::Verifies)) {
            if let Some(redactor) = self.redactor_before(verifier) {
                return Err(OptionError::new(
                    format!("{}.inputs", node.key()),
                    format!(
                        "\"{}\" redacts events before they are verified, which would cause false findings",
                        redactor.name
                    ),
                    "verify first, then redact",
                ));
            }
        }
        Ok(())
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter(move |(_, node)| node.kind == kind)
    }
}

pub fn carries_content(port: &Port) -> bool {
    !CONTENT_FREE.contains(&port.output.as_str())
}

pub fn is_wildcard(input: &str) -> bool {
    input.contains(['*', '?', '['])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is `name<input,input`. A name's first letter gives its kind.
    fn topology(spec: &str) -> Result<Topology, OptionError> {
        let node = |word: &str| {
            let (name, inputs) = word.split_once('<').unwrap_or((word, ""));
            let kind = match &name[..1] {
                "i" | "s" => Kind::Source,
                "t" => Kind::Transform(Role::Transforms),
                "r" => Kind::Transform(Role::Redacts),
                "d" | "b" => Kind::Transform(Role::Routes),
                "v" => Kind::Transform(Role::Verifies),
                letter => Kind::Sink { allow_unredacted: letter == "u" },
            };
            let named_outputs = match &name[..1] {
                "d" => vec!["a".into(), "_unmatched".into()],
                "s" => vec!["logs".into(), "traces".into()],
                letter => Vec::from_iter("vb".contains(letter).then(|| FINDINGS.into())),
            };
            Node {
                name: name.into(),
                kind,
                inputs: inputs.split_terminator(',').map(String::from).collect(),
                named_outputs,
            }
        };
        Topology::new(spec.split(' ').map(node).collect())
    }

    #[test]
    fn a_graph_that_could_lose_or_leak_is_refused() {
        for (spec, want) in [
            ("in r<in out<r", None),
            ("in unsafe<in", None),
            ("in v<in out<v.findings", None),
            ("in r<in out<r out2<*.dropped out3<*.dropped", None),
            ("s r<s.logs,s.traces out<r", None),
            ("s r<s.traces out<r", None),
            ("s r<s.logs out<r,s.traces", Some("without passing a redacting module")),
            ("s out<s.*", Some("without passing a redacting module")),
            ("s unsafe<s", Some("has only named outputs")),
            ("s out<s.dropped", Some("nothing reads \"s.logs\"")),
            ("in r<in deal<r out<deal.*", None),
            (
                "in deal<in r<deal.a out<r,deal._unmatched",
                Some("without passing a redacting module"),
            ),
            ("in deal<in unsafe<deal.a", Some("nothing reads \"deal._unmatched\"")),
            ("in deal<in unsafe<deal", Some("has only named outputs")),
            (
                "in r<in deal<r v<deal.a out<deal._unmatched,v.findings",
                Some("before they are verified"),
            ),
            ("in bad<in out<bad.findings", Some("records with no content")),
            ("in t<in out<t", Some("without passing a redacting module")),
            ("in r<in t<r,in out<t", Some("without passing a redacting module")),
            ("in r<in out<*", Some("without passing a redacting module")),
            ("in r<in v<r out<v.findings", Some("before they are verified")),
            ("in v<in r<v out<r", Some("nothing reads \"v.findings\"")),
            ("in in2 unsafe<in", Some("nothing reads \"in2\"")),
            ("in t<in,t2 t2<t unsafe<t2", Some("makes a loop")),
            ("in unsafe<in,unsafe.dropped", Some("makes a loop")),
            ("in unsafe<in,x*", Some("no output that matches")),
            ("in unsafe<in out<unsafe", Some("no output named")),
        ] {
            let problem = topology(spec).err().map(|error| error.problem);
            assert_eq!(problem.is_some(), want.is_some(), "{spec}: {problem:?}");
            assert!(problem.unwrap_or_default().contains(want.unwrap_or_default()), "{spec}");
        }
    }

    #[test]
    fn a_wildcard_stays_on_its_side_of_the_dot_and_makes_no_loop() {
        let topology = topology("in1 in2 r<in* out<r t<*.dropped out2<t").unwrap();
        let reads = |node: usize| {
            topology.reads[node].iter().map(|port| topology.id(port)).collect::<Vec<_>>()
        };
        assert_eq!(reads(2), ["in1", "in2"]);
        assert_eq!(reads(4), ["in1.dropped", "in2.dropped", "r.dropped", "out.dropped"]);
        assert_eq!(topology.upstream_first(), [0, 1, 2, 3, 4, 5]);
    }
}
