//! Lets `jsonschema` read an event through its index, so that no tree is built.
//!
//! - An error carries no copy of the value that failed.
//! - `uniqueItems` sorts, so no input makes it quadratic.
//! - A number past the range of `f64` counts as the largest `f64` of its sign.

use std::borrow::Cow;
use std::io::Write;
use std::ops::ControlFlow;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, cmp};
use jsonschema_value::LazyInstance;
use sealpipe_sdk::json::{Indexer, Kind, Value, key_hash, write_string};
use serde_json::{Number, Value as Tree};

pub type Compiled = jsonschema::Validator<Indexed>;

const SLOTS: usize = 128;

/// The representation's name, for `jsonschema`'s type parameters.
pub struct Indexed;

/// One event, and a table of the members of the object that the schema starts at.
pub struct Subject<'a> {
    text: &'a str,
    target: Value<'a>,
    member_count: usize,
    /// By key hash, the position of the first key that falls there, or 0.
    first_keys: [u32; SLOTS],
}

impl<'a> Subject<'a> {
    /// `text` is the whole of the document that `target` is in.
    pub fn new(text: &'a [u8], target: Value<'a>) -> Self {
        let text = simdutf8::basic::from_utf8(text).expect("the index checked it");
        let mut subject = Self { text, target, member_count: 0, first_keys: [0; SLOTS] };
        for (key, _) in target.members() {
            subject.member_count += 1;
            let slot = &mut subject.first_keys[key.key_hash() as usize % SLOTS];
            if *slot == 0 {
                *slot = key.position() as u32;
            }
        }
        subject
    }

    pub fn instance(&self) -> Instance<'_> {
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

    #[inline]
    fn is_target(self) -> bool {
        self.position == self.subject.target.position()
    }

    /// Of a string or a key.
    #[inline]
    fn text(self) -> Cow<'a, str> {
        let (value, span) = (self.value(), self.value().span());
        if value.is_escaped() {
            return unescaped(value);
        }
        Cow::Borrowed(&self.subject.text[span.start + 1..span.end - 1])
    }

    #[inline]
    fn children(self) -> Children<'a> {
        Children { next: self.at(self.position + 1), end: self.value().end_position() }
    }

    /// Appends bytes that are equal for two values exactly when JSON Schema calls them equal.
    fn write_identity(self, out: &mut Vec<u8>) {
        let value = self.value();
        out.push(value.kind() as u8);
        match value.kind() {
            Kind::Null | Kind::False | Kind::True => {}
            Kind::Number => {
                let (number, mut text) = (number(value), &mut *out);
                let float = number.as_f64().unwrap_or_default();
                let is_whole = float.fract() == 0.0 && float.abs() < 1e30;
                let written = match number.as_i128().or(is_whole.then_some(float as i128)) {
                    Some(whole) => write!(text, "{whole}"),
                    None => write!(&mut text, "f{}", float.to_bits()),
                };
                written.expect("writing to memory succeeds");
            }
            Kind::String | Kind::Key => out.extend(&*value.decoded()),
            Kind::Array => self.children().for_each(|element| element.write_identity(out)),
            Kind::Object => {
                let mut keys: Vec<_> =
                    value.members().map(|(key, _)| (key.decoded(), key.position())).collect();
                keys.sort_unstable();
                for (_, key) in keys {
                    self.at(key).write_identity(out);
                    self.at(key + 1).write_identity(out);
                }
            }
        }
        // No kind and no text holds this byte.
        out.push(0xff);
    }
}

#[cold]
fn unescaped(text: Value<'_>) -> Cow<'_, str> {
    text.as_str().unwrap_or_default()
}

fn number(value: Value<'_>) -> Number {
    let digits = value.raw();
    if digits.len() < 20 && digits.iter().all(u8::is_ascii_digit) {
        return digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')).into();
    }
    serde_json::from_slice(digits).unwrap_or_else(|_| {
        let largest = if digits.starts_with(b"-") { f64::MIN } else { f64::MAX };
        Number::from_f64(largest).expect("it is finite")
    })
}

/// A word at a time, since Wasm's `memcmp` takes a byte at a time.
#[inline]
fn same_text(a: &str, b: &str) -> bool {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let word = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
    match (a.last_chunk(), b.last_chunk()) {
        _ if a.len() != b.len() => false,
        (Some(a_end), Some(b_end)) => {
            word(a_end) == word(b_end)
                && a.as_chunks().0.iter().map(word).eq(b.as_chunks().0.iter().map(word))
        }
        _ => a == b,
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
        let child = (self.next.position < self.end).then_some(self.next)?;
        self.next.position = child.value().end_position();
        Some(child)
    }
}

pub struct Members<'a>(Children<'a>);

impl<'a> Members<'a> {
    #[inline]
    fn next_key(&mut self) -> Option<Instance<'a>> {
        let key = (self.0.next.position < self.0.end).then_some(self.0.next)?;
        self.0.next.position = key.at(key.position + 1).value().end_position();
        Some(key)
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Instance<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.next_key().map(|key| (key.text(), key.at(key.position + 1)))
    }
}

pub struct Key {
    name: Box<str>,
    hash: u32,
}

impl Json for Indexed {
    type Node<'a> = Instance<'a>;
    type PreparedKey = Key;
    type StringBuffer = Vec<u8>;

    const ACYCLIC: bool = true;

    fn prepare_key(name: &str) -> Key {
        Key { name: name.into(), hash: key_hash(name.as_bytes()) }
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
        self.is_string().then(|| self.text())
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
            Tree::String(text) => self.is_string() && same_text(&self.text(), text),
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
            JsonType::String => self.text().into(),
            JsonType::Array => self.children().map(tree).collect(),
            JsonType::Object => self.members().map(|(name, value)| (name, tree(value))).collect(),
        })
    }

    fn lazy_value(&self) -> LazyInstance<'a> {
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
        let mut rest = self.members();
        if self.is_target() {
            let first = self.subject.first_keys[wanted.hash as usize % SLOTS];
            rest.0.next.position = (first != 0).then_some(first as usize)?;
        }
        loop {
            let key = rest.next_key()?;
            if key.value().key_hash() == wanted.hash && same_text(&key.text(), &wanted.name) {
                return Some(key.at(key.position + 1));
            }
        }
    }

    #[inline]
    fn members(&self) -> Members<'a> {
        Members(self.children())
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
        let mut identities = Vec::new();
        let write = |element: Self| {
            let start = identities.len();
            element.write_identity(&mut identities);
            start..identities.len()
        };
        let spans: Vec<_> = self.children().map(write).collect();
        let mut sorted: Vec<_> = spans.into_iter().map(|span| &identities[span]).collect();
        sorted.sort_unstable();
        sorted.windows(2).all(|pair| pair[0] != pair[1])
    }
}
