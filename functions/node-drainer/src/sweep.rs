//! Drains ahead of EC2's scheduled events, and lifts the cordons of drains that are over. No event
//! is relied on for either, so none that is lost can matter.

use std::collections::HashMap;
use std::time::Duration;

use steward_access::fleet::CONCURRENCY;
use steward_access::{Context, requeue, throttle};
use steward_core::instance::InstanceId;
use steward_core::marks::Advisory;
use steward_core::{Outcome, Result};
use steward_nodes::cluster::{ClusterCache, IndexedCluster, for_each_cluster};
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

use crate::facts::ScheduledEvent;
use crate::reconcile::{Target, reconcile};
use crate::survey::Surveyor;
use crate::{observe, plan};

/// How long a sweep waits for pods to leave. What takes longer is finished by the next.
const PATIENCE: Duration = Duration::from_secs(45);
/// Too short for any wait but that after a conflict.
const RETRY_CONFLICTS_FOR: Duration = Duration::from_millis(100);

pub async fn sweep(context: &Context<'_>, clusters: &ClusterCache, surveyor: &Surveyor) {
    for_each_cluster(
        context,
        |_| true,
        CONCURRENCY,
        async |cluster| match clusters.open(context, cluster).await? {
            Some(opened) => Box::pin(sweep_cluster(context, &opened, surveyor)).await,
            None => Ok(()),
        },
    )
    .await;
}

async fn sweep_cluster(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    surveyor: &Surveyor,
) -> Result<()> {
    let patience = context.deadline.for_starting();
    // Cordons are lifted even if EC2 won't tell its events.
    let events = throttle::outlast_between(patience, async || {
        observe::scheduled_events(&cluster.ec2).await
    })
    .await;
    let nodes = throttle::outlast_between(patience, async || {
        observe::marked_or(cluster, |id| {
            events.as_ref().is_ok_and(|events| events.contains_key(id))
        })
        .await
    })
    .await?;
    let targets = targets(context, cluster, nodes, events.as_ref().ok()).await;
    let summary = format!("Nodes to drain or to restore: {}", targets.len());
    context
        .report
        .add(cluster.subject(), Outcome::Swept, summary);

    // The cordons that end make room for those that begin.
    let (leaving, over): (Vec<_>, Vec<_>) = targets
        .into_iter()
        .partition(|target| target.signal.notice().is_some());
    let mut pass =
        async |targets: &mut [Target]| reconcile(context, cluster, surveyor, targets).await;
    requeue::repeat(over, PATIENCE, patience, &mut pass).await;
    let drains = requeue::repeat(leaving, PATIENCE, patience, &mut pass).await;
    // No pass follows for five minutes, so the cordons that only served this sweep are lifted.
    let last = drains.into_iter().filter_map(Target::for_last_pass);
    requeue::repeat(last.collect(), RETRY_CONFLICTS_FOR, context.deadline, pass).await;
    events.map(drop)
}

/// With the earliest event first. `events` is `None` if they could not be read.
async fn targets(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    mut nodes: Vec<(InstanceId, NodeFacts)>,
    events: Option<&HashMap<InstanceId, Vec<ScheduledEvent>>>,
) -> Vec<Target> {
    let (settings, now) = (&cluster.settings.drain, context.now());
    let event_of = |id: &InstanceId| {
        let own = events.ok_or(())?.get(id);
        Ok(own.and_then(|own| plan::next_event(own, settings, now)))
    };
    nodes.sort_by_key(|(id, _)| event_of(id).ok().flatten().map(|event| event.not_before));
    let wanted = nodes
        .iter()
        .map(|(id, node)| (id.clone(), node.zone.clone()));
    let instances = steward_nodes::instances::describe(&cluster.ec2, &wanted.collect()).await;
    let unscheduled = unscheduled_pods(context, cluster, &nodes).await;

    let mut targets = Vec::new();
    for (id, node) in nodes {
        let subject = cluster.subject().node(&node.name).instance(&id);
        let instance = match &instances[&id] {
            Ok(instance) => *instance,
            Err(failure) => {
                context.report.fail(subject, failure);
                continue;
            }
        };
        if let Ok(Some(event)) = event_of(&id) {
            context
                .report
                .add(subject, Outcome::Maintenance, event.to_string());
        }
        let signal = plan::signal(
            &node,
            instance,
            event_of(&id),
            &unscheduled,
            settings,
            context.now(),
        );
        targets.extend(signal.map(|signal| Target::new(signal, id, node)));
    }
    targets
}

/// They are read only if a rebalance's cordon may be keeping them from a Node.
async fn unscheduled_pods(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    nodes: &[(InstanceId, NodeFacts)],
) -> Vec<PodFacts> {
    let mut marks = nodes.iter().flat_map(|(_, node)| &node.marks.drainer);
    if !marks.any(|mark| mark.advisory == Some(Advisory::Rebalance) && mark.uncordon) {
        return Vec::new();
    }
    let pods = observe::unscheduled_pods(cluster.kube()).await;
    pods.inspect_err(|failure| context.report.fail(cluster.subject(), failure))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use steward_fake::{Fault, Process, World, objects};

    use crate::Drainer;

    #[tokio::test(start_paused = true)]
    async fn clusters_that_one_sweep_does_not_reach_come_first_in_the_next() {
        let world = World::default();
        // Each of these holds its permit for over four seconds, so a sweep reaches about 900.
        world.fail(
            "list nodes",
            usize::MAX,
            Fault::Delay(std::time::Duration::from_millis(4500)),
        );
        let names: Vec<_> = (0..1000)
            .map(|number| format!("{{name: c{number}}}"))
            .collect();
        let config = format!("clusters: [{}]", names.join(", "));
        let process = Process::<Drainer>::with_config(&world, &config);
        let mut swept = BTreeSet::new();
        for _ in 0..2 {
            let items = process.invoke(objects::sweep()).await.items.into_iter();
            let done = items.filter(|item| item.outcome == "swept");
            swept.extend(done.map(|item| item.subject.cluster));
        }

        assert_eq!(swept.len(), names.len());
    }
}
