//! Lets a floating-point sum take any path through the ranks, and still give the bits of recursive doubling.
//!
//! Recursive doubling adds along a fixed binary tree. A rank that has heard from some of the others keeps a partial sum
//! for each whole subtree among them, and adds two only where the tree does.

use crate::Rank;

/// An aligned range of the tree's leaves. Leaf 2r is rank r, and the next is the rank that takes part through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Subtree {
    first: u32,
    leaves: u32,
}

impl Subtree {
    fn of_rank(rank: Rank, size: Rank) -> Subtree {
        let core = 1 << size.ilog2();
        match rank.checked_sub(core) {
            Some(partner) => Subtree { first: 2 * partner + 1, leaves: 1 },
            None => Subtree { first: 2 * rank, leaves: if rank + core < size { 1 } else { 2 } },
        }
    }

    fn is_left_sibling_of(self, right: Subtree) -> bool {
        self.leaves == right.leaves
            && self.first.is_multiple_of(2 * self.leaves)
            && self.first + self.leaves == right.first
    }
}

/// What to do with a row of partial sums: this rank's own, followed by those that have arrived. All are indices into it.
#[derive(Debug, Default)]
pub struct Merge {
    pub own: u32,
    pub arrived: u32,
    /// In order. Each result replaces its left operand.
    pub additions: Vec<[u32; 2]>,
    /// The partial sums that are left, in the order in which they travel.
    pub kept: Vec<u32>,
}

/// The subtrees of which a rank holds the sums, from left to right.
pub struct PartialSums(Vec<Subtree>);

impl PartialSums {
    pub fn of_ranks(ranks: impl Iterator<Item = Rank>, size: Rank) -> PartialSums {
        let mut sums = PartialSums(Vec::new());
        sums.merge(PartialSums(ranks.map(|rank| Subtree::of_rank(rank, size)).collect()));
        sums
    }

    pub fn merge(&mut self, arrived: PartialSums) -> Merge {
        let mut merge = Merge { own: self.0.len() as u32, arrived: arrived.0.len() as u32, ..Merge::default() };
        let mut row = Vec::from_iter(self.0.drain(..).chain(arrived.0).zip(0..));
        row.sort_unstable();
        for (mut subtree, mut index) in row {
            while let Some(left) = self.0.pop_if(|left| left.is_left_sibling_of(subtree)) {
                let left_index = merge.kept.pop().expect("it is as long as the list of subtrees");
                merge.additions.push([left_index, index]);
                (subtree, index) = (Subtree { leaves: 2 * left.leaves, ..left }, left_index);
            }
            self.0.push(subtree);
            merge.kept.push(index);
        }
        merge
    }
}
