//! The one loop over the fleet.

use std::hash::{BuildHasher, RandomState};

use futures::stream::{self, Stream, StreamExt};
use steward_core::config::{Cluster, Config, Discovery};
use steward_core::{Failure, Result};

use super::{CONCURRENCY, Fleet};
use crate::time::Deadline;

/// More clusters than a fleet has, so that all those that are known together are sorted together.
const SORTED_AT_ONCE: usize = 4096;

/// A cluster, or a discovery that failed, as the cluster `*` of its account and region.
pub type Member = Result<Cluster, (Cluster, Failure)>;

impl Fleet {
    /// Yields the listed clusters and the known candidates at once, and then each region's new
    /// candidates as they arrive. A candidate's tags are checked only on
    /// [`connect`](Self::connect), so that one slow cluster delays no other.
    pub fn members<'a>(
        &'a self,
        config: &'a Config,
        wanted: impl Fn(&Discovery) -> bool,
    ) -> impl Stream<Item = Member> + 'a {
        self.members_by(self.deadline.get(), config, wanted)
    }

    /// The same, for a caller that can't wait as long for ListClusters.
    pub fn members_by<'a>(
        &'a self,
        deadline: Deadline,
        config: &'a Config,
        wanted: impl Fn(&Discovery) -> bool,
    ) -> impl Stream<Item = Member> + 'a {
        let candidates = |discovery: &Discovery, names: Vec<String>| -> Vec<Member> {
            let is_unlisted = |it: &Cluster| !config.clusters.iter().any(|listed| listed.is(it));
            let all = names.into_iter().map(|name| discovery.candidate(name));
            all.filter(is_unlisted).map(Ok).collect()
        };
        let discoveries: Vec<_> = config.discoveries.iter().filter(|it| wanted(it)).collect();
        let mut known: Vec<_> = config.clusters.iter().cloned().map(Ok).collect();
        for discovery in &discoveries {
            let names = self.cluster_lists.known(discovery).unwrap_or_default();
            known.extend(candidates(discovery, names));
        }
        let new = stream::iter(discoveries).map(move |discovery| async move {
            let now = self.clock.now();
            match self
                .cluster_lists
                .refresh(discovery, &self.aws, now, deadline)
                .await
            {
                Ok(names) => candidates(discovery, names),
                Err(failure) => vec![Err((discovery.anywhere(), failure))],
            }
        });
        stream::iter(known).chain(new.buffer_unordered(CONCURRENCY).flat_map(stream::iter))
    }
}

/// Runs `work` on each member, lowest `order` first, and yields the results as they come. A failed
/// discovery yields its failure.
///
/// Ties are broken at random. The last cluster is the likeliest to run out of time, and must not be
/// the same one in every new process.
pub fn visit<'a, K: Ord, T: 'a>(
    members: impl Stream<Item = Member> + 'a,
    order: impl Fn(&Cluster) -> K + 'a,
    at_once: usize,
    work: &'a impl AsyncFn(&Cluster) -> Result<T>,
) -> impl Stream<Item = (Cluster, Result<T>)> + 'a {
    let random = RandomState::new();
    let sorted = members
        .ready_chunks(SORTED_AT_ONCE)
        .flat_map(move |mut members| {
            members.sort_by_cached_key(|member| {
                let cluster = member.as_ref().ok()?;
                Some((order(cluster), random.hash_one(cluster)))
            });
            stream::iter(members)
        });
    let visits = sorted.map(move |member| async move {
        match member {
            Ok(cluster) => {
                let result = work(&cluster).await;
                (cluster, result)
            }
            Err((discovery, failure)) => (discovery, Err(failure)),
        }
    });
    visits.buffer_unordered(at_once)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use futures::FutureExt;

    use super::*;

    fn visited<K: Ord>(order: impl Fn(&Cluster) -> K) -> Vec<String> {
        let discovery = Discovery {
            region: "us-east-1".parse().unwrap(),
            role: None,
            selectors: Vec::new(),
        };
        let members = ["a", "b", "c"].map(|name| discovery.candidate(name.into()));
        let work = async |_: &Cluster| Ok(());
        let visits = visit(stream::iter(members).map(Ok), order, 1, &work);
        let names = visits.map(|(cluster, _)| cluster.name).collect();
        FutureExt::now_or_never(names).unwrap()
    }

    #[test]
    fn clusters_are_visited_in_order_and_none_of_a_tie_is_always_last() {
        let backwards = |cluster: &Cluster| std::cmp::Reverse(cluster.name.clone());
        assert_eq!(visited(backwards), ["c", "b", "a"]);
        let last: BTreeSet<_> = (0..200).filter_map(|_| visited(|_| ()).pop()).collect();
        assert_eq!(last.len(), 3);
    }
}
