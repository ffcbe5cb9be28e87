//! The format on disk. Each event is a record of its own, so that damage costs only what it touches.
//!
//! ```text
//! 0xFF, version, kind, 0, payload length: u32, offset in the source: u64,
//! CRC-32 of the payload, CRC-32 of all this and of the record's position; then the payload
//! ```
//! - Numbers are little-endian. A batch is an origin record and then its events.
//! - An origin record is JSON: where the events were read, and their provenance.
//! - UTF-8 has no 0xFF, so an event's text cannot pass for a record when the next one is sought.
//! - A sealed payload is a nonce, and the event under AES-256-GCM.

use std::io;
use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sealpipe_core::{Batch, HmacKey, ModuleStamp, Origin, Provenance, Revision};
use serde::{Deserialize, Serialize};

pub const MARKER: u8 = 0xff;
pub const HEADER_BYTES: usize = 24;
const VERSION: u8 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Origin,
    Event,
    SealedEvent,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: Kind,
    pub length: usize,
    pub offset: u64,
    pub payload_crc: u32,
}

impl Header {
    fn encode(self, position: u64) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..3].copy_from_slice(&[MARKER, VERSION, self.kind as u8]);
        bytes[4..8].copy_from_slice(&(self.length as u32).to_le_bytes());
        bytes[8..16].copy_from_slice(&self.offset.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.payload_crc.to_le_bytes());
        let crc = header_crc(&bytes, position);
        bytes[20..].copy_from_slice(&crc);
        bytes
    }

    /// `None` if no intact header starts `bytes`. A newer release's record is an error, not damage.
    pub fn decode(bytes: &[u8], position: u64) -> io::Result<Option<Self>> {
        let is_intact = |bytes: &&[u8; HEADER_BYTES]| {
            bytes[0] == MARKER && bytes[20..] == header_crc(bytes, position)
        };
        let Some(bytes) = bytes.first_chunk().filter(is_intact) else { return Ok(None) };
        let kinds = [Kind::Origin, Kind::Event, Kind::SealedEvent];
        let Some(&kind) = kinds.get(usize::from(bytes[2])).filter(|_| bytes[1] == VERSION) else {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "a newer release wrote it"));
        };
        let word = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().expect("it fits"));
        let offset = u64::from(word(8)) | u64::from(word(12)) << 32;
        Ok(Some(Self { kind, length: word(4) as usize, offset, payload_crc: word(16) }))
    }
}

fn header_crc(header: &[u8; HEADER_BYTES], position: u64) -> [u8; 4] {
    let mut covered = [0; 28];
    covered[..20].copy_from_slice(&header[..20]);
    covered[20..].copy_from_slice(&position.to_le_bytes());
    crc32fast::hash(&covered).to_le_bytes()
}

/// Seals events if it is asked to, and opens those that an earlier config sealed in any case.
pub struct Cipher {
    key: LessSafeKey,
    seals: bool,
    /// Starts at random and counts up, so that no two runs come near the same values.
    next_nonce: u128,
}

impl Cipher {
    pub fn new(secret: &HmacKey, seals: bool) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &secret.digest(b"sealpipe buffer v1"));
        let mut start = [0; 16];
        getrandom::fill(&mut start[..NONCE_LEN]).expect("the system has randomness");
        let key = LessSafeKey::new(key.expect("a digest is as long as a key"));
        Self { key, seals, next_nonce: u128::from_le_bytes(start) }
    }

    /// The bytes that [`Self::encode`] adds for this batch.
    pub(crate) fn encoded_size(&self, batch: &Batch) -> u64 {
        let events = &batch.events;
        let sealing = if self.seals { NONCE_LEN + AES_256_GCM.tag_len() } else { 0 };
        let lines = events.ndjson().len() - events.len();
        (HEADER_BYTES + origin_json(batch).len() + lines + events.len() * (HEADER_BYTES + sealing))
            as u64
    }

    /// Appends a batch's records to `out`, whose first byte goes to `position` in the log.
    pub(crate) fn encode(&mut self, batch: &Batch, position: u64, out: &mut Vec<u8>) {
        let events = &batch.events;
        let mut push = |kind, offset, write: &mut dyn FnMut(&mut Vec<u8>)| {
            let start = out.len();
            out.extend_from_slice(&[0; HEADER_BYTES]);
            write(out);
            let (header, payload) = out[start..].split_at_mut(HEADER_BYTES);
            let (length, payload_crc) = (payload.len(), crc32fast::hash(payload));
            let fields = Header { kind, length, offset, payload_crc };
            header.copy_from_slice(&fields.encode(position + start as u64));
        };
        push(Kind::Origin, 0, &mut |out| out.extend(origin_json(batch)));
        for index in 0..events.len() {
            let (offset, line) = (events.offset(index), events.documents().line(index));
            if self.seals {
                push(Kind::SealedEvent, offset, &mut |out| self.seal(line, out));
            } else {
                push(Kind::Event, offset, &mut |out| out.extend_from_slice(line));
            }
        }
    }

    fn seal(&mut self, line: &[u8], out: &mut Vec<u8>) {
        self.next_nonce += 1;
        let nonce: [u8; NONCE_LEN] = *self.next_nonce.to_le_bytes().first_chunk().expect("it fits");
        out.extend_from_slice(&nonce);
        let start = out.len();
        out.extend_from_slice(line);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut out[start..]);
        out.extend_from_slice(tag.expect("an event is far below GCM's limit").as_ref());
    }

    /// Appends the event to `out`. False, with nothing appended, if another key sealed it.
    pub(crate) fn open(&self, payload: &[u8], out: &mut Vec<u8>) -> bool {
        let Some((nonce, sealed)) = payload.split_first_chunk() else { return false };
        let start = out.len();
        out.extend_from_slice(sealed);
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = self.key.open_in_place(nonce, Aad::empty(), &mut out[start..]);
        let length = opened.ok().map(|line| line.len());
        out.truncate(start + length.unwrap_or(0));
        length.is_some()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct StoredOrigin {
    #[serde(flatten)]
    origin: Origin,
    provenance: Option<(Revision, Vec<ModuleStamp>, bool)>,
}

fn origin_json(Batch { events, ack }: &Batch) -> Vec<u8> {
    let provenance = ack.provenance().map(|known| {
        let modules = known.modules.iter().map(|module| (**module).clone()).collect();
        ((*known.revision).clone(), modules, known.is_unredacted)
    });
    let stored = StoredOrigin { origin: Origin::clone(events.origin()), provenance };
    serde_json::to_vec(&stored).expect("strings serialise")
}

pub fn parse_origin(payload: &[u8]) -> (Origin, Option<Arc<Provenance>>) {
    let StoredOrigin { origin, provenance } = serde_json::from_slice(payload).unwrap_or_default();
    let provenance = provenance.map(|(revision, modules, is_unredacted)| {
        let modules = modules.into_iter().map(Arc::new).collect();
        Arc::new(Provenance { revision: Arc::new(revision), modules, is_unredacted })
    });
    (origin, provenance)
}
