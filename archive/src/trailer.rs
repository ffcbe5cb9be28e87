//! The end of a segment: a signed copy of its manifest, in a frame that zstd skips.
//!
//! A segment is written before its manifest. Its trailer tells a seal that a crash cut short from a
//! planted segment, and lets any writer with the key finish that seal.

use sealpipe_policy::{PrivateKey, Refusal};

use crate::format::MANIFEST_SCHEMA;
use crate::signers::Rejection;
use crate::{Extent, FaultKind, Manifest, Signers};

/// In a trailer, `segment` describes the bytes before it.
const SCHEMA: &str = "sealpipe.archive_trailer.v1";
/// An empty raw block, marked as the last (RFC 8878, 3.1.1.2). It ends a frame after any flush.
const END_OF_FRAME: [u8; 3] = [1, 0, 0];
const SKIPPABLE_MAGIC: [u8; 4] = 0x184D_2A53_u32.to_le_bytes();

/// Makes a segment of a draft's flushed bytes. `describe` makes a manifest for an extent.
pub fn seal(
    compressed: &[u8],
    key: &PrivateKey,
    describe: impl FnOnce(Extent) -> Manifest,
) -> Result<(Vec<u8>, Manifest), Refusal> {
    let mut segment = Vec::with_capacity(compressed.len() + (16 << 10));
    segment.extend_from_slice(compressed);
    segment.extend(END_OF_FRAME);
    let copy = Manifest { schema_version: SCHEMA.into(), ..describe(Extent::of(&segment)) };
    let text = serde_json::to_string(&copy).expect("a manifest serialises");
    let payload = format!("{text}\n{}", key.bundle_for(text.as_bytes())?);
    // The length comes again at the end, so that the trailer can be found from there.
    let length = (payload.len() as u32 + 4).to_le_bytes();
    segment.extend([&SKIPPABLE_MAGIC, &length, payload.as_bytes(), &length].concat());
    let manifest = manifest_of(copy, &segment);
    Ok((segment, manifest))
}

/// The manifest that a segment was sealed for, if one of `signers` sealed these very events.
pub fn open(segment: &[u8], signers: &Signers) -> Result<Manifest, Rejection> {
    let split = || {
        let (rest, length) = segment.split_last_chunk::<4>()?;
        let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize + 4)?;
        let payload = rest[start..].strip_prefix(&SKIPPABLE_MAGIC)?.strip_prefix(length)?;
        let (text, bundle) = payload.split_at(memchr::memchr(b'\n', payload)?);
        Some((&rest[..start], text, bundle))
    };
    let altered = |problem: &str| (FaultKind::Altered, problem.to_owned());
    let (frame, text, bundle) =
        split().ok_or_else(|| altered("it does not end as a sealed segment does"))?;
    let copy = signers.open(text, bundle, SCHEMA)?;
    if copy.segment != Extent::of(frame) {
        return Err(altered("its bytes are not those that were sealed"));
    }
    Ok(manifest_of(copy, segment))
}

fn manifest_of(copy: Manifest, segment: &[u8]) -> Manifest {
    Manifest { schema_version: MANIFEST_SCHEMA.into(), segment: Extent::of(segment), ..copy }
}
