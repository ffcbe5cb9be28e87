//! A verifier's reason code, with the status that it implies.

use crate::turn::Status;

#[derive(Clone, Copy, PartialEq)]
pub struct Reason {
    pub code: &'static str,
    pub status: Status,
}

pub const fn finding(code: &'static str) -> Reason {
    Reason { code, status: Status::Finding }
}

pub const fn no_finding(code: &'static str) -> Reason {
    Reason { code, status: Status::NoFinding }
}

pub const fn insufficient(code: &'static str) -> Reason {
    Reason { code, status: Status::InsufficientData }
}

pub const fn error(code: &'static str) -> Reason {
    Reason { code, status: Status::Error }
}
