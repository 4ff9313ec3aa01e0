//! Reads a notice's hook, and what a cluster shows of its Node. Nothing here writes or decides.

use std::collections::HashMap;

use aws_sdk_ec2::types::{EventCode, Filter, InstanceStatusEvent};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use steward_access::Context;
use steward_access::aws_error::aws_failure;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::instance::InstanceId;
use steward_core::marks::Exclusion;
use steward_nodes::attachments;
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::event::{Event, Hook};
use steward_nodes::index::Key;
use steward_nodes::message::Message;
use steward_nodes::node::{self, NodeFacts};
use steward_nodes::pods::{self, PodFacts};

use crate::auto_scaling;
use crate::facts::{Headcount, ScheduledEvent};

/// How long the hook holds an instance without a heartbeat. Its events don't say.
pub async fn heartbeat_timeout(
    context: &Context<'_>,
    event: &Event,
    hook: &Hook,
) -> Result<Option<SignedDuration>> {
    let reply = auto_scaling::client(context, event)
        .await?
        .describe_lifecycle_hooks()
        .auto_scaling_group_name(&hook.group)
        .lifecycle_hook_names(&hook.name)
        .send()
        .await
        .map_err(|error| aws_failure("autoscaling:DescribeLifecycleHooks", error))?;
    let seconds = reply
        .lifecycle_hooks()
        .first()
        .and_then(|it| it.heartbeat_timeout);
    Ok(seconds.map(|seconds| SignedDuration::from_secs(seconds.into())))
}

/// The messages' Nodes, each read afresh.
pub async fn nodes<'a>(
    cluster: &IndexedCluster,
    messages: &[&'a Message],
    now: Timestamp,
) -> Result<Vec<(&'a Message, NodeFacts)>> {
    let notified = messages.iter().map(|message| message.as_of(now)).max();
    let found = indexed(cluster, messages, notified.unwrap_or(now)).await?;
    let has_node = |message: &&Message| found.iter().any(|(it, _)| it.position == message.position);
    if messages.iter().all(has_node) {
        return Ok(found);
    }
    // A hook can fire before its instance has registered.
    indexed(cluster, messages, now).await
}

async fn indexed<'a>(
    cluster: &IndexedCluster,
    messages: &[&'a Message],
    as_of: Timestamp,
) -> Result<Vec<(&'a Message, NodeFacts)>> {
    cluster.nodes.catch_up(cluster.kube(), as_of).await?;
    let candidates = messages.iter().flat_map(|message| {
        let names = cluster
            .nodes
            .names(&Key::Instance(message.event.instance.clone()));
        names.into_iter().map(move |name| (*message, name))
    });
    let reads = candidates.map(async |(message, name)| -> Result<_> {
        let node = node::get(cluster.kube(), &name).await?;
        let own = node.filter(|node| node.instance.as_ref() == Some(&message.event.instance));
        Ok(own.map(|node| (message, node)))
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// The Node as it is now, unless it has been deleted or its name taken.
pub async fn node_again(kube: &Kube, node: &NodeFacts) -> Result<Option<NodeFacts>> {
    let fresh = node::get(kube, &node.name).await?;
    Ok(fresh.filter(|fresh| fresh.uid == node.uid && fresh.instance == node.instance))
}

/// The Node's pods. They are not read from the API server's cache, since one that was missed
/// would be taken for gone.
pub async fn pods(kube: &Kube, node: &NodeFacts) -> Result<Vec<PodFacts>> {
    pods::on_node(kube, &node.name, ListParams::default()).await
}

/// The attached volumes, less those of the pods that stay, which would never detach.
pub async fn volumes_to_detach(
    cluster: &IndexedCluster,
    node: &NodeFacts,
    staying: &[PodFacts],
    as_of: Timestamp,
) -> Result<Vec<String>> {
    let (kube, key) = (cluster.kube(), Key::Node(node.name.clone()));
    let attached = attachments::find(kube, &cluster.attachments, &key, as_of).await?;
    if attached.is_empty() {
        return Ok(Vec::new());
    }
    let held = attachments::volumes_held_by(kube, staying).await?;
    let volumes = attached.into_iter().map(|attachment| attachment.volume);
    Ok(volumes.filter(|volume| !held.contains(volume)).collect())
}

/// The cluster's pods that are bound to no Node.
pub async fn unscheduled_pods(kube: &Kube) -> Result<Vec<PodFacts>> {
    pods::on_node(kube, "", ListParams::default()).await
}

pub async fn headcount(cluster: &IndexedCluster) -> Result<Headcount> {
    let mut count = Headcount::default();
    each_node(cluster, |_, node| count.add(&node)).await?;
    Ok(count)
}

/// The Nodes that have our mark or label, or whose instances are `wanted`.
pub async fn marked_or(
    cluster: &IndexedCluster,
    wanted: impl Fn(&InstanceId) -> bool,
) -> Result<Vec<(InstanceId, NodeFacts)>> {
    let mut nodes = Vec::new();
    each_node(cluster, |id, node| {
        if node.marks.drainer.is_some() || node.marks.exclusion == Exclusion::Ours || wanted(&id) {
            nodes.push((id, node));
        }
    })
    .await?;
    Ok(nodes)
}

async fn each_node(
    cluster: &IndexedCluster,
    mut visit: impl FnMut(InstanceId, NodeFacts),
) -> Result<()> {
    let with_instance = |node| {
        let node = NodeFacts::from(&node);
        if let Some(id) = node.instance.clone() {
            visit(id, node);
        }
    };
    cluster.nodes.scan(cluster.kube(), with_instance).await
}

/// Each running instance's pending events, for the whole account and region. Asking by ID would
/// take a call for each hundred Nodes, and one unknown ID would fail it.
pub async fn scheduled_events(
    ec2: &aws_sdk_ec2::Client,
) -> Result<HashMap<InstanceId, Vec<ScheduledEvent>>> {
    let codes = EventCode::values().iter().map(ToString::to_string);
    let filter = Filter::builder()
        .name("event.code")
        .set_values(Some(codes.collect()))
        .build();
    let request = ec2
        .describe_instance_status()
        .filters(filter)
        .include_managed_resources(true);
    let statuses = Box::pin(
        request
            .into_paginator()
            .page_size(1000)
            .items()
            .send()
            .try_collect(),
    )
    .await;
    let statuses: Vec<_> =
        statuses.map_err(|error| aws_failure("ec2:DescribeInstanceStatus", error))?;
    let scheduled = statuses.iter().filter_map(|status| {
        let events: Vec<_> = status.events().iter().filter_map(pending).collect();
        let id = InstanceId::parse(status.instance_id()?)?;
        (!events.is_empty()).then_some((id, events))
    });
    Ok(scheduled.collect())
}

/// A finished event lingers for a week, and only its description tells.
fn pending(event: &InstanceStatusEvent) -> Option<ScheduledEvent> {
    let description = event.description().unwrap_or_default();
    if description.starts_with("[Completed]") || description.starts_with("[Cancel") {
        return None;
    }
    let code = event.code()?;
    Some(ScheduledEvent {
        code: code.to_string(),
        not_before: Timestamp::from_second(event.not_before()?.secs()).ok()?,
        is_final: matches!(
            code,
            EventCode::InstanceStop | EventCode::InstanceRetirement
        ),
    })
}
