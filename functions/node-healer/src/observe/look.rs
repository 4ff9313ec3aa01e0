//! One look at a cluster: from its Leases, which is all that a quiet one costs, to the last guard.

use std::collections::BTreeSet;

use futures::future::{join_all, join3};
use steward_access::Context;
use steward_core::Result;
use steward_core::instance::InstanceId;
use steward_core::ledger::Ledger;
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::lease;

use super::{kubernetes, local_volumes, machines};
use crate::facts::{Facts, Inspection, Member};
use crate::plan::{self, MAX_INSPECTIONS, Restraint, Watch};

/// `ledger` must have been read first: a write on its version is then refused if another run has
/// recorded anything newer than these facts.
pub async fn facts(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    ledger: Ledger,
    refused: &BTreeSet<InstanceId>,
) -> Result<Facts> {
    let (kube, settings) = (cluster.kube(), &cluster.settings.heal);
    let leases = lease::all(kube).await?;
    let mut facts = Facts {
        ledger,
        oldest_lease: leases.values().copied().min_by_key(|lease| lease.renewed),
        refused: refused.clone(),
        remover: (!context.config.are_node_settings_in_doubt)
            .then(|| cluster.settings.nodes.clone()),
        ..Facts::default()
    };
    if plan::needs_nodes(&facts, context.now()) {
        facts.nodes = kubernetes::members(kube, &leases).await?;
    }
    let wanted = plan::needs_machines(&facts, context.now())
        .into_iter()
        .collect();
    facts.machines = machines::describe(cluster, &wanted).await;

    let due = plan::held_by(&Restraint::NeedsChecks, &facts, settings, context.now());
    facts.checks = machines::checks(&cluster.ec2, &due).await;

    let ready = plan::held_by(&Restraint::NeedsInspection, &facts, settings, context.now());
    let ready: Vec<_> = ready.into_iter().take(MAX_INSPECTIONS).cloned().collect();
    if !ready.is_empty() {
        inspect(cluster, &ready, &mut facts).await;
        read_signs_of_life(cluster, &ready, &mut facts).await?;
    }
    Ok(facts)
}

async fn inspect(cluster: &IndexedCluster, nodes: &[Member], facts: &mut Facts) {
    let protections = nodes
        .iter()
        .map(|node| machines::is_protected(&cluster.ec2, &node.instance));
    let (volumes, protections, has_healthy_peer) = join3(
        local_volumes::of(cluster.kube(), nodes, &facts.nodes),
        join_all(protections),
        machines::has_healthy_node(&cluster.ec2, &facts.nodes),
    )
    .await;
    for (node, is_protected) in nodes.iter().zip(protections) {
        let inspection = volumes.as_ref().map_err(Clone::clone).and_then(|volumes| {
            Ok(Inspection {
                local_volume: volumes.get(&node.instance).cloned(),
                is_protected: is_protected?,
                has_healthy_peer: has_healthy_peer.clone()?,
            })
        });
        facts.inspections.insert(node.instance.clone(), inspection);
    }
}

/// Listing a large cluster takes seconds, so the checks and the Leases are read again, and last.
async fn read_signs_of_life(
    cluster: &IndexedCluster,
    nodes: &[Member],
    facts: &mut Facts,
) -> Result<()> {
    let checked: Vec<_> = nodes.iter().collect();
    facts
        .checks
        .extend(machines::checks(&cluster.ec2, &checked).await);
    let is_inspected = |node: &&mut Member| nodes.iter().any(|it| it.instance == node.instance);
    let reads = facts
        .nodes
        .iter_mut()
        .filter(is_inspected)
        .map(async |node| {
            let lease = lease::get(cluster.kube(), &node.name).await?.0;
            // Any renewal shows life, whatever date the kubelet's clock gave it.
            if lease != node.lease {
                (node.lease, node.unknown_since) = (lease, None);
            }
            Ok(())
        });
    join_all(reads).await.into_iter().collect()
}

/// Whether EC2 now says what the watch waits for. A failure counts, so that a whole look names it.
pub async fn has_news(cluster: &IndexedCluster, watch: &Watch) -> bool {
    let statuses = machines::statuses(&cluster.ec2, watch.instances().collect()).await;
    watch
        .instances()
        .any(|instance| match statuses.get(instance) {
            Some(Ok((state, checks))) => plan::is_news(watch, instance, *state, checks),
            _ => true,
        })
}
