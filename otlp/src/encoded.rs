//! One way to read both of the protocol's encodings in place.

use std::borrow::Cow;
use std::fmt;

use crate::schema::{Field, Table};

/// It never quotes the request.
#[derive(Clone, Copy, Debug)]
pub struct Malformed(pub(crate) Flaw, pub(crate) Option<&'static Field>);

#[derive(Clone, Copy, Debug)]
pub enum Flaw {
    Framing,
    WrongType,
    Repeated,
    NotHex,
    NotBase64,
    TooDeep,
}

impl Flaw {
    pub fn of(self, field: &'static Field) -> Malformed {
        Malformed(self, Some(field))
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Some(field) => write!(f, "`{}` ", field.json)?,
            None => f.write_str("a message ")?,
        }
        f.write_str(match self.0 {
            Flaw::Framing => "is cut short, or is not protobuf",
            Flaw::WrongType => "has the wrong type, or is out of range",
            Flaw::Repeated => "appears twice in one message",
            Flaw::NotHex => "is not hexadecimal; OTLP/JSON does not write ids in base64",
            Flaw::NotBase64 => "is not base64",
            Flaw::TooDeep => "nests its values too deeply",
        })
    }
}

pub type Result<T> = std::result::Result<T, Malformed>;

/// A message, or the value of one of its fields.
pub trait Encoded<'a>: Copy {
    /// Shows each field that is set, with its place in the table, having checked its type.
    /// Unknown fields are passed over, as the protocol asks. A repeated field is shown once.
    fn each(self, table: Table, visit: impl FnMut(usize, Self)) -> Result<()>;

    fn items(self, field: &'static Field) -> impl Iterator<Item = Result<Self>>;

    /// Of a boolean, an enum or any integer. A negative one is in two's complement.
    fn integer(self, field: &'static Field) -> Result<u64>;

    fn double(self, field: &'static Field) -> Result<f64>;

    fn bytes(self, field: &'static Field) -> Result<Cow<'a, [u8]>>;

    /// Appends an id in lower-case hexadecimal.
    fn write_id(self, field: &'static Field, out: &mut Vec<u8>) -> Result<()>;

    /// Appends a string as JSON. It may stop early once `out` is longer than `limit`.
    fn write_text(self, out: &mut Vec<u8>, limit: usize);

    fn text(self) -> Cow<'a, [u8]>;

    fn is_empty_text(self) -> bool;

    /// The fields by their place in the table.
    #[inline(always)]
    fn fields<const N: usize>(self, table: Table) -> Result<[Option<Self>; N]> {
        let mut fields = [None; N];
        self.each(table, |place, value| fields[place] = Some(value))?;
        Ok(fields)
    }
}
