//! Lets `jsonschema` read an event through its index, so that no tree is built.
//!
//! - An error carries no copy of the value that failed.
//! - The library cannot be told to stop making errors, and under a recursive `anyOf` their number
//!   doubles with each level. So once a budget of them is spent, every container reads as empty.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::ops::ControlFlow;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, cmp};
use jsonschema_value::LazyInstance;
use sealpipe_sdk::json::{Indexer, Kind, Value, key_hash, write_escaped, write_string};
use serde_json::{Number, Value as Tree};

use crate::values::{all_differ, number, same_bytes, text_of};

pub type Compiled = jsonschema::Validator<Indexed>;

const SLOTS: usize = 128;

/// The representation's name, for `jsonschema`'s type parameters.
pub struct Indexed;

/// One event, and a table of the members of the object that the schema starts at.
pub struct Subject<'a> {
    json: &'a [u8],
    /// The same, made when keys are first listed: one pass over all is quicker than one for each.
    json_text: OnceCell<&'a str>,
    target: Value<'a>,
    member_count: usize,
    errors_left: Cell<usize>,
    /// By key hash, the position of the first key that falls there, or 0.
    first_keys: [u32; SLOTS],
}

impl<'a> Subject<'a> {
    /// `json` is the whole of the document that `target` is in.
    #[inline(never)]
    pub fn new(json: &'a [u8], target: Value<'a>) -> Self {
        let mut subject = Self {
            json,
            json_text: OnceCell::new(),
            target,
            member_count: 0,
            errors_left: Cell::new(usize::MAX),
            first_keys: [0; SLOTS],
        };
        for (key, _) in target.members() {
            subject.member_count += 1;
            let slot = &mut subject.first_keys[key.key_hash() as usize % SLOTS];
            if *slot == 0 {
                *slot = key.position() as u32;
            }
        }
        subject
    }

    pub fn instance(&'a self) -> Instance<'a> {
        Instance { subject: self, position: self.target.position() }
    }
}

/// A key or value of a [`Subject`].
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    subject: &'a Subject<'a>,
    position: usize,
}

impl<'a> Instance<'a> {
    #[inline]
    pub fn value(self) -> Value<'a> {
        self.subject.target.at(self.position)
    }

    #[inline]
    pub fn at(self, position: usize) -> Self {
        Self { position, ..self }
    }

    /// `None` if `validate` made more errors than this, since its result then means nothing.
    pub fn within_errors<T>(self, budget: usize, validate: impl FnOnce() -> T) -> Option<T> {
        self.subject.errors_left.set(budget + 1);
        let result = validate();
        (self.subject.errors_left.replace(usize::MAX) > 0).then_some(result)
    }

    #[inline]
    fn is_target(self) -> bool {
        self.position == self.subject.target.position()
    }

    /// Of a string or a key.
    #[inline(always)]
    fn has_text(self, text: &str) -> bool {
        let value = self.value();
        if value.is_escaped() {
            text_of(value) == text
        } else {
            same_bytes(value.unquoted(), text.as_bytes())
        }
    }

    /// The position of an object's key, or 0.
    #[inline(never)]
    fn search(self, wanted: &Key) -> usize {
        let mut rest = self.children();
        while let Some(key) = rest.next_key() {
            if key.value().key_hash() == wanted.hash && key.has_text(&wanted.name) {
                return key.position;
            }
        }
        0
    }

    #[inline]
    fn children(self) -> Children<'a> {
        Children { next: self.at(self.position + 1), end: self.value().end_position() }
    }
}

/// A container's keys and values, or its elements.
pub struct Children<'a> {
    next: Instance<'a>,
    end: usize,
}

impl<'a> Iterator for Children<'a> {
    type Item = Instance<'a>;

    #[inline]
    fn next(&mut self) -> Option<Instance<'a>> {
        let child = self.peek()?;
        self.next.position = child.value().end_position();
        Some(child)
    }
}

impl<'a> Children<'a> {
    #[inline(always)]
    fn peek(&self) -> Option<Instance<'a>> {
        (self.next.position < self.end && self.next.subject.errors_left.get() > 0)
            .then_some(self.next)
    }

    /// Steps over an object's member.
    #[inline(always)]
    fn next_key(&mut self) -> Option<Instance<'a>> {
        let key = self.peek()?;
        self.next.position = key.at(key.position + 1).value().end_position();
        Some(key)
    }
}

pub struct Members<'a> {
    rest: Children<'a>,
    json_text: &'a str,
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Instance<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let key = self.rest.next_key()?;
        let span = key.value().span();
        let name = match self.json_text.get(span.start + 1..span.end - 1) {
            Some(plain) if !key.value().is_escaped() => Cow::Borrowed(plain),
            _ => text_of(key.value()),
        };
        Some((name, key.at(key.position + 1)))
    }
}

pub struct Key {
    name: Box<str>,
    /// As it usually stands between its quotes.
    spelling: Vec<u8>,
    hash: u32,
}

impl Json for Indexed {
    type Node<'a> = Instance<'a>;
    type PreparedKey = Key;
    type StringBuffer = Vec<u8>;

    const ACYCLIC: bool = true;
    /// A look-up compares the index's hashes, which is always quicker than a pass over the names.
    const MEMBERS_PER_PROPERTY: usize = 0;

