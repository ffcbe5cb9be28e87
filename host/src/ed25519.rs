//! Strict Ed25519 verification that gets faster for keys that are used often.
//!
//! The check is the one in `ed25519_dalek::VerifyingKey::verify_strict`: `[s]B - [k]A` must encode as
//! `R`, with `s` canonical and neither `A` nor `R` of small order. Only the two multiplications differ.
//! Both points are fixed, so each takes 32 additions from a table and no doubling. Nothing is secret,
//! so nothing needs constant time.

use std::array;
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::LazyLock;

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::traits::Identity;
use curve25519_dalek::{EdwardsPoint, Scalar};
use ed25519_dalek::VerifyingKey;
use sha2::{Digest, Sha512};

/// A table takes 640 KiB, and costs about as much to build as this many plain checks.
const USES_BEFORE_TABLE: u32 = 24;
const MAX_TABLES: usize = 32;
const MAX_KEYS: usize = 4096;

static BASEPOINT: LazyLock<Multiples> = LazyLock::new(|| Multiples::of(ED25519_BASEPOINT_POINT));

#[derive(Default)]
pub struct Verifier {
    keys: HashMap<[u8; 32], Known>,
    tables: usize,
}

struct Known {
    key: VerifyingKey,
    uses: u32,
    negated: Option<Multiples>,
}

/// A public key, a message and its signature, of any lengths.
pub type Check<'a> = [&'a [u8]; 3];

enum Progress {
    Decided(bool),
    /// The signature holds if this point encodes as its first half.
    Commitment(EdwardsPoint),
}

impl Verifier {
    /// Each check has its own verdict. They share only the field inversion that encodes a point.
    pub fn verify_each(&mut self, checks: &[Check<'_>]) -> Vec<bool> {
        let (mut verdicts, mut points, mut places) = (vec![false; checks.len()], vec![], vec![]);
        for (place, &[public_key, message, signature]) in checks.iter().enumerate() {
            let (Ok(public_key), Ok(signature)) = (public_key.try_into(), signature.try_into())
            else {
                continue;
            };
            match self.begin(public_key, message, signature) {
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
            verdicts[place] = signature.starts_with(encoded.as_bytes());
        }
        verdicts
    }

    fn begin(&mut self, public_key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> Progress {
        if !self.keys.contains_key(public_key) {
            let Some(key) = VerifyingKey::from_bytes(public_key).ok().filter(|key| !key.is_weak())
            else {
                return Progress::Decided(false);
            };
            if self.keys.len() == MAX_KEYS {
                *self = Self::default();
            }
            self.keys.insert(*public_key, Known { key, uses: 0, negated: None });
        }
        let known = self.keys.get_mut(public_key).expect("it was just inserted");
        known.uses = known.uses.saturating_add(1);
        if known.uses == USES_BEFORE_TABLE && self.tables < MAX_TABLES {
            known.negated = Some(Multiples::of(-known.key.to_edwards()));
            self.tables += 1;
        }
        let Some(negated_key) = &known.negated else {
            return Progress::Decided(known.key.verify_strict(message, &signature.into()).is_ok());
        };

        let [r, s] = signature.as_chunks::<32>().0 else { unreachable!("64 bytes are two halves") };
        let Some(s) = Scalar::from_canonical_bytes(*s).into_option() else {
            return Progress::Decided(false);
        };
        let hash =
            Sha512::new().chain_update(r).chain_update(public_key).chain_update(message).finalize();
        let k = Scalar::from_bytes_mod_order_wide(&hash.into());
        let commitment =
            negated_key.add_multiple(BASEPOINT.add_multiple(EdwardsPoint::identity(), &s), &k);
        if commitment.is_small_order() {
            Progress::Decided(false)
        } else {
            Progress::Commitment(commitment)
        }
    }
}

/// Row `i`, column `j` is `(j + 1) * 256^i` times the point.
struct Multiples(Vec<[EdwardsPoint; 128]>);

impl Multiples {
    fn of(mut point: EdwardsPoint) -> Self {
        let next_row = |_| {
            let mut row = [point; 128];
            for column in 1..128 {
                row[column] = row[column - 1] + point;
            }
            point = row[127] + row[127];
            row
        };
        Self((0..32).map(next_row).collect())
    }

    /// Reads the scalar in base 256 with digits from -127 to 128. It is below 2^253, so no carry is left.
    fn add_multiple(&self, sum: EdwardsPoint, scalar: &Scalar) -> EdwardsPoint {
        let mut carry = 0;
        let digits = scalar.as_bytes().map(|byte| {
            let digit = i16::from(byte) + carry;
            carry = i16::from(digit > 128);
            digit - 256 * carry
        });
        // All are copied before any is added, so that their cache misses overlap.
        let terms: [_; 32] =
            array::from_fn(|row| self.0[row][usize::from(digits[row].unsigned_abs().max(1)) - 1]);
        digits.iter().zip(&black_box(terms)).fold(sum, |sum, (digit, term)| match digit {
            0 => sum,
            1.. => sum + term,
            _ => sum - term,
        })
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::constants::EIGHT_TORSION;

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
                want.into_iter().for_each(|want| verdicts[usize::from(want)] += 1);
            }
        }
        assert!(verdicts[0] > 500 && verdicts[1] > 500 && verifier.tables == 3, "{verdicts:?}");
    }
}
