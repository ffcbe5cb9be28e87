//! Finds where a literal may start, 64 bytes at a time.
//!
//! Literals are sorted into buckets, one bit each. For each of a literal's first bytes, two tables
//! indexed by the byte's halves give the buckets that allow it there. This is the Teddy algorithm,
//! with letter case and digits folded into the tables, so that the text needs no lowering pass.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x64};

const LANES: usize = 64;
/// How many of a literal's bytes are tested.
const DEPTH: usize = 5;
/// Each group of eight buckets costs another set of shuffles, so a short list gets only one.
const MAX_GROUPS: usize = 5;
const MAX_LITERALS_IN_ONE_GROUP: usize = 24;

/// For each tested byte, the buckets that allow each low and each high half.
type Tables = [[[u8; 16]; 2]; DEPTH];
/// For each tested byte, the low and the high halves that a bucket allows, one bit each.
type Bucket = [[u16; 2]; DEPTH];

pub struct Prefilter {
    level: Level,
    groups: Vec<Tables>,
}

impl Prefilter {
    /// The literals are in lower case, with `0` for any digit.
    pub fn new<'a>(literals: impl ExactSizeIterator<Item = &'a [u8]>) -> Self {
        let groups = if literals.len() <= MAX_LITERALS_IN_ONE_GROUP { 1 } else { MAX_GROUPS };
        let mut prints = Vec::from_iter(literals.map(bucket_of));
        prints.sort_by(|a, b| pass_rate(b).total_cmp(&pass_rate(a)));
        let mut buckets = vec![(Bucket::default(), 0.0); groups * 8];
        for print in prints {
            let grown = buckets.iter().enumerate().map(|(index, (bucket, rate))| {
                let union: Bucket =
                    std::array::from_fn(|at| [0, 1].map(|half| bucket[at][half] | print[at][half]));
                (pass_rate(&union) - rate, index, union)
            });
            let (_, index, union) =
                grown.min_by(|a, b| a.0.total_cmp(&b.0)).expect("buckets exist");
            buckets[index] = (union, pass_rate(&union));
        }
        let tables = buckets.chunks(8).map(|group| {
            let allowing = |at: usize, half: usize, value: usize| {
                let bits = group.iter().map(|(bucket, _)| (bucket[at][half] >> value & 1) as u8);
                bits.rev().fold(0, |all, bit| all << 1 | bit)
            };
            std::array::from_fn(|at| {
                [0, 1].map(|half| std::array::from_fn(|value| allowing(at, half, value)))
            })
        });
        Self { level: Level::new(), groups: tables.collect() }
    }

    /// Calls `visit` with each candidate in `range`, in order. It returns a later offset to go on from.
    #[inline]
    pub fn each(&self, text: &[u8], range: Range<usize>, visit: &mut dyn FnMut(usize) -> usize) {
        match <&[Tables; MAX_GROUPS]>::try_from(&self.groups[..]) {
            Ok(all) => dispatch!(self.level, simd => each(simd, all, text, range, visit)),
            Err(_) => {
                let one = std::array::from_ref(&self.groups[0]);
                dispatch!(self.level, simd => each(simd, one, text, range, visit))
            }
        }
    }
}

#[inline(always)]
fn each<S: Simd, const GROUPS: usize>(
    simd: S,
    groups: &[Tables; GROUPS],
    text: &[u8],
    range: Range<usize>,
    visit: &mut dyn FnMut(usize) -> usize,
) {
    let mut start = range.start;
    while start < range.end {
        // Most blocks have no candidate, and this loop passes them with no call.
        let mut bits = 0;
        while start < range.end
            && let Some(window) = text[start..].first_chunk()
        {
            bits = candidates(simd, groups, window);
            if bits != 0 {
                break;
            }
            start += LANES;
        }
        if bits == 0 && start < range.end {
            let mut padded = [0; LANES + DEPTH];
            padded[..text.len() - start].copy_from_slice(&text[start..]);
            bits = candidates(simd, groups, &padded);
        }
        let mut next = start;
        while bits != 0 && start + (bits.trailing_zeros() as usize) < range.end {
            next = visit(start + bits.trailing_zeros() as usize);
            bits &= if next - start < LANES { u64::MAX << (next - start) } else { 0 };
        }
        start = next.max(start + LANES);
    }
}

#[inline(always)]
fn candidates<S: Simd, const GROUPS: usize>(
    simd: S,
    groups: &[Tables; GROUPS],
    window: &[u8; LANES + DEPTH],
) -> u64 {
    let mut alive = [u8x64::splat(simd, u8::MAX); GROUPS];
    for at in 0..DEPTH {
        let bytes = u8x64::from_slice(simd, &window[at..at + LANES]);
        let halves = [bytes & 15, bytes >> 4];
        for (alive, tables) in alive.iter_mut().zip(groups) {
            for (table, half) in tables[at].iter().zip(halves) {
                let table = u8x64::block_splat(u8x16::from_slice(simd, table));
                *alive &= table.swizzle_dyn_within_blocks(half);
            }
        }
    }
    let mut any = alive[0];
    for alive in &alive[1..] {
        any |= *alive;
    }
    !any.simd_eq(0).to_bitmask()
}

fn bucket_of(literal: &[u8]) -> Bucket {
    std::array::from_fn(|at| match literal.get(at) {
        None => [u16::MAX; 2],
        Some(b'0') => [0x3ff, 1 << 3],
        Some(byte) => [1 << (byte & 15), 1 << (byte >> 4) | 1 << (byte.to_ascii_uppercase() >> 4)],
    })
}

/// A guess at the share of positions in log text that a bucket lets through.
fn pass_rate(bucket: &Bucket) -> f32 {
    let frequency = |byte: u8| match byte {
        b' ' | b'"' => 0.06,
        b'e' | b't' | b'a' | b'o' | b'i' | b'n' | b's' | b'r' => 0.035,
        b'a'..=b'z' | b'0'..=b'9' | b':' | b',' | b'_' => 0.013,
        b'A'..=b'Z' | b'-' | b'.' | b'/' | b'\\' => 0.01,
        _ => 0.001,
    };
    let set = |bits: u16| (0..16u8).filter(move |value| bits >> value & 1 != 0);
    let allowed = |&[low, high]: &[u16; 2]| match low & high {
        u16::MAX => 1.0,
        _ => set(high).flat_map(|high| set(low).map(move |low| frequency(high << 4 | low))).sum(),
    };
    bucket.iter().map(allowed).product()
}
