//! Walks a document and decides which field rule, if any, picks each value.
//!
//! - There is no recursion, and nothing is allocated once the lists have grown.
//! - A scalar whose name means nothing costs one memo lookup.
//! - A picked value is not entered.

use std::borrow::Cow;

use sealpipe_sdk::json::{Kind, Value};
use sealpipe_sdk::search::FoundInBatch;

use crate::marks::Marks;
use crate::memo::{Memos, Name};
use crate::pairs::{self, Role};
use crate::rules::{Action, PathState, Rule, RuleBits, Rules, Scopes, Type, indices};

/// What a value inherits from all that stands above it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Context {
    /// The exceptions in force.
    pub exceptions: RuleBits,
    pub path: PathState,
    pub scopes: Scopes,
    /// Which of several interleaved streams it belongs to.
    pub lane: u32,
    /// The content rules are off.
    pub is_preview: bool,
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

#[derive(Clone, Copy)]
pub struct Chunk {
    /// Chunks with the same stream are joined: a lane and the hash of a key.
    pub stream: (u32, u32),
    pub value: usize,
    pub exceptions: RuleBits,
}

#[derive(Default)]
pub struct Findings {
    pub picks: Vec<Pick>,
    pub chunks: Vec<Chunk>,
    /// Arrays that read as a command line, with the exceptions in force.
    pub commands: Vec<(usize, RuleBits)>,
    /// The context of each value that has text matches.
    pub contexts: Vec<(usize, Context)>,
    /// Objects and their keys that text rules match, with the exceptions in force.
    pub keys: Vec<(usize, usize, RuleBits)>,
    /// Containers that are yet to be visited, each with its index in `heritages`.
    pending: Vec<(usize, usize)>,
    heritages: Vec<Heritage>,
    members: Vec<Member>,
}

/// What a container hands down. Neighbours share one, so a million of them take little memory.
#[derive(Clone, Copy, PartialEq)]
struct Heritage {
    /// An array's elements go by its name.
    name: Name,
    context: Context,
}

#[derive(Clone, Copy, Default)]
struct Member {
    /// The node that names it. Zero, which is never a name, for none.
    label: usize,
    value: usize,
    name: Name,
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
    #[inline(never)]
    pub fn run(mut self, context: Context) {
        let Findings { picks, chunks, commands, contexts, keys, heritages, .. } = self.findings;
        picks.clear();
        chunks.clear();
        commands.clear();
        contexts.clear();
        keys.clear();
        heritages.clear();
        self.queue(self.root.position(), &Name::default(), &context);
        while let Some((position, heritage)) = self.findings.pending.pop() {
            let (container, heritage) =
                (self.root.at(position), &self.findings.heritages[heritage]);
            match container.kind() {
                Kind::Object => self.object(container, heritage.context),
                Kind::Array => self.array(container, *heritage),
                _ => self.findings.contexts.push((position, heritage.context)),
            }
        }
    }

    #[inline(always)]
    fn queue(&mut self, position: usize, name: &Name, context: &Context) {
        let Findings { pending, heritages, .. } = self.findings;
        if heritages.last().is_none_or(|last| last.name != *name || last.context != *context) {
            heritages.push(Heritage { name: *name, context: *context });
        }
        pending.push((position, heritages.len() - 1));
    }

    fn object(&mut self, object: Value<'v>, mut context: Context) {
        let groups = &self.rules.groups;
        let takes_all = groups.may_pick_any_name(context.scopes) || self.has_matches(object);
        let mut members = std::mem::take(&mut self.findings.members);
        self.gather(object.position(), takes_all, &mut members);
        if members.is_empty() {
            return self.findings.members = members;
        }
        let (mut marks, mut has_value) = (Marks::default(), false);
        for member in &members {
            has_value |= member.name.role == Role::Value;
            if member.name.role == Role::Index && object.at(member.value).kind() == Kind::Number {
                let mix = |lane: u32, digit: &u8| lane.wrapping_mul(31) ^ u32::from(*digit);
                context.lane = object.at(member.value).raw().iter().fold(context.lane, mix);
            }
            if member.name.rules & groups.marking != 0 {
                self.mark(member, &context, &mut marks);
            }
        }
        if marks.union != 0 && !takes_all && groups.may_pick_any_name(marks.union) {
            self.gather(object.position(), true, &mut members);
        }
        if has_value {
            self.name_pair(object, &mut members);
        }
        for member in &members {
            let key = object.at(member.value - 1);
            if member.name.has_match {
                self.findings.keys.push((object.position(), key.position(), context.exceptions));
            }
            self.visit(object, member, &context, context.scopes | marks.of(key));
        }
        self.findings.members = members;
    }

