//! Why a text is not an acceptable JSON document. An error never quotes the text.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub problem: Problem,
    /// Bytes from the start of the text.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    InvalidUtf8,
    /// Holds what the grammar wanted instead.
    Expected(&'static str),
    UnexpectedEnd,
    ControlCharacter,
    BadEscape,
    TooDeep {
        limit: usize,
    },
    TooLarge {
        limit: usize,
    },
    NotAnObject,
    DuplicateKey,
}

impl Problem {
    pub fn at(self, offset: usize) -> Error {
        Error { problem: self, offset }
    }

    /// The stable reason code for reject records and metrics.
    pub fn code(self) -> &'static str {
        match self {
            Self::InvalidUtf8 => "invalid_utf8",
            Self::Expected(_) | Self::UnexpectedEnd | Self::ControlCharacter | Self::BadEscape => {
                "malformed_json"
            }
            Self::TooDeep { .. } => "too_deep",
            Self::TooLarge { .. } => "too_large",
            Self::NotAnObject => "not_an_object",
            Self::DuplicateKey => "duplicate_key",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.offset;
        match self.problem {
            Problem::InvalidUtf8 => write!(f, "invalid UTF-8 at byte {at}"),
            Problem::Expected(wanted) => write!(f, "expected {wanted} at byte {at}"),
            Problem::UnexpectedEnd => write!(f, "the JSON ends early, at byte {at}"),
            Problem::ControlCharacter => {
                write!(f, "unescaped control character in a string at byte {at}")
            }
            Problem::BadEscape => write!(f, "invalid escape in a string at byte {at}"),
            Problem::TooDeep { limit } => {
                write!(f, "nested deeper than {limit} levels at byte {at}")
            }
            Problem::TooLarge { limit } => write!(f, "larger than the limit of {limit} bytes"),
            Problem::NotAnObject => write!(f, "valid JSON, but not an object"),
            Problem::DuplicateKey => write!(f, "the key at byte {at} appears twice in one object"),
        }
    }
}

impl std::error::Error for Error {}
