//! Limits how much is done at once, so that a party that hangs fills only its own lane.

use std::collections::HashMap;
use std::hash::Hash;

use tokio::sync::Semaphore;

/// With two, one item that hangs doesn't stop its lane.
const NARROWEST: usize = 2;

pub struct Lanes<K>(HashMap<K, Semaphore>);

impl<K: Eq + Hash> Lanes<K> {
    /// Takes the key of each item to come, and shares `total` turns out in proportion.
    pub fn new(keys: impl Iterator<Item = K>, total: usize, widest: usize) -> Self {
        let mut counts = HashMap::<K, usize>::new();
        for key in keys {
            *counts.entry(key).or_default() += 1;
        }
        let items: usize = counts.values().sum();
        let lane = |count: usize| Semaphore::new((total * count / items).clamp(NARROWEST, widest));
        Self(
            counts
                .into_iter()
                .map(|(key, count)| (key, lane(count)))
                .collect(),
        )
    }

    /// Turns are given in the order of asking. The work is made only then, since its future is
    /// large and thousands may be waiting. A key that was not foreseen has no lane to wait in.
    pub async fn in_turn<F: Future>(&self, key: &K, work: impl FnOnce() -> F) -> F::Output {
        let _turn = match self.0.get(key) {
            Some(lane) => lane.acquire().await.ok(),
            None => None,
        };
        Box::pin(work()).await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::pending;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[test]
    fn a_lane_that_hangs_takes_its_share_in_order_and_stops_no_other() {
        let keys = [["hangs"; 9].as_slice(), &["works"; 3]].concat();
        let (lanes, begun) = (Lanes::new(keys.iter(), 4, 32), RefCell::new(Vec::new()));
        let items = keys.iter().enumerate().map(async |(number, key)| {
            let work = async || {
                begun.borrow_mut().push(number);
                if *key == "hangs" {
                    pending::<()>().await;
                }
            };
            lanes.in_turn(&key, work).await;
        });
        assert!(join_all(items).now_or_never().is_none());
        assert_eq!(begun.into_inner(), [0, 1, 2, 9, 10, 11]);
    }
}