    #[inline(never)]
    fn gather(&mut self, object: usize, takes_all: bool, members: &mut Vec<Member>) {
        let object = self.root.at(object);
        members.clear();
        for (key, value) in object.members() {
            let name = self.memos.key(self.rules, key);
            if name.matters | value.is_container() | takes_all {
                // Filled in place, since a copy of fresh fields as one vector stalls the processor.
                let member = members.push_mut(Member::default());
                (member.label, member.value) = (key.position(), value.position());
                member.name = *name;
            }
        }
    }

    /// In `{name, value}`, lets the value go by that name as well.
    #[inline(never)]
    fn name_pair(&mut self, object: Value<'v>, members: &mut [Member]) {
        let mut rules = 0;
        for member in members.iter().filter(|member| member.name.role == Role::Name) {
            if object.at(member.value).kind() == Kind::String {
                rules |= self.memos.name(self.rules, object.at(member.value)).rules;
            }
        }
        // An OTLP attribute is a member of its list in all but syntax, so only its label counts.
        let label = pairs::attribute(object).map(|(label, _)| label);
        for Member { name, label: position, .. } in members {
            match (name.role, label) {
                (Role::Value, None) => name.rules |= rules,
                (Role::Value, Some(label)) => {
                    name.rules = rules;
                    name.excluded = self.memos.name(self.rules, label).excluded;
                    *position = label.position();
                }
                (Role::Name, Some(_)) => (name.rules, name.excluded) = (0, RuleBits::MAX),
                _ => {}
            }
        }
    }

    #[inline(never)]
    fn array(&mut self, array: Value<'v>, heritage: Heritage) {
        let (groups, context) = (&self.rules.groups, heritage.context);
        let mut marks = Marks::default();
        if groups.marking != 0 {
            for (label, value) in array.elements().map_while(pairs::attribute) {
                let name = *self.memos.name(self.rules, label);
                let member = Member { label: label.position(), value: value.position(), name };
                self.mark(&member, &context, &mut marks);
            }
        }
        let takes_all = heritage.name.rules != 0
            || groups.may_pick_any_name(context.scopes)
            || self.has_matches(array);
        if pairs::arguments(array).any(pairs::is_flag) {
            self.findings.commands.push((array.position(), context.exceptions));
        }
        let is_pair = array.elements().take(3).count() == 2;
        let mut label = None;
        for (index, element) in array.elements().enumerate() {
            let mut member = Member { label: 0, value: element.position(), name: heritage.name };
            if let Some(label) = label.take() {
                // A list of words such as `["text", "image"]` is too common to be read as content.
                let rules = self.memos.name(self.rules, label).rules;
                let rules = rules & !(groups.content | groups.reasoning | groups.with_paths);
                member.name.rules |= rules;
            }
            if pairs::names_next(heritage.name.role, index, is_pair, element) {
                label = Some(element);
            }
            if takes_all || element.is_container() || member.name.rules != 0 {
                let attribute = (marks.union != 0).then(|| pairs::attribute(element)).flatten();
                let marked = attribute.map_or(0, |(label, _)| marks.of(label));
                self.visit(array, &member, &context, context.scopes | marked);
            }
        }
    }

    #[inline(never)]
    fn mark(&mut self, member: &Member, context: &Context, marks: &mut Marks) {
        let (value, kind) = unwrapped(self.root.at(member.value));
        let candidates = member.name.rules
            & self.rules.groups.marking
            & self.rules.groups.by_type[type_of(value, kind) as usize]
            & self.allowed(context, context.scopes);
        for index in indices(candidates) {
            if self.holds(&self.rules.all[index], value, context) {
                marks.add(self.root.at(member.label), self.rules.all[index].marks);
            }
        }
    }

    #[inline(always)]
    fn allowed(&mut self, context: &Context, scopes: Scopes) -> RuleBits {
        let off = if context.is_preview { self.rules.groups.content } else { 0 };
        self.memos.allowed(self.rules, scopes) & !off
    }

