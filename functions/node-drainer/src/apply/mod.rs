//! Makes a plan's writes. This file marks a Node, and evicts its pods through the Eviction API.

pub mod hook;

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::EvictParams;
use steward_access::Context;
use steward_access::execute::{Executor, Next};
use steward_access::kube::{Kube, unless_it_took_effect};
use steward_access::time::Deadline;
use steward_core::instance::InstanceId;
use steward_core::plan::DryRun;
use steward_core::rights::EVICT_POD;
use steward_core::{Outcome, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::journal::{Entry, Journal};
use steward_nodes::node::{self, NodeFacts};
use steward_nodes::pods::{self, Deletion, PodFacts};

use crate::observe;
use crate::plan::{self, NodeStep};

/// For one Node.
const EVICTIONS_AT_ONCE: usize = 5;
/// Keeps a pass short, so that other batches get their cordons and hooks their heartbeats.
const EVICT_FOR: Duration = Duration::from_secs(8);

pub struct NodeApplier<'a> {
    pub journal: Journal<'a>,
    cluster: &'a IndexedCluster,
    node: &'a NodeFacts,
    deadline: Deadline,
}

impl Executor for NodeApplier<'_> {
    type Step = NodeStep;

    fn dry_run(&self) -> DryRun {
        self.cluster.dry_run
    }

    fn report(&self, entry: Entry) {
        self.journal.report(entry);
    }

    async fn apply(&self, step: NodeStep) -> Result<Next> {
        let (kube, journal) = (self.cluster.kube(), &self.journal);
        match step {
            NodeStep::Report(entry) => journal.record(entry),
            NodeStep::Preview(_) => {}
            NodeStep::Await(delay) => return Ok(Next::RequeueAfter(delay)),
            NodeStep::Recheck => _ = observe::node_again(kube, self.node).await?,
            NodeStep::Mark { node, marks, entry } => {
                node::mark(kube, &node, &marks).await?;
                journal.record(entry);
            }
            NodeStep::Evict { pods, mut summary } => {
                summary.reason += &plan::in_brief(self.evict_all(&pods).await?);
                journal.record(summary);
            }
        }
        Ok(Next::Continue)
    }
}

impl<'a> NodeApplier<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        node: &'a NodeFacts,
        instance: &'a InstanceId,
    ) -> Self {
        let uid = Some(node.uid.clone());
        Self {
            journal: Journal::new(context, cluster, &node.name, uid, instance),
            cluster,
            node,
            deadline: context.deadline,
        }
    }

    /// Returns each pod's status. An eviction that has started is not cancelled, or it would go
    /// unrecorded.
    async fn evict_all(&self, pods: &[PodFacts]) -> Result<Vec<String>> {
        let last_start = self.deadline.for_starting().capped(EVICT_FOR);
        let statuses = stream::iter(pods).map(async |pod| {
            if pod.deletion != Deletion::NotAsked || last_start.time_left().is_zero() {
                return Ok(plan::pod_status(pod));
            }
            let result = evict(self.cluster.kube(), pod).await;
            if result.is_ok() {
                self.journal
                    .record(plan::eviction(Outcome::PodEvicted, pod));
            }
            plan::after_eviction(pod, result)
        });
        let statuses: Vec<_> = statuses.buffer_unordered(EVICTIONS_AT_ONCE).collect().await;
        statuses.into_iter().collect()
    }
}

async fn evict(kube: &Kube, pod: &PodFacts) -> Result<()> {
    // No grace period is given, so the pod's own applies.
    let params = EvictParams {
        delete_options: Some(pods::only_uid(&pod.uid)),
        ..Default::default()
    };
    let api = Api::<Pod>::namespaced(kube.single_shot.clone(), &pod.namespace);
    let evicted = kube.call(EVICT_POD, api.evict(&pod.name, &params)).await;
    let is_leaving = async || {
        let fresh = pods::read_again(kube, pod).await?;
        Ok(fresh.is_none_or(|fresh| fresh.deletion != Deletion::NotAsked))
    };
    unless_it_took_effect(evicted.map(drop), is_leaving).await
}
