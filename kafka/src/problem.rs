//! Says why a call failed, from its code alone: librdkafka's own text can quote a broker's answer.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Problem(pub Code);

impl Problem {
    /// No answer came.
    pub fn is_unreachable(self) -> bool {
        matches!(
            self.0,
            Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::MessageTimedOut
                | Code::OperationTimedOut
                | Code::Resolve
                | Code::TimedOutQueue
                | Code::WaitingForCoordinator
        )
    }

    pub fn is_unauthorized(self) -> bool {
        matches!(
            self.0,
            Code::Authentication
                | Code::ClusterAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::SaslAuthenticationFailed
                | Code::TopicAuthorizationFailed
        )
    }

    pub fn is_tls(self) -> bool {
        self.0 == Code::SSL
    }

    pub fn is_handshake(self) -> bool {
        self.is_tls() || self.0 == Code::Authentication
    }

    pub fn is_unknown_topic(self) -> bool {
        matches!(self.0, Code::UnknownTopic | Code::UnknownTopicOrPartition)
    }

    fn advice(self) -> &'static str {
        match self.0 {
            Code::SSL => "; check `tls.ca_file`, the broker's name, and the client's certificate",
            Code::Authentication | Code::SaslAuthenticationFailed => "; check `sasl`",
            Code::InvalidSessionTimeout => {
                "; change `session_timeout_ms` to what the brokers allow"
            }
            Code::InconsistentGroupProtocol => {
                "; give all of the group the same `partition.assignment.strategy`"
            }
            _ if self.is_unauthorized() => "; check the account's ACLs",
            _ if self.is_unknown_topic() => "; create the topic, or correct its name",
            _ if self.is_unreachable() => {
                "; check `bootstrap_servers`, and whether that port wants `tls` or `sasl`"
            }
            _ => "",
        }
    }
}

impl From<KafkaError> for Problem {
    fn from(error: KafkaError) -> Self {
        Self(error.rdkafka_error_code().unwrap_or(Code::Fail))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, self.advice())
    }
}

impl std::error::Error for Problem {}

/// A call only times out when a handshake fails. The cause comes apart from it, and is kept here.
#[derive(Default)]
pub struct LastError(Mutex<Option<Problem>>);

impl LastError {
    pub fn explain(&self, problem: Problem) -> Problem {
        let cause = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cause.filter(|_| problem.is_unreachable()).unwrap_or(problem)
    }

    pub fn forget(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, _: &str) {
        let problem = Problem::from(error);
        if problem.is_handshake() {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(problem);
        }
    }
}
