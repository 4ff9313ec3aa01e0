//! The way of a notice through one pass: its hook's heartbeat, the drain of its Node, and then its
//! hook's completion or its message's next delivery.

use futures::future::{join, join_all};
use serde_json::{Map, Value};
use steward_access::lambda::Reply;
use steward_access::{Context, requeue};
use steward_core::{Requeue, Result};
use steward_nodes::cluster::{ClusterCache, IndexedCluster};
use steward_nodes::delivery::Delivery;
use steward_nodes::message::Message;
use steward_nodes::route::{Answer, Routed, result_of, route};

use crate::execute::{NoticeExecutor, execute};
use crate::hooks::Hooks;
use crate::observe;
use crate::plan::{self, Signal, notice::GO_ON};
use crate::reconcile::{Target, reconcile};

pub async fn handle(
    context: &Context<'_>,
    clusters: &ClusterCache,
    hooks: &Hooks,
    payload: Map<String, Value>,
) -> Result<Reply> {
    let settings = &context.config.drain;
    let (delivery, messages) = Delivery::read(context, payload, |event| {
        plan::notice::is_ours(event, settings)
    })?;
    let results = requeue::repeat(
        messages,
        delivery.patience(),
        context.deadline,
        async |messages| {
            // Only later passes need the time-outs, so this one doesn't wait for them to begin.
            let pass = reconcile_messages(context, clusters, hooks, messages);
            join(pass, hooks.learn_timeouts(context, messages)).await.0
        },
    )
    .await;
    delivery.reply(context, results).await
}

/// Returns each message's fate.
async fn reconcile_messages(
    context: &Context<'_>,
    clusters: &ClusterCache,
    hooks: &Hooks,
    messages: &[Message],
) -> Vec<Result<Requeue>> {
    let open = async |message| {
        let plan = plan::notice::opening(message, hooks.facts(message), context.now());
        execute(
            context,
            &NoticeExecutor {
                context,
                hooks,
                message,
            },
            plan,
        )
        .await
    };
    let close = async |message: &Message, drain| {
        let (facts, settings) = (hooks.facts(message), &context.config.drain);
        let plan = plan::notice::closing(message, facts, drain, settings, context.now())?;
        execute(
            context,
            &NoticeExecutor {
                context,
                hooks,
                message,
            },
            plan,
        )
        .await
    };
    let opened = join_all(messages.iter().map(open)).await;

    let standing = messages
        .iter()
        .zip(&opened)
        .filter(|(_, opened)| **opened == Ok(GO_ON));
    let standing: Vec<_> = standing.map(|(message, _)| message.clone()).collect();
    // A hook is completed as soon as its own cluster is done, whatever the others take.
    let drain_and_close = async |cluster: &IndexedCluster, messages: &[&Message]| {
        let answer = reconcile_in_cluster(context, cluster, hooks, messages).await;
        let close_owned = async |message: &&Message| {
            let drain = result_of(message, &answer.reconciled)?;
            let fate = close(message, Routed::Reconciled(drain)).await;
            Some((message.position, fate))
        };
        let fates = join_all(messages.iter().map(close_owned)).await;
        Answer {
            reconciled: fates.into_iter().flatten().collect(),
            ..answer
        }
    };
    let mut routed = route(context, clusters, &standing, drain_and_close)
        .await
        .into_iter();

    let passes = opened.into_iter().map(|opened| match opened {
        Ok(GO_ON) => (opened, routed.next()),
        _ => (opened, None),
    });
    let fate = async |(message, pass): (&Message, (Result<Requeue>, Option<Routed>))| match pass {
        // Its own cluster has closed it already.
        (_, Some(Routed::Reconciled(fate))) => fate,
        (_, Some(ownerless)) => close(message, ownerless).await,
        (Err(failure), None) => close(message, Routed::Reconciled(Err(failure))).await,
        (Ok(requeue), None) => Ok(requeue),
    };
    join_all(messages.iter().zip(passes).map(fate)).await
}

async fn reconcile_in_cluster(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    hooks: &Hooks,
    messages: &[&Message],
) -> Answer {
    let mut found = match observe::nodes(cluster, messages, context.now()).await {
        Ok(found) => found,
        Err(failure) => return failure.into(),
    };
    found.sort_by_key(|(message, _)| message.event.time);
    let target = |(message, node): (&Message, _)| {
        let target = Target {
            signal: Signal::of_message(message, &context.config.drain),
            instance: message.event.instance.clone(),
            node,
            is_unproven: plan::notice::is_unproven(message, hooks.facts(message), context.now()),
            is_stale: false,
        };
        (message.position, target)
    };
    let (positions, mut targets): (Vec<_>, Vec<_>) = found.into_iter().map(target).unzip();
    let results = reconcile(context, cluster, &mut targets).await;
    Answer {
        reconciled: positions.into_iter().zip(results).collect(),
        failure: None,
    }
}
