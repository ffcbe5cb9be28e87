//! Walks a document and decides which field rule, if any, picks each value.
//!
//! - There is no recursion, and nothing is allocated once the lists have grown.
//! - A scalar whose name means nothing costs one memo lookup.
//! - A picked value is not entered.

use std::collections::BTreeMap;

use sealpipe_sdk::json::{Kind, Value};
use sealpipe_sdk::search::FoundInBatch;

use crate::memo::{Memos, Name};
use crate::pairs::{self, Role};
use crate::rules::{Action, PathState, Rule, RuleBits, Rules, Scopes, Type, indices};

/// A flattened key is marked only by a sibling that shares one of its last few prefixes.
const MAX_PREFIXES: usize = 8;

/// What a value inherits from all that stands above it.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// The exceptions in force.
    pub exceptions: RuleBits,
    pub off: RuleBits,
    pub path: PathState,
    pub scopes: Scopes,
    /// Which of several interleaved streams it belongs to.
    pub lane: u32,
}

/// A value that a rule has picked. Nodes are given by position.
#[derive(Clone, Copy)]
pub struct Pick {
    pub rule: usize,
    /// For an OTLP attribute, its `AnyValue`.
    pub value: usize,
    /// The container that holds it.
    pub parent: usize,
    pub context: Context,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    /// Chunks with the same stream are joined: a lane and the hash of a key.
    pub stream: (u32, u32),
    pub value: usize,
}

#[derive(Default)]
pub struct Findings {
    pub picks: Vec<Pick>,
    pub chunks: Vec<Chunk>,
    /// The context of each value that has text matches, and of each chunk.
    pub contexts: Vec<(usize, Context)>,
    /// Objects and their keys that text rules match, with the exceptions in force.
    pub keys: Vec<(usize, usize, RuleBits)>,
    pending: Vec<Pending>,
    members: Vec<Member>,
}

/// A container that is yet to be visited.
#[derive(Clone, Copy)]
struct Pending {
    position: usize,
    /// An array's elements go by its name.
    name: Name,
    context: Context,
}

#[derive(Clone, Copy)]
struct Member {
    /// The node that names it. Zero, which is never a name, for none.
    label: usize,
    value: usize,
    name: Name,
}

/// The scopes that markers have set, by the dotted prefix of their keys.
#[derive(Default)]
struct Marks {
    union: Scopes,
    plain: Scopes,
    flattened: BTreeMap<Vec<u8>, Scopes>,
}

pub struct Walk<'a, 'v> {
    pub rules: &'a Rules,
    pub memos: &'a mut Memos,
    pub root: Value<'v>,
    /// Ordered by node.
    pub matches: &'a [FoundInBatch],
    pub findings: &'a mut Findings,
}

