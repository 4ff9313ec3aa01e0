//! Reads a cluster and its instances, as far as the plan needs. A quiet cluster costs only its
//! ledger and its Leases.

mod kubernetes;
mod machines;
mod ownership;

use std::collections::BTreeSet;

use futures::future::{join_all, join3};
use steward_access::Context;
use steward_core::instance::InstanceId;
use steward_core::ledger::Ledger;
use steward_core::{Cause, Failure, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::lease;

pub use self::kubernetes::ledger;
pub use self::machines::probe_checks;
use crate::facts::{Facts, Inspection, NodeSummary};
use crate::plan::{self, AwaitedStatus, MAX_INSPECTIONS, Remediation};

/// `ledger` must have been read first: a write on its version is then refused if another run has
/// recorded anything newer than these facts.
pub async fn facts(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    ledger: Ledger,
    failed: BTreeSet<InstanceId>,
) -> Result<Facts> {
    let (kube, settings) = (cluster.kube(), &cluster.settings.heal);
    let leases = lease::all(kube).await?;
    let mut facts = Facts {
        ledger,
        oldest_lease: leases.values().copied().min_by_key(|lease| lease.renewed),
        failed,
        remover: (!context.config.are_node_settings_in_doubt)
            .then(|| cluster.settings.nodes.clone()),
        ..Facts::default()
    };
    if plan::needs_nodes(&facts, context.now()) {
        facts.nodes = kubernetes::nodes(kube, &leases).await?;
    }
    let wanted = plan::needs_machines(&facts, context.now());
    facts.machines = machines::describe(cluster, &wanted).await;

    let silent = plan::needs_checks(&facts, settings, context.now());
    facts.checks = machines::checks(&cluster.ec2, silent).await;
    let neighbors = plan::needs_ebs_checks(&facts, context.now());
    facts.ebs_checks = machines::ebs_checks(&cluster.ec2, neighbors).await;

    let ready = plan::needs_inspection(&facts, settings, context.now());
    let ready: Vec<_> = ready.into_iter().take(MAX_INSPECTIONS).cloned().collect();
    if !ready.is_empty() {
        inspect(cluster, &ready, &mut facts).await;
        // Listing a large cluster takes seconds, so the signs of life are read again, and last.
        let checks = machines::checks(&cluster.ec2, &ready).await;
        facts.checks.extend(checks);
        let nodes = facts.nodes.iter_mut();
        let inspected = nodes.filter(|node| facts.inspections.contains_key(&node.instance));
        let reads = join_all(inspected.map(|node| kubernetes::reread_lease(kube, node)));
        reads.await.into_iter().collect::<Result<()>>()?;
    }
    Ok(facts)
}

async fn inspect(cluster: &IndexedCluster, nodes: &[NodeSummary], facts: &mut Facts) {
    let is_protected = |node| machines::is_protected(&cluster.ec2, node);
    let (volumes, protections, has_healthy_peer) = join3(
        kubernetes::local_volumes(cluster.kube(), nodes, &facts.nodes),
        join_all(nodes.iter().map(|node| is_protected(&node.instance))),
        machines::has_healthy_node(&cluster.ec2, &facts.nodes),
    )
    .await;
    for (node, is_protected) in nodes.iter().zip(protections) {
        let inspection = volumes.clone().and_then(|mut volumes| {
            Ok(Inspection {
                local_volume: volumes.remove(&node.instance),
                is_protected: is_protected?,
                has_healthy_peer: has_healthy_peer.clone()?,
            })
        });
        facts.inspections.insert(node.instance.clone(), inspection);
    }
}

/// Fails unless everything but the ledger, read again, still leads to the remediation.
pub async fn recheck(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    old: &Facts,
    remediation: &Remediation,
) -> Result<()> {
    let fresh = facts(context, cluster, old.ledger.clone(), old.failed.clone()).await?;
    if plan::is_still_valid(remediation, &fresh, &cluster.settings.heal, context.now()) {
        return Ok(());
    }
    let why = "the Node or its instance has changed";
    Err(Failure::new(Cause::Conflict, why))
}

/// A failed call counts as a change, so that the full read that follows reports the failure.
pub async fn status_changed(cluster: &IndexedCluster, awaited: &AwaitedStatus) -> bool {
    let statuses = machines::statuses(&cluster.ec2, awaited.instances().collect()).await;
    statuses.iter().any(|(instance, status)| match status {
        Ok((state, checks)) => awaited.is_over(instance, *state, checks),
        Err(_) => true,
    })
}
