//! Why an object could not be read or written.

use std::fmt::Display;
use std::io;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No such object or version, or a delete marker in its place.
    Absent,
    /// S3 also says this of an absent object, to an identity that may not list the bucket.
    Denied,
    /// No answer, or a fault of the service or the disk. A later try may succeed.
    Outage,
    /// A redirect, a symbolic link, or something that is not a regular file.
    Alias,
    BadKey,
    TooLarge,
    /// Another object has the key.
    Exists,
    /// What was read back is not what was written, or is not locked as was asked.
    Unconfirmed,
    /// The service found fault with the request, or has no such bucket.
    Refused,
}

impl ErrorKind {
    pub fn code(self) -> &'static str {
        match self {
            Self::Absent => "absent",
            Self::Denied => "denied",
            Self::Outage => "outage",
            Self::Alias => "alias",
            Self::BadKey => "bad_key",
            Self::TooLarge => "too_large",
            Self::Exists => "exists",
            Self::Unconfirmed => "unconfirmed",
            Self::Refused => "refused",
        }
    }

    pub fn because(self, problem: impl Display) -> Error {
        Error { kind: self, message: problem.to_string() }
    }
}

impl Error {
    /// A key is anyone's text, so it is escaped.
    pub(crate) fn about(self, what: impl Display) -> Self {
        self.kind.because(format!("{}: {}", what.to_string().escape_debug(), self.message))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ErrorKind::Absent,
            io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            io::ErrorKind::InvalidFilename => ErrorKind::BadKey,
            _ => ErrorKind::Outage,
        };
        kind.because(error)
    }
}
