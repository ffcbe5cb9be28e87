//! The events of a segment, decompressed a little at a time.

use std::io::Read;

use anyhow::Result;

const STEP_BYTES: usize = 128 << 10;

/// Returns false unless the segment is zstd, and holds exactly `length` bytes of whole lines.
pub fn each(
    segment: &[u8],
    length: u64,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<bool> {
    let mut text = zstd::Decoder::with_buffer(segment)?.take(length.saturating_add(1));
    let (mut buffer, mut held, mut total) = (vec![0; 2 * STEP_BYTES], 0, 0);
    loop {
        if buffer.len() - held < STEP_BYTES {
            buffer.resize(2 * buffer.len(), 0);
        }
        let Ok(count) = text.read(&mut buffer[held..]) else { return Ok(false) };
        if count == 0 {
            return Ok(held == 0 && total == length);
        }
        total += count as u64;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &buffer[held..held + count]) {
            visit(&buffer[start..held + end])?;
            start = held + end + 1;
        }
        if start > 0 {
            buffer.copy_within(start..held + count, 0);
        }
        held = held + count - start;
    }
}