impl<'v> Walk<'_, 'v> {
    /// Judges all that the root holds.
    pub fn run(mut self, context: Context) {
        let Findings { picks, chunks, contexts, keys, pending, .. } = self.findings;
        picks.clear();
        chunks.clear();
        contexts.clear();
        keys.clear();
        pending.push(Pending { position: self.root.position(), name: Name::default(), context });
        while let Some(next) = self.findings.pending.pop() {
            let container = self.root.at(next.position);
            match container.kind() {
                Kind::Object => self.object(container, next.context),
                Kind::Array => self.array(container, &next),
                _ => self.findings.contexts.push((next.position, next.context)),
            }
        }
    }

    fn object(&mut self, object: Value<'v>, mut context: Context) {
        let groups = &self.rules.groups;
        let takes_all = groups.may_pick_any_name(context.scopes) || self.has_matches(object);
        let mut members = std::mem::take(&mut self.findings.members);
        self.gather(object, takes_all, &mut members);
        let (mut marks, mut pair_name) = (Marks::default(), None);
        for member in &members {
            let value = object.at(member.value);
            match (member.name.role, value.kind()) {
                (Role::Name, Kind::String) => pair_name = pair_name.or(Some(value)),
                (Role::Index, Kind::Number) => {
                    let mix = |lane: u32, digit: &u8| lane.wrapping_mul(31) ^ u32::from(*digit);
                    context.lane = value.raw().iter().fold(context.lane, mix);
                }
                _ => {}
            }
            if member.name.rules & groups.marking != 0 {
                self.mark(member, &context, &mut marks);
            }
        }
        if !takes_all && groups.may_pick_any_name(marks.all()) {
            self.gather(object, true, &mut members);
        }
        for member in &mut members {
            let key = object.at(member.label);
            if let Some(label) = pair_name.filter(|_| member.name.role == Role::Value) {
                let name = self.memos.name(self.rules, label);
                member.name.rules |= name.rules;
                member.name.excluded |= name.excluded;
                member.label = label.position();
            } else if member.name.role == Role::Name
                && key.is("key")
                && pairs::attribute(object).is_some()
            {
                (member.name.rules, member.name.excluded) = (0, RuleBits::MAX);
            }
            if member.name.has_match {
                self.findings.keys.push((object.position(), key.position(), context.exceptions));
            }
            self.judge(
                object,
                member,
                Context { scopes: context.scopes | marks.of(key), ..context },
            );
        }
        self.findings.members = members;
    }

    #[inline]
    fn gather(&mut self, object: Value<'v>, takes_all: bool, members: &mut Vec<Member>) {
        members.clear();
        for (key, value) in object.members() {
            let name = self.memos.name(self.rules, key);
            if name.matters | value.is_container() | takes_all {
                members.push(Member {
                    label: key.position(),
                    value: value.position(),
                    name: *name,
                });
            }
        }
    }

    fn array(&mut self, array: Value<'v>, pending: &Pending) {
        let (groups, context) = (&self.rules.groups, pending.context);
        let mut marks = Marks::default();
        if groups.marking != 0 {
            for (label, value) in array.elements().map_while(pairs::attribute) {
                let name = *self.memos.name(self.rules, label);
                let member = Member { label: label.position(), value: value.position(), name };
                self.mark(&member, &context, &mut marks);
            }
        }
        let takes_all = pending.name.rules != 0
            || groups.may_pick_any_name(context.scopes)
            || self.has_matches(array);
        let is_pair = array.elements().take(3).count() == 2;
        let mut label = None;
        for (index, element) in array.elements().enumerate() {
            let mut member = Member { label: 0, value: element.position(), name: pending.name };
            if let Some(label) = label.take() {
                // A list of words such as `["text", "image"]` is too common to be read as content.
                let rules = self.memos.name(self.rules, label).rules;
                let rules = rules & !(groups.content | groups.reasoning | groups.with_paths);
                member.name.rules |= rules;
            }
            if pairs::names_next(pending.name.role, index, is_pair, element) {
                label = Some(element);
            }
            if takes_all || element.is_container() || member.name.rules != 0 {
                let attribute = (marks.all() != 0).then(|| pairs::attribute(element)).flatten();
                let marked = attribute.map_or(0, |(label, _)| marks.of(label));
                self.judge(array, &member, Context { scopes: context.scopes | marked, ..context });
            }
        }
    }

    fn mark(&mut self, member: &Member, context: &Context, marks: &mut Marks) {
        for index in indices(member.name.rules & self.rules.groups.marking & !context.off) {
            let rule = &self.rules.all[index];
            let (value, kind) = unwrapped(self.root.at(member.value));
            if self.holds(rule, value, kind, context) {
                marks.add(self.root.at(member.label), rule.marks);
            }
        }
    }

    /// Applies exceptions, then the first rule that picks the value, or else queues what it holds.
    fn judge(&mut self, parent: Value<'v>, member: &Member, mut context: Context) {
        let groups = &self.rules.groups;
        let (value, kind) = unwrapped(parent.at(member.value));
        let has_matches = self.has_matches(value);
        let mut candidates = (member.name.rules | groups.nameless & !member.name.excluded)
            & !(context.off | groups.marking);
        if !has_matches && !value.is_container() {
            candidates &= !groups.keeping_only_text;
        }
        if context.path != 0
            && member.label != 0
            && (value.is_container() || has_matches || candidates & groups.with_paths != 0)
        {
            let label = parent.at(member.label).as_str().unwrap_or_default();
            context.path = self.rules.paths.step(context.path, &label);
        }
        for index in indices(candidates & groups.keeping) {
            if self.holds(&self.rules.all[index], value, kind, &context) {
                context.exceptions |= 1 << index;
            }
        }
        let (mut opened, mut is_chunk) = (0, false);
        for index in indices(candidates & !groups.keeping) {
            let rule = &self.rules.all[index];
            if rule.is_spared(context.exceptions) || !self.holds(rule, value, kind, &context) {
                continue;
            }
            opened |= rule.opens;
            match rule.action {
                None => {}
                Some(Action::Join) => is_chunk = value.kind() == Kind::String,
                Some(_) => {
                    let (value, parent) = (member.value, parent.position());
                    return self.findings.picks.push(Pick { rule: index, value, parent, context });
                }
            }
        }
        context.scopes |= opened;
        if value.is_container() {
            let name = if kind == Kind::Array { member.name } else { Name::default() };
            self.findings.pending.push(Pending { position: value.position(), name, context });
        } else if has_matches || is_chunk {
            self.findings.contexts.push((value.position(), context));
        }
        if is_chunk {
            let key = if member.label == 0 { 0 } else { parent.at(member.label).key_hash() };
            self.findings
                .chunks
                .push(Chunk { stream: (context.lane, key), value: value.position() });
        }
    }

    #[inline]
    fn holds(&mut self, rule: &Rule, value: Value<'_>, kind: Kind, context: &Context) -> bool {
        rule.types & 1 << type_of(value, kind) as u8 != 0
            && (rule.inside == 0 || rule.inside & context.scopes != 0)
            && rule.outside & context.scopes == 0
            && (rule.path_ends == 0 || rule.path_ends & context.path != 0)
            && (rule.value.is_none() && rule.unless.is_none() && rule.check.is_none()
                || self.text_holds(rule, value))
    }

    fn text_holds(&mut self, rule: &Rule, value: Value<'_>) -> bool {
        if value.is_container() {
            return rule.value.is_none() && rule.check.is_none();
        }
        let text = if value.is_text() { value.decoded() } else { value.raw().into() };
        if rule.check.is_some_and(|check| !check.passes(&text)) {
            return false;
        }
        let mut matches = |pattern: usize| self.memos.value(self.rules, &text) >> pattern & 1 != 0;
        rule.value.is_none_or(&mut matches) && !rule.unless.is_some_and(matches)
    }

    #[inline]
    fn has_matches(&self, value: Value<'_>) -> bool {
        !self.matches.is_empty() && !matches_within(self.matches, value).is_empty()
    }
}

