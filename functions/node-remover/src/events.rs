//! The way of a state-change event, from its delivery to its message's fate.
//!
//! For `terminated`: the message is offered to each cluster of its account and region. The one
//! whose Node names the instance reconciles that Node. It asks EC2, and if EC2 agrees it taints the
//! Node, deletes its pods, and deletes the Node once their volumes have detached. That returns one
//! value, which is also the message's fate:
//!
//! | Result | When | The message |
//! |---|---|---|
//! | `Ok(Done)` | The Node is deleted or must be kept, or no cluster has one | Is deleted |
//! | `Ok(Done)` | EC2 or a cluster has been waited for long enough | Is left to the sweep |
//! | `Ok(After(delay))` | Volumes are detaching, or EC2 lags | Comes back after `delay` |
//! | `Err(_)` | A call failed | Comes back with back-off, and in the end is a dead letter |
//!
//! A delay of a moment is spent in place. So is every delay of an event that is sent straight to
//! the function, since that has no queue to come back through.

use std::ops::ControlFlow;

use futures::future::join;
use serde_json::{Map, Value};
use steward_access::lambda::Reply;
use steward_access::{Context, requeue};
use steward_core::{Requeue, Result};
use steward_nodes::cluster::{ClusterCache, IndexedCluster};
use steward_nodes::delivery::Delivery;
use steward_nodes::event::{Event, Kind};
use steward_nodes::message::Message;
use steward_nodes::owners::PossibleOwners;
use steward_nodes::route::{Answer, Fate, Routed, route};

use crate::instances::{Accounts, Instances};
use crate::locate::Locator;
use crate::plan;
use crate::reconcile::{Occasion, Reconciler};

pub async fn handle(
    context: &Context<'_>,
    clusters: &ClusterCache,
    payload: Map<String, Value>,
) -> Result<Reply> {
    let is_state_change = |event: &Event| matches!(event.kind, Kind::StateChange(_));
    let (delivery, messages) = Delivery::read(context, payload, is_state_change)?;
    let results = requeue::repeat(
        messages,
        delivery.patience(),
        context.deadline,
        async |messages| reconcile_messages(context, clusters, messages).await,
    )
    .await;
    delivery.reply(context, results).await
}

/// Returns each message's fate.
async fn reconcile_messages(
    context: &Context<'_>,
    clusters: &ClusterCache,
    messages: &[Message],
) -> Vec<Result<Requeue>> {
    let accounts = Accounts::default();
    let routed = route(context, clusters, messages, async |cluster, messages| {
        let instances = accounts.instances_of(cluster);
        reconcile_in_cluster(context, cluster, &instances, messages).await
    })
    .await;
    let fate = |(message, Fate { routed, unasked }): (&Message, Fate)| {
        let now = context.now();
        let entry = match routed {
            Routed::Reconciled(result) => return result,
            Routed::OutOfTime(failure) => return Err(failure),
            Routed::InDoubt(doubt) => plan::message::without_owner(Some(doubt), message.age(now))?,
            Routed::Unowned => plan::message::without_owner(None, message.age(now))?,
            Routed::NotOnboarded => match plan::message::not_onboarded(message, now) {
                ControlFlow::Break(entry) => entry,
                ControlFlow::Continue(pause) => return Ok(Requeue::After(pause)),
            },
        };
        let owners = PossibleOwners::among(context, &message.event, &unasked);
        let subject = owners.subject(context, message);
        context.report.add(subject, entry.outcome, entry.reason);
        Ok(Requeue::Done)
    };
    messages.iter().zip(routed).map(fate).collect()
}

/// The Nodes that the cluster's index already knows are reconciled at once. Catching the index up
/// can take a second, so only the others wait for that.
async fn reconcile_in_cluster(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    instances: &Instances,
    messages: &[&Message],
) -> Answer {
    let locator = Locator::new(cluster, messages, context.fleet.clock);
    let indexed = match locator.already_indexed().await {
        Ok(indexed) => indexed,
        Err(failure) => return failure.into(),
    };
    let (present, vanished): (Vec<_>, Vec<_>) = indexed
        .into_iter()
        .partition(|(_, sighting)| sighting.is_own());
    let mut known: Vec<_> = present.iter().map(|(target, _)| target.clone()).collect();
    let vanished = vanished.into_iter().map(|(target, _)| target).collect();

    let is_busy = plan::message::is_busy(messages.len());
    let reconciler = Reconciler::new(context, cluster, instances, Occasion::Events { is_busy });
    let mut results = Vec::new();
    let the_others = async {
        let orphaned = locator.orphaned(&known, vanished).await?;
        known.extend(orphaned.clone());
        results.extend(reconciler.reconcile(orphaned).await);
        let new = locator.catch_up(&known).await?;
        results.extend(reconciler.reconcile(new).await);
        Ok(())
    };
    let (at_once, searched): (_, Result<()>) =
        join(reconciler.reconcile_sighted(present), the_others).await;
    results.extend(at_once);

    let failure = searched.err();
    let mut reconciled = Vec::new();
    for (target, result) in results {
        let about_it = messages
            .iter()
            .filter(|message| message.event.instance == target.instance);
        reconciled.extend(about_it.map(|message| (message.position, result.clone())));
    }
    Answer {
        reconciled,
        failure,
    }
}