    /// Settles the usual case, in which no rule is a candidate, and has any other judged.
    #[inline(always)]
    fn visit(&mut self, parent: Value<'v>, member: &Member, context: &Context, scopes: Scopes) {
        let (groups, value) = (&self.rules.groups, parent.at(member.value));
        let mut candidates = member.name.rules | groups.nameless & !member.name.excluded;
        candidates &= self.allowed(context, scopes) & !groups.marking;
        if !value.is_container() {
            let has_matches = self.has_matches(value);
            candidates &= groups.by_type[type_of(value, value.kind()) as usize];
            if has_matches || candidates & !groups.keeping_only_text != 0 {
                self.judge(parent, member, Context { scopes, ..*context }, candidates);
            }
        } else if candidates != 0
            || context.path != 0
            || member.name.rules != 0
            || pairs::unwrap_any_value(value).is_some()
        {
            self.judge(parent, member, Context { scopes, ..*context }, candidates);
        } else {
            self.queue(member.value, &member.name, &Context { scopes, ..*context });
        }
    }

    /// Applies exceptions, then the first rule that picks the value, or else queues what it holds.
    #[inline(never)]
    fn judge(
        &mut self,
        parent: Value<'v>,
        member: &Member,
        mut context: Context,
        candidates: RuleBits,
    ) {
        let groups = &self.rules.groups;
        let (value, kind) = unwrapped(parent.at(member.value));
        let candidates = candidates & groups.by_type[type_of(value, kind) as usize];
        if context.path != 0 && member.label != 0 {
            context.path = self.memos.step(self.rules, context.path, parent.at(member.label));
        }
        for index in indices(candidates & groups.keeping) {
            if self.holds(&self.rules.all[index], value, &context) {
                context.exceptions |= 1 << index;
            }
        }
        let (mut opened, mut is_chunk) = (0, false);
        for index in indices(candidates & !groups.keeping) {
            let rule = &self.rules.all[index];
            if rule.is_spared(context.exceptions) || !self.holds(rule, value, &context) {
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
            // The attributes of an OTLP `kvlistValue` have names of their own.
            let name = if kind == value.kind() { member.name } else { Name::default() };
            self.queue(value.position(), &name, &context);
        } else if self.has_matches(value) {
            self.findings.contexts.push((value.position(), context));
        }
        if is_chunk {
            let key = if member.label == 0 { 0 } else { parent.at(member.label).key_hash() };
            let (stream, exceptions) = ((context.lane, key), context.exceptions);
            self.findings.chunks.push(Chunk { stream, value: value.position(), exceptions });
        }
    }

    /// Tests what the masks of names, types and scopes could not.
    #[inline(always)]
    fn holds(&mut self, rule: &Rule, value: Value<'_>, context: &Context) -> bool {
        (rule.path_ends == 0 || rule.path_ends & context.path != 0)
            && (rule.value.is_none() && rule.unless.is_none() && rule.check.is_none()
                || self.text_holds(rule, value))
    }

    #[inline(never)]
    fn text_holds(&mut self, rule: &Rule, value: Value<'_>) -> bool {
        if value.is_container() {
            return rule.value.is_none() && rule.check.is_none();
        }
        let bytes = || if value.is_text() { value.decoded() } else { value.raw().into() };
        let mut matches = |test| self.memos.test(self.rules, test, value.raw(), || text_of(value));
        rule.check.is_none_or(|check| check.passes(&bytes()))
            && rule.value.is_none_or(&mut matches)
            && !rule.unless.is_some_and(matches)
    }

    #[inline]
    fn has_matches(&self, value: Value<'_>) -> bool {
        !self.matches.is_empty() && !matches_within(self.matches, value).is_empty()
    }
}

/// What rules see of a scalar: a string's decoded text, or any other's JSON.
pub fn text_of(value: Value<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.raw()))
}

pub fn matches_within<'a>(matches: &'a [FoundInBatch], value: Value<'_>) -> &'a [FoundInBatch] {
    let rest = &matches[matches.partition_point(|hit| hit.node < value.position())..];
    &rest[..rest.partition_point(|hit| hit.node < value.end_position())]
}

/// A value and its kind, seen through any OTLP wrapper.
#[inline(always)]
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
