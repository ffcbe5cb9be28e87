//! Why some MessagePack cannot be used.

use sealpipe_json::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the MessagePack ends in the middle of a value")]
    Truncated,
    #[error("the byte 0xc1 is not MessagePack")]
    Reserved,
    /// Holds what the protocol wanted instead.
    #[error("not the Forward protocol: expected {0}")]
    Expected(&'static str),
    #[error("larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("nested deeper than {0} levels")]
    TooDeep(usize),
    #[error("a string or a binary value is not UTF-8, so no redactor could read it")]
    InvalidUtf8,
    #[error("{0} has no form in JSON")]
    Unsupported(&'static str),
}

impl Error {
    /// The stable reason code for reject records and metrics.
    pub fn code(self) -> &'static str {
        match self {
            Self::Truncated | Self::Reserved | Self::Expected(_) => "malformed_msgpack",
            Self::TooLarge(limit) => Problem::TooLarge { limit }.code(),
            Self::TooDeep(limit) => Problem::TooDeep { limit }.code(),
            Self::InvalidUtf8 => Problem::InvalidUtf8.code(),
            Self::Unsupported(_) => "unsupported_value",
        }
    }
}
