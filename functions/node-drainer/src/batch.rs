//! The reads that a cluster's Nodes share while they are drained together.

use std::cell::Cell;

use futures::future::join;
use steward_access::Context;
use steward_access::shared_read::{self, SharedRead};
use steward_core::Result;
use steward_core::failure::found;
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::instances::Instances;
use tokio::time::Instant;

use crate::observe;
use crate::plan::{self, Facts, NodeCount};
use crate::survey::{FitCache, Surveyor};

pub struct Batch<'a> {
    pub context: &'a Context<'a>,
    pub cluster: &'a IndexedCluster,
    /// One of its Nodes has failed, and may not be cordoned.
    pub has_failure: Cell<bool>,
    instances: &'a Instances,
    surveyor: Surveyor<'a>,
    count: SharedRead<Result<NodeCount>>,
}

impl<'a> Batch<'a> {
    /// Adds to each Node's facts what depends on the other Nodes. Their order is their priority.
    pub async fn read(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        instances: &'a Instances,
        fits: &'a FitCache,
        all: &mut [Facts],
    ) -> Self {
        let batch = Self {
            context,
            cluster,
            has_failure: Cell::new(false),
            instances,
            surveyor: Surveyor::new(context, cluster, fits, all),
            count: SharedRead::default(),
        };
        batch.surveyor.survey(all, Instant::now()).await;
        // Counting takes a list of every Node, so it is done only for a drain that is to begin.
        if all
            .iter()
            .any(|it| plan::needs_admission(it, context.now()))
        {
            plan::admit(all, batch.count_nodes(Instant::now()).await, context.now());
        }
        let others_move = all.iter().any(|it| plan::moves_pods(it, context.now()));
        all.iter_mut().for_each(|it| it.others_move = others_move);
        batch
    }

    /// Reads the Node, its instance and its pods again, unless this is its first attempt. Returns
    /// whether the Node still exists.
    pub async fn refresh(&self, facts: &mut Facts) -> Result<bool> {
        if facts.is_stale {
            let since = shared_read::recently();
            let node = observe::node_again(self.cluster.kube(), &facts.node);
            let (node, instance) = join(node, self.instances.get(&facts.instance_id, since)).await;
            let Some(node) = found(node)? else {
                return Ok(false);
            };
            (facts.node, facts.instance, facts.failure) = (node, instance?, None);
            self.surveyor
                .survey(std::slice::from_mut(facts), since)
                .await;
        }
        // Whichever Node has the next attempt then asks EC2 for all.
        self.instances.enqueue(&facts.instance_id, None);
        facts.is_stale |= facts.failure.is_none();
        facts.failure.clone().map_or(Ok(true), Err)
    }

    /// From a list that began at `since` or later.
    pub async fn count_nodes(&self, since: Instant) -> Result<NodeCount> {
        self.count
            .get(since, observe::count_nodes(self.cluster))
            .await
    }
}