    fn prepare_key(name: &str) -> Key {
        let mut spelling = Vec::new();
        write_escaped(&mut spelling, name);
        Key { name: name.into(), spelling, hash: key_hash(name.as_bytes()) }
    }

    fn with_string_node<T>(
        json: &mut Vec<u8>,
        text: &str,
        visit: impl FnOnce(Instance<'_>) -> T,
    ) -> T {
        json.clear();
        write_string(json, text);
        let document = Indexer::new(1).parse(json).expect("it is a JSON string");
        visit(Subject::new(json, document.root()).instance())
    }
}

impl<'a> Node<'a, Indexed> for Instance<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Number;

    #[inline]
    fn as_object(&self) -> Option<Self> {
        (self.value().kind() == Kind::Object).then_some(*self)
    }

    #[inline]
    fn as_array(&self) -> Option<Self> {
        (self.value().kind() == Kind::Array).then_some(*self)
    }

    #[inline]
    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.is_string().then(|| text_of(self.value()))
    }

    fn as_number(&self) -> Option<Number> {
        self.is_number().then(|| number(self.value()))
    }

    #[inline]
    fn as_boolean(&self) -> Option<bool> {
        self.value().as_bool()
    }

    #[inline]
    fn is_null(&self) -> bool {
        self.value().is_null()
    }

    #[inline]
    fn is_number(&self) -> bool {
        self.value().kind() == Kind::Number
    }

    #[inline]
    fn is_string(&self) -> bool {
        self.value().is_text()
    }

    #[inline]
    fn json_type(&self) -> JsonType {
        match self.value().kind() {
            Kind::Null => JsonType::Null,
            Kind::False | Kind::True => JsonType::Boolean,
            Kind::Number => JsonType::Number,
            Kind::String | Kind::Key => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    #[inline]
    fn string_length_within(&self, min: u64, max: u64) -> Option<bool> {
        // A character takes from 1 to 12 bytes of JSON, which settles most bounds without counting.
        let bytes = self.is_string().then(|| self.value().span().len() as u64 - 2)?;
        if min <= bytes.div_ceil(12) && bytes <= max {
            return Some(true);
        }
        self.string_length().map(|length| (min..=max).contains(&length))
    }

    fn equals_value(&self, expected: &Tree) -> bool {
        match expected {
            Tree::Null => self.is_null(),
            Tree::Bool(flag) => self.as_boolean() == Some(*flag),
            Tree::Number(_) => self.as_number().is_some_and(|n| cmp::equal(&n.into(), expected)),
            Tree::String(text) => self.is_string() && self.has_text(text),
            Tree::Array(items) => {
                self.as_array().is_some_and(|array| array.children().count() == items.len())
                    && self.children().zip(items).all(|(element, item)| element.equals_value(item))
            }
            Tree::Object(members) => {
                self.as_object().is_some_and(|object| Object::len(&object) == members.len())
                    && self.members().all(|(name, value)| {
                        members.get(&*name).is_some_and(|member| value.equals_value(member))
                    })
            }
        }
    }

    fn to_value(&self) -> Cow<'a, Tree> {
        let tree = |child: Self| child.to_value().into_owned();
        Cow::Owned(match self.json_type() {
            JsonType::Null | JsonType::Boolean => self.as_boolean().into(),
            JsonType::Number | JsonType::Integer => number(self.value()).into(),
            JsonType::String => text_of(self.value()).into(),
            JsonType::Array => self.children().map(tree).collect(),
            JsonType::Object => self.members().map(|(name, value)| (name, tree(value))).collect(),
        })
    }

    /// The library calls this once for each error.
    fn lazy_value(&self) -> LazyInstance<'a> {
        self.subject.errors_left.update(|left| left.saturating_sub(1));
        LazyInstance::from(&Tree::Null)
    }

    #[inline]
    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::tagged(std::ptr::from_ref(self.subject).addr(), self.position as u32))
    }
}

impl<'a> Object<'a, Indexed> for Instance<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Members<'a>;

    #[inline]
    fn len(&self) -> usize {
        if self.is_target() { self.subject.member_count } else { self.value().members().count() }
    }

    #[inline]
    fn get(&self, wanted: &Key) -> Option<Self> {
        let key = match self.subject.first_keys[wanted.hash as usize % SLOTS] as usize {
            _ if !self.is_target() => self.search(wanted),
            0 => 0,
            first if same_bytes(self.at(first).value().unquoted(), &wanted.spelling) => first,
            _ => self.search(wanted),
        };
        (key != 0).then_some(self.at(key + 1))
    }

    #[inline]
    fn members(&self) -> Members<'a> {
        let checked =
            || simdutf8::basic::from_utf8(self.subject.json).expect("the index checked it");
        Members { rest: self.children(), json_text: self.subject.json_text.get_or_init(checked) }
    }

    fn try_for_each_name_node<B>(
        &self,
        _: &mut Vec<u8>,
        mut visit: impl FnMut(Instance<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.value().members().try_for_each(|(key, _)| visit(self.at(key.position())))
    }
}

impl<'a> Array<'a, Indexed> for Instance<'a> {
    type Node = Self;
    type ElementsIter = Children<'a>;

    fn len(&self) -> usize {
        self.children().count()
    }

    #[inline]
    fn elements(&self) -> Children<'a> {
        self.children()
    }

    fn is_unique(&self) -> bool {
        all_differ(self.value().elements())
    }
}
