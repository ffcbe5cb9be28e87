//! Writes text as a JSON string, with only the escapes that JSON requires.

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x32};

const LANES: usize = 32;

/// For each choice of which of eight bytes need a backslash, where each byte of output comes from.
/// Place 8 holds the backslash.
static SPREADS: [[u8; 16]; 256] = {
    let (mut spreads, mut marks) = ([[8; 16]; 256], 0);
    while marks < 256 {
        let (mut from, mut to) = (0, 0);
        while from < 8 {
            to += marks >> from & 1;
            spreads[marks][to] = from as u8;
            (from, to) = (from + 1, to + 1);
        }
        marks += 1;
    }
    spreads
};

/// Appends `text` as a JSON string, quotes included.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    write_escaped(out, text);
    out.push(b'"');
}

/// Appends `text` as the inside of a JSON string.
pub fn write_escaped(out: &mut Vec<u8>, text: &str) {
    let (blocks, rest) = text.as_bytes().as_chunks();
    if !blocks.is_empty() {
        dispatch!(Level::new(), simd => write_blocks(simd, out, blocks));
    }
    write_bytes(out, rest);
}

#[inline(always)]
fn write_blocks<S: Simd>(simd: S, out: &mut Vec<u8>, blocks: &[[u8; LANES]]) {
    out.reserve(size_of_val(blocks) + 2 * LANES);
    for block in blocks {
        let bytes = u8x32::from_slice(simd, block);
        let marks = (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\')).to_bitmask();
        if bytes.simd_lt(b' ').to_bitmask() != 0 {
            write_bytes(out, block);
        } else if marks == 0 {
            out.extend_from_slice(block);
        } else {
            // JSON held in a string has a quote every few bytes, and a branch on each would be mispredicted.
            for (word, marks) in block.as_chunks::<8>().0.iter().zip(marks.to_le_bytes()) {
                let mut source = [b'\\'; 16];
                source[..8].copy_from_slice(word);
                let spread = u8x16::from_slice(simd, &SPREADS[usize::from(marks)]);
                let spread = u8x16::from_slice(simd, &source).swizzle_dyn_within_blocks(spread);
                let end = out.len() + 8 + marks.count_ones() as usize;
                out.extend_from_slice(&<[u8; 16]>::from(spread));
                out.truncate(end);
            }
        }
    }
}

/// Plain words are copied whole, since a copy of any other length is a call to the host in WebAssembly.
fn write_bytes(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some((&byte, rest)) = text.split_first() {
        if let Some((word, after)) = text.split_first_chunk::<8>()
            && is_plain(u64::from_le_bytes(*word))
        {
            out.extend_from_slice(word);
            text = after;
            continue;
        }
        let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            b' '.. => out.push(byte),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            _ => out.extend([b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 15)]),
        }
        text = rest;
    }
}

#[inline]
fn is_plain(word: u64) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound));
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    (below(word, b' ') | equal(b'"') | equal(b'\\')) & !word & ONES << 7 == 0
}
