//! Why a request failed.

use std::time::Duration;

pub(crate) const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    /// For logs and reject records, so it quotes nothing that the service sent.
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// With the wait that the service asked for, if it did, up to an hour.
    pub fn after(self, asked: Option<Duration>) -> Self {
        let asked = asked.map(|asked| asked.min(LONGEST_RETRY_AFTER));
        Self { retry_after: asked.or(self.retry_after), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// No answer came.
    Unreachable,
    Unauthorized,
    Throttled,
    /// The service is down, or is not what the config says it is.
    Unavailable,
    /// The service blames what the request held.
    Refused,
    TooLarge,
}

impl FailureKind {
    pub const ALL: [Self; 6] = [
        Self::Unreachable,
        Self::Unauthorized,
        Self::Throttled,
        Self::Unavailable,
        Self::Refused,
        Self::TooLarge,
    ];

    pub fn of_status(status: u16) -> Self {
        match status {
            // 207 says that only a part was taken.
            207 | 400 | 422 => Self::Refused,
            413 => Self::TooLarge,
            401 | 403 | 407 => Self::Unauthorized,
            429 => Self::Throttled,
            _ => Self::Unavailable,
        }
    }

    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { kind: self, cause: cause.into(), retry_after: None }
    }

    pub fn blames_events(self) -> bool {
        matches!(self, Self::Refused | Self::TooLarge)
    }

    /// A metric's label, and a reject record's reason.
    pub fn code(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Unauthorized => "unauthorized",
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Refused => "refused",
            Self::TooLarge => "too_large",
        }
    }
}
