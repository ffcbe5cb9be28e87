//! The Merkle tree of RFC 9162, section 2.1.

use sealpipe_policy::Digest;
use sha2::{Digest as _, Sha256};

pub fn leaf(event: &[u8]) -> Digest {
    Digest(Sha256::new().chain_update([0]).chain_update(event).finalize().into())
}

fn node(left: Digest, right: Digest) -> Digest {
    Digest(
        Sha256::new()
            .chain_update([1])
            .chain_update(left.0)
            .chain_update(right.0)
            .finalize()
            .into(),
    )
}

/// Keeps only the roots of its full subtrees: one for each bit that is set in its size.
#[derive(Default)]
pub struct Tree {
    size: u64,
    peaks: Vec<Digest>,
}

impl Tree {
    pub fn push(&mut self, leaf: Digest) {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let peak = self.peaks.drain(kept..).rfold(leaf, |right, left| node(left, right));
        self.peaks.push(peak);
        self.size += 1;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn root(&self) -> Digest {
        let root = self.peaks.iter().copied().rev().reduce(|right, left| node(left, right));
        root.unwrap_or_else(|| Digest::of(&[]))
    }
}

/// Every level of a tree, so that any number of paths cost one pass.
pub struct Levels(Vec<Vec<Digest>>);

impl Levels {
    pub fn new(leaves: Vec<Digest>) -> Self {
        let above = |level: &Vec<Digest>| {
            let join = |pair: &[Digest]| pair.get(1).map_or(pair[0], |&right| node(pair[0], right));
            (level.len() > 1).then(|| level.chunks(2).map(join).collect())
        };
        Self(std::iter::successors(Some(leaves), above).collect())
    }

    /// A leaf's siblings, from the bottom up.
    pub fn path(&self, index: usize) -> Vec<Digest> {
        let levels = self.0.iter().enumerate();
        levels.filter_map(|(height, level)| level.get((index >> height) ^ 1).copied()).collect()
    }
}

/// The root that a path leads to, or `None` if it has the wrong length for that place in that tree.
pub fn root_from(leaf: Digest, mut index: u64, size: u64, path: &[Digest]) -> Option<Digest> {
    let (mut hash, mut siblings) = (leaf, path.iter().copied());
    let mut last = size.checked_sub(1).filter(|&last| index <= last)?;
    while last > 0 {
        if index % 2 == 1 {
            hash = node(siblings.next()?, hash);
        } else if index < last {
            hash = node(hash, siblings.next()?);
        }
        (index, last) = (index / 2, last / 2);
    }
    siblings.next().is_none().then_some(hash)
}

#[test]
fn every_path_leads_to_the_root_that_the_rfc_defines() {
    fn defined(leaves: &[Digest]) -> Digest {
        let [_, _, ..] = leaves else { return leaves[0] };
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        node(defined(left), defined(right))
    }
    let (mut tree, mut leaves) = (Tree::default(), Vec::new());
    for size in 1..=35u64 {
        leaves.push(leaf(&size.to_le_bytes()));
        tree.push(leaves[leaves.len() - 1]);
        assert_eq!(tree.root(), defined(&leaves));
        let levels = Levels::new(leaves.clone());
        for (index, &leaf) in leaves.iter().enumerate() {
            let root_at = |place| root_from(leaf, place as u64, size, &levels.path(index));
            assert_eq!(root_at(index), Some(tree.root()), "{index} of {size}");
            assert_ne!(root_at(index + 1), Some(tree.root()), "{index} of {size}");
        }
    }
}
