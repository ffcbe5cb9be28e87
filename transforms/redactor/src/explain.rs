//! Says which rule fired where, without showing what it found.

use std::fmt::Write;

use sealpipe_sdk::json::{Kind, Value};
use serde::Serialize;

use crate::markers::MASK;
use crate::memo::Memos;
use crate::pairs;
use crate::rules::{Action, Class, Rule, Rules};

const MAX_KEY_BYTES: usize = 128;
const MAX_PATH_BYTES: usize = 1024;

pub fn record(rule: &Rule, path: &str) -> Vec<u8> {
    #[derive(Serialize)]
    struct Record<'a> {
        rule: &'a str,
        class: Class,
        action: Option<Action>,
        path: &'a str,
    }
    let path = path.strip_prefix('.').unwrap_or(path);
    let record = Record { rule: &rule.id, class: rule.class, action: rule.action, path };
    serde_json::to_vec(&record).expect("strings are JSON")
}

/// Finds the paths of nodes that are asked for in document order, in one pass.
pub struct Locator<'v> {
    /// For each level: the container, its current child, that child's index, and the path's length.
    trail: Vec<(Value<'v>, Value<'v>, usize, usize)>,
    root: Value<'v>,
    path: String,
    /// The root is the array that holds fragments, which is no part of a path.
    skips_root: bool,
}

impl<'v> Locator<'v> {
    pub fn new(root: Value<'v>, skips_root: bool) -> Self {
        Self { trail: Vec::new(), root, path: String::new(), skips_root }
    }

    /// A key has the path of its value. A key that a text rule matches is shown masked.
    pub fn path(&mut self, rules: &Rules, memos: &mut Memos, position: usize) -> &str {
        let target = position + usize::from(self.root.at(position).kind() == Kind::Key);
        let mut level =
            self.trail.iter().take_while(|(_, child, ..)| holds(*child, target)).count();
        let mut container = level.checked_sub(1).map_or(self.root, |above| self.trail[above].1);
        let mut resume = self.trail.get(level).copied();
        self.trail.truncate(level);
        self.path.truncate(resume.map_or(self.path.len(), |(.., length)| length));
        while container.position() != target {
            let stride = usize::from(container.kind() == Kind::Object);
            let first = (container.at(container.position() + 1 + stride), 0);
            let (mut child, mut index) = resume.take().map_or(first, |(_, at, nth, _)| (at, nth));
            while !holds(child, target) {
                (child, index) = (child.at(child.end_position() + stride), index + 1);
            }
            self.trail.push((container, child, index, self.path.len()));
            let key = (stride == 1).then(|| child.at(child.position() - 1));
            match key.or_else(|| Some(pairs::attribute(child)?.0)) {
                _ if self.path.len() > MAX_PATH_BYTES || (level == 0 && self.skips_root) => {}
                Some(key)
                    if key.span().len() > MAX_KEY_BYTES || memos.name(rules, key).has_match =>
                {
                    self.path.extend([".", MASK]);
                }
                Some(key) => self.path.extend([".", &key.as_str().unwrap_or_default()]),
                None => write!(self.path, "[{index}]").expect("a string takes any text"),
            }
            (container, level) = (child, level + 1);
        }
        &self.path
    }
}

fn holds(value: Value<'_>, position: usize) -> bool {
    (value.position()..value.end_position()).contains(&position)
}
