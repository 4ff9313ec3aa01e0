//! How many Nodes of instances that EC2 doesn't know a sweep may still delete.
//!
//! `nodes.maxUnknownDeletions` limits a whole sweep. If each cluster that overrides it had a
//! separate allowance, lowering the limit on many clusters would raise the total.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

/// One sweep's count. Dry runs are counted separately, so that they take nothing from the rest.
#[derive(Default)]
pub struct UnknownDeletions {
    live: Cell<usize>,
    dry: Cell<usize>,
}

/// One cluster's share.
pub struct Allowance<'a> {
    in_fleet: &'a Cell<usize>,
    max_in_fleet: usize,
    max_in_cluster: usize,
    /// A Node keeps its reservation through retries, since a failed deletion may have succeeded.
    reserved: RefCell<HashSet<String>>,
}

impl UnknownDeletions {
    /// The cluster's limit is `own`. The fleet's is the higher of that and `top_level`.
    pub fn allowance(&self, top_level: usize, own: usize, is_dry: bool) -> Allowance<'_> {
        Allowance {
            in_fleet: if is_dry { &self.dry } else { &self.live },
            max_in_fleet: top_level.max(own),
            max_in_cluster: own,
            reserved: RefCell::default(),
        }
    }
}

impl Allowance<'_> {
    /// Whether the Node may be deleted.
    pub fn reserve(&self, node: &str) -> bool {
        let mut reserved = self.reserved.borrow_mut();
        let has_room =
            self.in_fleet.get() < self.max_in_fleet && reserved.len() < self.max_in_cluster;
        if has_room && reserved.insert(node.into()) {
            self.in_fleet.update(|count| count + 1);
        }
        reserved.contains(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many each cluster deletes in turn, under a top-level limit of 10.
    fn deleted<const N: usize>(clusters: [(usize, bool); N]) -> [usize; N] {
        let deletions = UnknownDeletions::default();
        clusters.map(|(own, is_dry)| {
            let allowance = deletions.allowance(10, own, is_dry);
            (0..100)
                .filter(|node| allowance.reserve(&node.to_string()))
                .count()
        })
    }

    #[test]
    fn a_lower_limit_on_many_clusters_never_lets_more_go() {
        assert_eq!(deleted([(4, false); 4]), [4, 4, 2, 0]);
        assert_eq!(deleted([(0, false), (10, false), (10, false)]), [0, 10, 0]);
    }

    #[test]
    fn a_higher_limit_is_only_for_its_own_clusters() {
        assert_eq!(deleted([(10, false), (25, false)]), [10, 15]);
        assert_eq!(deleted([(25, false), (10, false)]), [25, 0]);
    }

    #[test]
    fn a_dry_run_takes_nothing_from_a_live_cluster() {
        assert_eq!(deleted([(10, true), (10, true), (10, false)]), [10, 0, 10]);
    }
}
