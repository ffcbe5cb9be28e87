//! One HTTP request and its response. However it ends, its requests are ended or left to be resumed.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{StatusCode, response};
use hyper::body::{Body, Frame, SizeHint};
use sealpipe_producer::mcp::Outcome;

use super::sse::Events;
use super::{Role, has_type};
use crate::capture::{Budget, Capture};
use crate::open::Ending;
use crate::refusal::Refused;
use crate::tracker::{Channel, Tracker};

pub struct Exchange {
    tracker: Arc<Tracker>,
    channel: Channel,
    /// The stream has given an event id, from which the client can take it up again.
    is_resumable: bool,
    has_ended: bool,
}

/// A response's body, read as it passes.
pub struct Watched {
    exchange: Exchange,
    body: reqwest::Body,
    reader: Reader,
    /// For requests that have no answer when the body is over.
    unanswered: Ending,
}

enum Reader {
    Events(Events),
    Whole(Capture),
}

impl Exchange {
    pub fn new(tracker: Arc<Tracker>, channel: Channel) -> Self {
        Self { tracker, channel, is_resumable: false, has_ended: false }
    }

    pub fn client_sent(&self, message: &Capture) -> Result<(), Refused> {
        self.tracker.client_sent(&self.channel, message)
    }

    pub fn end(&mut self, ending: &Ending) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.tracker.end_channel(&self.channel, ending, self.is_resumable);
        }
    }

    pub(super) fn watch(
        mut self,
        head: &response::Parts,
        body: reqwest::Body,
        role: Role,
        budget: &Arc<Budget>,
    ) -> Watched {
        let by_status = |outcome| Ending(outcome, format!("http_{}", head.status.as_u16()).into());
        match (head.status, role) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                self.end(&by_status(Outcome::Denied))
            }
            (status, Role::EndsSession) if status.is_success() => {
                self.tracker.end_scope(self.channel.scope, &Ending::SESSION_ENDED);
            }
            (StatusCode::OK, Role::Resumes) => {
                self.is_resumable = true;
                self.tracker.resume(&self.channel);
            }
            (StatusCode::NOT_FOUND, role)
                if role != Role::Elsewhere && self.channel.has_session() =>
            {
                self.end(&by_status(Outcome::Failed));
                self.tracker.end_scope(self.channel.scope, &Ending::SESSION_ENDED);
            }
            _ => {}
        }
        let reader = match has_type(&head.headers, "text/event-stream") {
            true => Reader::Events(Events::new(budget)),
            false => Reader::Whole(Capture::new(budget)),
        };
        let unanswered =
            if head.status.is_success() { Ending::NO_RESPONSE } else { by_status(Outcome::Failed) };
        let mut watched = Watched { exchange: self, body, reader, unanswered };
        watched.finish_if(watched.body.is_end_stream());
        watched
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.end(&Ending::CLIENT_DISCONNECTED);
    }
}

impl Watched {
    fn read(&mut self, data: &[u8]) {
        let Exchange { tracker, channel, is_resumable, .. } = &mut self.exchange;
        match &mut self.reader {
            Reader::Whole(message) => message.push(data),
            Reader::Events(events) => {
                events.push(data, |message| tracker.server_sent(channel, message));
                *is_resumable |= events.has_id;
            }
        }
    }

    fn finish_if(&mut self, is_over: bool) {
        if is_over && !self.exchange.has_ended {
            if let Reader::Whole(message) = &self.reader {
                self.exchange.tracker.server_sent(&self.exchange.channel, message);
            }
            self.exchange.end(&self.unanswered);
        }
    }
}

impl Body for Watched {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let watched = self.get_mut();
        let polled = ready!(Pin::new(&mut watched.body).poll_frame(context));
        match &polled {
            Some(Ok(frame)) => {
                frame.data_ref().into_iter().for_each(|data| watched.read(data));
                // A body of known length is not polled again after its last byte.
                watched.finish_if(watched.body.size_hint().exact() == Some(0));
            }
            Some(Err(_)) => watched.exchange.end(&Ending::SERVER_DISCONNECTED),
            None => watched.finish_if(true),
        }
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
