//! Strict Ed25519 verification that gets faster for keys that are used often.
//!
//! The check is the one in `ed25519_dalek::VerifyingKey::verify_strict`: `[s]B - [k]A` must encode as
//! `R`, with `s` canonical and neither `A` nor `R` of small order. Only the two multiplications differ.
//! Both points are fixed, so they take 26 and 32 additions from tables and no doubling. Nothing is secret,
//! so nothing needs constant time.

use std::collections::hash_map::{Entry, HashMap};
use std::hint::black_box;
use std::sync::LazyLock;
use std::{iter, thread};

use curve25519_dalek::constants::{ED25519_BASEPOINT_POINT, EIGHT_TORSION};
use curve25519_dalek::traits::Identity;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::VerifyingKey;
use sha2::{Digest, Sha512};

/// A key's table takes 640 KiB, and costs about as much to build as this many plain checks.
const USES_BEFORE_TABLE: u32 = 24;
const MAX_TABLES: usize = 32;
const MAX_KEYS: usize = 4096;
/// Fewer checks would not repay starting a thread.
const LEAST_SHARE: usize = 48;

/// 2 MiB, for all keys.
static BASEPOINT: LazyLock<Multiples<10>> =
    LazyLock::new(|| Multiples::of(ED25519_BASEPOINT_POINT));
static SMALL_ORDER: LazyLock<[[u8; 32]; 8]> =
    LazyLock::new(|| EIGHT_TORSION.map(|point| point.compress().0));
static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

#[derive(Default)]
pub struct Verifier {
    keys: HashMap<[u8; 32], Known>,
    tables: usize,
}

struct Known {
    key: VerifyingKey,
    uses: u32,
    negated: Option<Multiples<8>>,
}

/// A public key, a message and its signature, of any lengths.
pub type Check<'a> = [&'a [u8]; 3];

enum Progress {
    Decided(bool),
    /// The signature holds if this point encodes as its first half.
    Commitment(EdwardsPoint),
}