impl Marks {
    fn add(&mut self, key: Value<'_>, scopes: Scopes) {
        let key = key.decoded();
        // `event.name` speaks for its whole record, and `part.0.type` only for `part.0`.
        match memchr::memrchr(b'.', &key).filter(|_| *key != *b"event.name") {
            Some(dot) => *self.flattened.entry(key[..dot].to_vec()).or_default() |= scopes,
            None => self.plain |= scopes,
        }
        self.union |= scopes;
    }

    #[inline]
    fn all(&self) -> Scopes {
        self.union
    }

    #[inline]
    fn of(&self, key: Value<'_>) -> Scopes {
        if self.flattened.is_empty() {
            return self.plain;
        }
        let key = key.decoded();
        let prefixes = memchr::memrchr_iter(b'.', &key).take(MAX_PREFIXES);
        let scopes = prefixes.filter_map(|dot| self.flattened.get(&key[..dot]));
        scopes.fold(self.plain, |all, scopes| all | scopes)
    }
}

pub fn matches_within<'a>(matches: &'a [FoundInBatch], value: Value<'_>) -> &'a [FoundInBatch] {
    let rest = &matches[matches.partition_point(|hit| hit.node < value.position())..];
    &rest[..rest.partition_point(|hit| hit.node < value.end_position())]
}

/// A value and its kind, seen through any OTLP wrapper.
#[inline]
pub fn unwrapped(value: Value<'_>) -> (Value<'_>, Kind) {
    pairs::unwrap_any_value(value).unwrap_or((value, value.kind()))
}

#[inline]
fn type_of(value: Value<'_>, kind: Kind) -> Type {
    match kind {
        Kind::Null => Type::Null,
        Kind::False | Kind::True => Type::Boolean,
        Kind::Number => Type::Number,
        Kind::String | Kind::Key if value.span().len() > 2 => Type::String,
        Kind::Array if value.end_position() > value.position() + 1 => Type::Array,
        Kind::Object if value.end_position() > value.position() + 1 => Type::Object,
        _ => Type::Empty,
    }
}
