//! The stored objects that a turn refers to.

use std::io::{self, Read};

use aws_lc_rs::digest::{Context, SHA256};
use sealpipe_evidence::artifact::{Artifact, MAX_PER_MANIFEST, MAX_PER_TURN, Reference};
use sealpipe_evidence::{Digest, canonical};

use crate::{Conversation, Error, TurnBody, sha256};

#[derive(Clone, Copy)]
pub struct Attachment<'a> {
    pub object_id: &'a str,
    pub media_type: &'a str,
    /// `s3://BUCKET/KEY`, or `folder://STORE/PATH`.
    pub locator: &'a str,
    /// What S3 gave the upload. In a folder, the version is the digest.
    pub version_id: Option<&'a str>,
    pub tenant_id: Option<&'a str>,
}

impl Conversation {
    /// Adds a reference to a turn's event, and lists the object in every later manifest.
    /// `bytes` are those that were stored.
    pub fn attach(
        &mut self,
        turn: &mut TurnBody,
        attachment: Attachment<'_>,
        bytes: impl Read,
    ) -> Result<(), Error> {
        let Attachment { object_id, media_type, locator, version_id, tenant_id } = attachment;
        let envelope = sha256(&canonical::serialize(&turn.envelope).expect("it serialises"));
        if !self.envelope_sha256s().contains(&envelope) {
            let problem = "the turn is not of this conversation";
            return Err(Error::invalid(problem, "name the conversation that it was signed in"));
        }
        let siblings = || self.artifacts.iter().filter(|other| other.envelope_sha256 == envelope);
        if siblings().any(|other| other.object_id == object_id) {
            return Err(Error::invalid("the turn already has an object of this id", "use another"));
        }
        if siblings().count() >= MAX_PER_TURN || self.artifacts.len() >= MAX_PER_MANIFEST {
            let problem = "a turn may have 64 objects, and a conversation 1,024";
            return Err(Error::invalid(problem, "start another"));
        }
        let (byte_length, sha256) = measure(bytes).map_err(|cause| {
            Error::invalid(format!("cannot read it: {cause}"), "check the file")
        })?;
        let artifact = Artifact {
            envelope_sha256: envelope,
            object_id: object_id.into(),
            media_type: media_type.into(),
            byte_length,
            sha256,
            locator: locator.into(),
            version_id: version_of(locator, version_id, sha256)?,
            producer_id: turn.envelope.payload.producer_id.clone(),
            tenant_id: tenant_id.map(Into::into),
        };
        turn.artifacts.push(artifact.carried());
        self.artifacts.push(artifact);
        Ok(())
    }
}

impl TurnBody {
    /// Sends the place where the content has been stored, and not the content.
    pub fn refer_to(&mut self, locator: &str, version_id: Option<&str>) -> Result<(), Error> {
        let version_id = version_of(locator, version_id, self.envelope.payload.content_sha256)?;
        self.content_ref = Some(Reference { locator: locator.into(), version_id });
        (self.content, self.content_b64) = (None, None);
        Ok(())
    }
}

fn version_of(locator: &str, version_id: Option<&str>, sha256: Digest) -> Result<String, Error> {
    match (locator.split_once("://"), version_id) {
        (Some(("folder", _)), None) => Ok(sha256.to_string()),
        (Some(("s3", _)), Some(id)) if !["", "null"].contains(&id) => Ok(id.into()),
        _ => Err(Error::invalid(
            "the locator does not name one fixed version",
            "give s3://BUCKET/KEY with its version id, or folder://STORE/PATH with none",
        )),
    }
}

fn measure(mut bytes: impl Read) -> io::Result<(u64, Digest)> {
    struct Hashing(Context);
    impl io::Write for Hashing {
        fn write(&mut self, part: &[u8]) -> io::Result<usize> {
            self.0.update(part);
            Ok(part.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut hashing = Hashing(Context::new(&SHA256));
    let length = io::copy(&mut bytes, &mut hashing)?;
    Ok((length, Digest(hashing.0.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))))
}
