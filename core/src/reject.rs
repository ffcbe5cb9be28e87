//! Turns refused input into records that are safe to store and can still be replayed.
//!
//! - A record holds no event text in the clear: only a keyed digest, and the bytes under `age`.
//! - Raw reasoning is encrypted to the break-glass recipients alone, and is not kept if there are none.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use age::stream::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use sealpipe_json::Indexer;
use sha2::Sha256;
use tempfile::NamedTempFile;

use crate::{Events, HmacKey, Kept, Origin, Place, Recipient, RejectRecord, durable};

/// An event, or a piece of input that never became one, and why it goes no further.
pub struct Reject {
    /// A fixed code in snake case.
    pub reason: String,
    /// For people. It never quotes the event.
    pub message: String,
    pub origin: Arc<Origin>,
    pub offset: u64,
    pub original: Original,
}

impl Reject {
    /// Rejects an event of a batch, keeping its bytes.
    pub fn event(
        events: &Events,
        index: usize,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            origin: events.origin().clone(),
            offset: events.offset(index),
            original: Original::Bytes(events.documents().line(index).to_vec()),
        }
    }
}

pub enum Original {
    Bytes(Vec<u8>),
    /// Barred from the pipeline's own storage, even encrypted.
    Barred(Vec<u8>),
    /// Too large to hold in memory, so already on disk.
    Spilled(Spilled),
}

impl Original {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) | Self::Barred(bytes) => bytes.len() as u64,
            Self::Spilled(spilled) => spilled.size,
        }
    }
}

pub struct RejectKeys {
    pub digest: HmacKey,
    /// Not the digest's key, with which anyone who can send a bad line can have any text digested.
    pub record: HmacKey,
    /// With none, no bytes are kept.
    pub recipients: Vec<Recipient>,
    pub break_glass: Vec<Recipient>,
}

pub struct RejectSealer {
    keys: RejectKeys,
    spill_dir: PathBuf,
}

impl RejectSealer {
    pub fn new(keys: RejectKeys, spill_dir: PathBuf) -> Self {
        Self { keys, spill_dir }
    }

    /// One record for each reject, in order. `redacted` says whether they have passed a redactor.
    pub fn seal(&self, component: &str, redacted: bool, rejects: &[Reject]) -> Events {
        let mut records =
            Events::new(Arc::new(Origin { source: component.to_owned(), ..Origin::default() }));
        let (mut indexer, rejected_at) = (Indexer::new(2), jiff::Timestamp::now());
        for reject in rejects {
            let (size, digest, original) = self.keep(&reject.original);
            let mut record = RejectRecord {
                schema_version: RejectRecord::FORMAT.into(),
                rejected_at,
                component: component.into(),
                redacted,
                reason: reject.reason.clone(),
                message: reject.message.clone(),
                origin: Place { origin: (*reject.origin).clone(), offset: reject.offset },
                size,
                hmac_sha256: hex::encode(digest),
                record_hmac_sha256: String::new(),
                original: original.unwrap_or(Kept::Withheld(true)),
            };
            record.authenticate(&self.keys.record);
            records.push_record(&mut indexer, reject.offset, &record);
        }
        records
    }

    fn keep(&self, original: &Original) -> (u64, [u8; 32], Option<Kept>) {
        let (bytes, kept) = match original {
            Original::Bytes(bytes) => {
                (bytes, encrypt_b64(&self.keys.recipients, bytes).map(Kept::Inline))
            }
            Original::Barred(bytes) => {
                (bytes, encrypt_b64(&self.keys.break_glass, bytes).map(Kept::BreakGlass))
            }
            Original::Spilled(spilled) => {
                return (spilled.size, spilled.digest, spilled.file.clone().map(Kept::File));
            }
        };
        (bytes.len() as u64, self.keys.digest.digest(bytes), kept)
    }

    /// Starts an encrypted file for input that is past the size limit.
    pub fn spill(&self) -> io::Result<Spill> {
        let open = |encryptor: age::Encryptor| {
            durable::create_dir(&self.spill_dir)?;
            encryptor.wrap_output(NamedTempFile::new_in(&self.spill_dir)?)
        };
        let file = Recipient::encryptor(&self.keys.recipients).ok().map(open).transpose()?;
        Ok(Spill { file, digest: self.keys.digest.start(), size: 0, dir: self.spill_dir.clone() })
    }
}