impl Verifier {
    /// Each check has its own verdict. A long list is shared out among the cores.
    pub fn verify_each(&mut self, checks: &[Check<'_>]) -> Vec<bool> {
        let mut verdicts = Vec::with_capacity(checks.len());
        for checks in checks.chunks(MAX_KEYS) {
            self.learn_keys(checks);
            let share = checks.len().div_ceil(*CORES).max(LEAST_SHARE);
            let (own, others) = checks.split_at(share.min(checks.len()));
            let this = &*self;
            thread::scope(|scope| {
                let spawn = |share| {
                    (share, thread::Builder::new().spawn_scoped(scope, move || this.decide(share)))
                };
                let others = Vec::from_iter(others.chunks(share).map(spawn));
                verdicts.extend(this.decide(own));
                for (share, thread) in others {
                    let decided = thread.ok().and_then(|thread| thread.join().ok());
                    verdicts.extend(decided.unwrap_or_else(|| this.decide(share)));
                }
            });
        }
        verdicts
    }

    /// Afterwards it knows each of their keys that is sound.
    fn learn_keys(&mut self, checks: &[Check<'_>]) {
        if self.keys.len() > MAX_KEYS {
            *self = Self::default();
        }
        for public_key in checks.iter().filter_map(|[key, ..]| <[u8; 32]>::try_from(*key).ok()) {
            let known = match self.keys.entry(public_key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => match VerifyingKey::from_bytes(&public_key) {
                    Ok(key) if !key.is_weak() => {
                        place.insert(Known { key, uses: 0, negated: None })
                    }
                    _ => continue,
                },
            };
            known.uses = known.uses.saturating_add(1);
            if known.uses == USES_BEFORE_TABLE && self.tables < MAX_TABLES {
                known.negated = Some(Multiples::of(-known.key.to_edwards()));
                self.tables += 1;
            }
        }
    }

    /// The checks share only the field inversion that encodes a point.
    fn decide(&self, checks: &[Check<'_>]) -> Vec<bool> {
        let (mut verdicts, mut points, mut places) = (vec![false; checks.len()], vec![], vec![]);
        for (place, &[public_key, message, signature]) in checks.iter().enumerate() {
            let (Some(known), Ok(signature)) = (self.keys.get(public_key), signature.try_into())
            else {
                continue;
            };
            match known.begin(message, signature) {
                Progress::Decided(verdict) => verdicts[place] = verdict,
                Progress::Commitment(point) => {
                    points.push(point);
                    places.push(place);
                }
            }
        }
        for (place, encoded) in places.into_iter().zip(EdwardsPoint::compress_batch_alloc(&points))
        {
            let [_, _, signature] = checks[place];
            verdicts[place] =
                signature.starts_with(&encoded.0) && !SMALL_ORDER.contains(&encoded.0);
        }
        verdicts
    }
}

impl Known {
    fn begin(&self, message: &[u8], signature: &[u8; 64]) -> Progress {
        let Some(negated_key) = &self.negated else {
            return Progress::Decided(self.key.verify_strict(message, &signature.into()).is_ok());
        };
        let [r, s] = signature.as_chunks::<32>().0 else { unreachable!("64 bytes are two halves") };
        let Some(s) = Scalar::from_canonical_bytes(*s).into_option() else {
            return Progress::Decided(false);
        };
        let hash =
            Sha512::new().chain_update(r).chain_update(self.key.as_bytes()).chain_update(message);
        let k = Scalar::from_bytes_mod_order_wide(&hash.finalize().into());
        Progress::Commitment(
            negated_key.add_multiple(BASEPOINT.add_multiple(EdwardsPoint::identity(), &s), &k),
        )
    }
}

/// Row `i`, column `j` is `(j + 1) * 2^(BITS * i)` times the point.
struct Multiples<const BITS: usize>(Vec<EdwardsPoint>);

impl<const BITS: usize> Multiples<BITS> {
    /// A scalar is below 2^253, and its digits may carry one bit more.
    const ROWS: usize = 254_usize.div_ceil(BITS);
    const COLUMNS: usize = 1 << (BITS - 1);

    fn of(mut point: EdwardsPoint) -> Self {
        let mut table = Vec::with_capacity(Self::ROWS * Self::COLUMNS);
        for _ in 0..Self::ROWS {
            table.extend(
                iter::successors(Some(point), |last| Some(last + point)).take(Self::COLUMNS),
            );
            point = table[table.len() - 1] + table[table.len() - 1];
        }
        Self(table)
    }

    /// Reads the scalar in digits from `1 - COLUMNS` to `COLUMNS`.
    fn add_multiple(&self, sum: EdwardsPoint, scalar: &Scalar) -> EdwardsPoint {
        let (mut bytes, mut carry) = ([0; 36], 0);
        bytes[..32].copy_from_slice(scalar.as_bytes());
        let mut terms = [(0, EdwardsPoint::identity()); 32];
        for (row, term) in terms.iter_mut().enumerate().take(Self::ROWS) {
            let word =
                u32::from_le_bytes(*bytes[row * BITS / 8..].first_chunk().expect("it is padded"));
            let digit = (word >> (row * BITS % 8)) as isize % (1 << BITS) + carry;
            carry = isize::from(digit > Self::COLUMNS as isize);
            let digit = digit - (carry << BITS);
            *term = (digit, self.0[row * Self::COLUMNS + digit.unsigned_abs().max(1) - 1]);
        }
        // All are copied before any is added, so that their cache misses overlap.
        black_box(&terms).iter().fold(sum, |sum, (digit, term)| match digit {
            0 => sum,
            1.. => sum + term,
            _ => sum - term,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scalar(seed: u32) -> Scalar {
        Scalar::from_bytes_mod_order_wide(&Sha512::digest(seed.to_le_bytes()).into())
    }

    /// Signs with any nonce and with small-order parts mixed in, where verifiers are known to disagree.
    fn sign(
        secret: Scalar,
        key: EdwardsPoint,
        nonce: Scalar,
        torsion: EdwardsPoint,
        message: &[u8],
    ) -> [u8; 64] {
        let r = (EdwardsPoint::mul_base(&nonce) + torsion).compress().0;
        let hash = Sha512::new()
            .chain_update(r)
            .chain_update(key.compress().0)
            .chain_update(message)
            .finalize();
        let s = nonce + Scalar::from_bytes_mod_order_wide(&hash.into()) * secret;
        [r, s.to_bytes()].concat().try_into().unwrap()
    }

    fn plus_group_order(mut signature: [u8; 64]) -> [u8; 64] {
        let mut carry = 1;
        for (byte, order_less_one) in signature[32..].iter_mut().zip((-Scalar::ONE).to_bytes()) {
            let sum = u16::from(*byte) + u16::from(order_less_one) + carry;
            (*byte, carry) = (sum as u8, sum >> 8);
        }
        signature
    }

    #[test]
    fn every_verdict_equals_strict_verification() {
        let (mut verifier, mut verdicts) = (Verifier::default(), [0, 0]);
        let mut all = Vec::new();
        for (secret, key_torsion) in
            [(scalar(0), 0), (scalar(1), 1), (scalar(2), 4), (Scalar::ZERO, 2)]
        {
            let key = EdwardsPoint::mul_base(&secret) + EIGHT_TORSION[key_torsion];
            let reference = VerifyingKey::from_bytes(&key.compress().0).unwrap();
            for n in 0..600u32 {
                let (message, nonce) =
                    (n.to_le_bytes(), if n % 5 == 0 { Scalar::ZERO } else { scalar(n + 9) });
                let signature = sign(
                    secret,
                    key,
                    nonce,
                    EIGHT_TORSION[if n % 3 == 0 { n as usize % 8 } else { 0 }],
                    &message,
                );
                let mut flipped = signature;
                flipped[n as usize / 8 % 64] ^= 1 << (n % 8);
                let mut signatures = [signature, flipped, plus_group_order(signature), signature];
                signatures.rotate_left(n as usize % 4);
                let want = signatures
                    .map(|signature| reference.verify_strict(&message, &signature.into()).is_ok());
                let checks = signatures
                    .each_ref()
                    .map(|signature| [&reference.as_bytes()[..], &message, signature]);
                assert_eq!(verifier.verify_each(&checks), want, "{n}");
                all.extend(
                    (0..4).map(|at| (reference.to_bytes(), message, signatures[at], want[at])),
                );
                want.into_iter().for_each(|want| verdicts[usize::from(want)] += 1);
            }
        }
        let checks = Vec::from_iter(
            all.iter().map(|(key, message, signature, _)| [&key[..], &message[..], &signature[..]]),
        );
        assert!(
            verifier.verify_each(&checks).into_iter().eq(all.iter().map(|(.., want)| *want)),
            "at once"
        );
        assert!(verdicts[0] > 500 && verdicts[1] > 500 && verifier.tables == 3, "{verdicts:?}");
    }
}
