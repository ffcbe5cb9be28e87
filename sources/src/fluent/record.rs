//! Writes one entry as an event: its record's members in their order, then the fields that the source adds.
//!
//! - A record's own tag, time and metadata fields stay, as in Vector. Its source field is overridden.
//! - The principal's field follows the rules of [`RequestDecoder`](crate::decode::RequestDecoder).

use sealpipe_core::OptionError;
use sealpipe_forward::{Entry, Error, Reader, Token, Transcoder};
use sealpipe_json::write_string;

use crate::decode::UNVERIFIED;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Tag,
    Time,
    Metadata,
    Source,
    Principal,
    Group,
}

const OPTIONS: [(Field, &str); 5] = [
    (Field::Tag, "tag_key"),
    (Field::Time, "timestamp_key"),
    (Field::Metadata, "metadata_key"),
    (Field::Source, "source_key"),
    (Field::Principal, "principal_key"),
];

/// The names of the added fields that are turned on.
pub struct Keys(Vec<(Field, String)>);

impl Keys {
    /// In the order of `OPTIONS`. As in Vector, an empty name turns a field off.
    pub fn new(names: [String; 5]) -> Result<Self, OptionError> {
        let mut keys = Self(Vec::new());
        for ((field, option), name) in OPTIONS.into_iter().zip(names) {
            if keys.field_named(name.as_bytes()).is_some() {
                let problem = "this source already writes a field of that name";
                return Err(OptionError::new(option, problem, "choose another name"));
            } else if !name.is_empty() {
                let group =
                    (field == Field::Metadata).then(|| (Field::Group, format!("{name}_group")));
                keys.0.extend([(field, name)].into_iter().chain(group));
            }
        }
        Ok(keys)
    }

    pub fn source(&self) -> Option<&str> {
        self.name_of(Field::Source)
    }

    pub fn principal(&self) -> Option<&str> {
        self.name_of(Field::Principal)
    }

    fn name_of(&self, field: Field) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == field).map(|(_, name)| name.as_str())
    }

    #[inline]
    fn field_named(&self, key: &[u8]) -> Option<Field> {
        self.0.iter().find(|(_, name)| name.as_bytes() == key).map(|(field, _)| *field)
    }
}

pub struct RecordWriter<'a> {
    keys: &'a Keys,
    members: Transcoder,
    metadata: Transcoder,
    /// By field, the JSON that many entries share. Empty where there is none.
    shared: [Vec<u8>; 6],
}

impl<'a> RecordWriter<'a> {
    pub fn new(keys: &'a Keys, max_depth: usize, source: &str, principal: Option<&str>) -> Self {
        let [members, mut metadata] = [(); 2].map(|()| Transcoder::new(max_depth));
        metadata.writes_ids_as_hex = true;
        let mut shared: [Vec<u8>; 6] = Default::default();
        write_string(&mut shared[Field::Source as usize], source);
        principal
            .inspect(|principal| write_string(&mut shared[Field::Principal as usize], principal));
        Self { keys, members, metadata, shared }
    }

    pub fn begin_message(&mut self, tag: &str) {
        self.shared[Field::Group as usize].clear();
        self.shared[Field::Tag as usize].clear();
        write_string(&mut self.shared[Field::Tag as usize], tag);
    }

    /// Reads the record of a group's marker.
    pub fn mark_group(&mut self, opens: bool, reader: &mut Reader<'_>) -> Result<(), Error> {
        let group = &mut self.shared[Field::Group as usize];
        group.clear();
        let read = self.metadata.value(reader, group);
        if !opens || read.is_err() {
            group.clear();
        }
        read
    }

    pub fn write(
        &mut self,
        entry: &Entry<'_>,
        reader: &mut Reader<'_>,
        json: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let Token::Map(pairs) = reader.token()? else {
            return Err(Error::Expected("a map as the record"));
        };
        json.push(b'{');
        let mut is_present = [false; 6];
        for _ in 0..pairs {
            let key = reader.token()?;
            self.members.key(key, json)?;
            let (field, start) =
                (key.bytes().and_then(|key| self.keys.field_named(key)), json.len());
            self.members.value(reader, json)?;
            if let Some(field) = field {
                is_present[field as usize] = true;
                self.overrule(field, start, json);
            }
        }
        for (field, name) in self.keys.0.iter().filter(|(field, _)| !is_present[*field as usize]) {
            let (name, shared) = (Token::Str(name.as_bytes()), &self.shared[*field as usize]);
            match (field, entry.metadata) {
                (Field::Time, _) => {
                    self.members.key(name, json)?;
                    self.members.time(entry.time, json)?;
                }
                (Field::Metadata, Some(metadata)) => {
                    self.members.key(name, json)?;
                    self.metadata.value(&mut Reader(metadata), json)?;
                }
                _ if shared.is_empty() => {}
                _ => {
                    self.members.key(name, json)?;
                    json.extend_from_slice(shared);
                }
            }
        }
        json.push(b'}');
        Ok(())
    }

    /// Deals with a record's own value, which `json` holds from `start`, for a field that the source writes.
    fn overrule(&self, field: Field, start: usize, json: &mut Vec<u8>) {
        let known = &self.shared[field as usize];
        match (field, &json[start..]) {
            (Field::Source | Field::Principal, _) if !known.is_empty() => {
                json.truncate(start);
                json.extend_from_slice(known);
            }
            (Field::Principal, b"null") => {}
            (Field::Principal, [b'"', ..]) => {
                drop(json.splice(start + 1..start + 1, UNVERIFIED.bytes()))
            }
            (Field::Principal, claim) => {
                let marked = format!("{UNVERIFIED}{}", String::from_utf8_lossy(claim));
                json.truncate(start);
                write_string(json, &marked);
            }
            _ => {}
        }
    }
}
