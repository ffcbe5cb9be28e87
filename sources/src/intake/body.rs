//! Reads and inflates a request's body, within bounds.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use http::HeaderValue;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use sealpipe_core::{ByteSize, Limits, OptionError};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Refusal;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

pub struct Bodies {
    max_bytes: usize,
    in_flight: Semaphore,
}

impl Bodies {
    pub fn new(request: ByteSize, in_flight: ByteSize) -> Result<Self, OptionError> {
        let (option, fix) = if !(2..=Limits::LARGEST_EVENT).contains(&request.bytes()) {
            ("max_request_bytes", "use 2 to \"64 MiB\"")
        } else if !(request..=ByteSize(1 << 40)).contains(&in_flight) {
            ("max_in_flight_bytes", "use at least `max_request_bytes`, and at most \"1 TiB\"")
        } else {
            let (max_bytes, in_flight) = (request.bytes(), Semaphore::new(in_flight.bytes()));
            return Ok(Self { max_bytes, in_flight });
        };
        Err(OptionError::new(option, "out of range", fix))
    }

    /// Room is taken as bytes arrive, so a client cannot hold any by announcing a length.
    pub async fn read(
        &self,
        mut body: Incoming,
    ) -> Result<(Vec<u8>, SemaphorePermit<'_>), Refusal> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > self.max_bytes {
            return Err(Refusal::TOO_LARGE);
        }
        if announced > self.in_flight.available_permits() {
            return Err(Refusal::BUSY);
        }
        let take = |bytes| self.in_flight.try_acquire_many(bytes as u32).map_err(|_| Refusal::BUSY);
        let (mut bytes, mut room) = (Vec::with_capacity(announced), take(0)?);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Refusal::TORN)?.into_data() else { continue };
            if bytes.len() + data.len() > self.max_bytes {
                return Err(Refusal::TOO_LARGE);
            }
            room.merge(take(data.len())?);
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, room))
    }

    /// A .gz file that is posted with no header is inflated too, since no text starts as gzip does.
    pub fn inflate<'a>(&self, body: &'a [u8], is_gzip: bool) -> Result<Cow<'a, [u8]>, Refusal> {
        if body.is_empty() || !(is_gzip || body.starts_with(GZIP_MAGIC)) {
            return Ok(body.into());
        }
        let mut text = Vec::with_capacity(self.max_bytes.min(8 * body.len()));
        let mut inflater = MultiGzDecoder::new(body).take(self.max_bytes as u64 + 1);
        let length = inflater.read_to_end(&mut text).map_err(|_| Refusal::BAD_GZIP)?;
        if length > self.max_bytes { Err(Refusal::TOO_LARGE) } else { Ok(text.into()) }
    }
}

pub fn is_gzip(encoding: Option<&HeaderValue>) -> Result<bool, Refusal> {
    let encoding = encoding.map(|name| name.as_bytes().to_ascii_lowercase());
    match encoding.as_deref() {
        None | Some(b"" | b"identity") => Ok(false),
        Some(b"gzip" | b"x-gzip") => Ok(true),
        Some(_) => Err(Refusal::ENCODING),
    }
}