fn encrypt_b64(recipients: &[Recipient], bytes: &[u8]) -> Option<String> {
    let encrypt = |encryptor: age::Encryptor| {
        let mut writer = encryptor.wrap_output(Vec::new())?;
        writer.write_all(bytes)?;
        writer.finish()
    };
    Some(BASE64_STANDARD.encode(
        encrypt(Recipient::encryptor(recipients).ok()?).expect("writing to memory succeeds"),
    ))
}

/// An oversized line on its way to disk. Dropping it leaves nothing behind.
pub struct Spill {
    file: Option<StreamWriter<NamedTempFile>>,
    digest: Hmac<Sha256>,
    size: u64,
    dir: PathBuf,
}

impl Spill {
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.size += bytes.len() as u64;
        self.file.as_mut().map_or(Ok(()), |file| file.write_all(bytes))
    }

    /// Makes the file durable under the name of its digest, so that a repeat takes no more room.
    pub fn finish(self) -> io::Result<Spilled> {
        let digest: [u8; 32] = self.digest.finalize().into_bytes().into();
        let persist = |writer: StreamWriter<NamedTempFile>| {
            let (file, name) = (writer.finish()?, format!("{}.age", hex::encode(digest)));
            file.as_file().sync_all()?;
            file.persist(self.dir.join(&name))?;
            durable::sync_dir(&self.dir).map(|()| name)
        };
        Ok(Spilled { size: self.size, digest, file: self.file.map(persist).transpose()? })
    }
}

#[derive(Clone)]
pub struct Spilled {
    size: u64,
    digest: [u8; 32],
    file: Option<String>,
}

impl Spilled {
    pub fn size(&self) -> u64 {
        self.size
    }
}

#[cfg(test)]
mod tests {
    use age::x25519::Identity;

    use super::*;

    const LINE: &[u8] = b"{\"password\":\"made-up";

    fn record(sealer: &RejectSealer, original: Original) -> serde_json::Value {
        let reject = Reject {
            reason: "r".into(),
            message: "m".into(),
            origin: Arc::default(),
            offset: 7,
            original,
        };
        let records = sealer.seal("app", false, &[reject]);
        assert!(!String::from_utf8_lossy(records.ndjson()).contains("made-up"));
        serde_json::from_slice(records.ndjson()).unwrap()
    }

    #[test]
    fn each_kind_of_original_opens_only_with_its_own_key() {
        let (operator, break_glass, dir) = (
            Recipient::generate_identity(),
            Recipient::generate_identity(),
            tempfile::tempdir().unwrap(),
        );
        let sealer = |break_glass| {
            let digest = HmacKey::new(&[7; 32]).unwrap();
            RejectSealer::new(
                RejectKeys {
                    record: HmacKey::new(&[8; 32]).unwrap(),
                    digest,
                    recipients: vec![Recipient::of_identity(&operator).unwrap()],
                    break_glass,
                },
                dir.path().into(),
            )
        };
        let (plain, with_break_glass) =
            (sealer(vec![]), sealer(vec![Recipient::of_identity(&break_glass).unwrap()]));
        let open = |identity: &str, field: &serde_json::Value| {
            age::decrypt(
                &identity.parse::<Identity>().unwrap(),
                &BASE64_STANDARD.decode(field.as_str().unwrap()).unwrap(),
            )
            .ok()
        };

        let kept = record(&plain, Original::Bytes(LINE.into()));
        assert_eq!(open(&operator, &kept["original_age_b64"]).unwrap(), LINE);
        assert_eq!(record(&plain, Original::Barred(LINE.into()))["original_withheld"], true);
        let barred = record(&with_break_glass, Original::Barred(LINE.into()));
        assert_eq!(open(&operator, &barred["break_glass_age_b64"]), None);
        assert_eq!(open(&break_glass, &barred["break_glass_age_b64"]).unwrap(), LINE);

        let mut spill = plain.spill().unwrap();
        LINE.chunks(3).for_each(|part| spill.append(part).unwrap());
        let spilled = record(&plain, Original::Spilled(spill.finish().unwrap()));
        assert_eq!(
            (&spilled["hmac_sha256"], &spilled["size"]),
            (&kept["hmac_sha256"], &kept["size"])
        );
        let file =
            std::fs::read(dir.path().join(spilled["original_age_file"].as_str().unwrap())).unwrap();
        assert_eq!(age::decrypt(&operator.parse::<Identity>().unwrap(), &file).unwrap(), LINE);
    }
}
