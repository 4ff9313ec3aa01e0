//! Reads Nodes, their pods and volumes, and their instances.

use std::collections::HashMap;

use aws_sdk_ec2::types::{EventCode, Filter, InstanceStatusEvent};
use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use kube::api::ListParams;
use steward_access::aws::aws_failure;
use steward_access::kube::Kube;
use steward_core::instance::InstanceId;
use steward_core::marks::{EXCLUSION_LABEL, Exclusion};
use steward_core::rights::{GET_NODE, LIST_PODS};
use steward_core::{Cause, Failure, Result, iam};
use steward_nodes::attachments;
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::ec2::Descriptions;
use steward_nodes::index::Key;
use steward_nodes::instances::Instances;
use steward_nodes::message::Message;
use steward_nodes::node::{self, NodeFacts};
use steward_nodes::pods::{self, PodFacts};

use crate::plan::{NodeCount, ScheduledEvent};

pub type ScheduledEvents = HashMap<InstanceId, Vec<ScheduledEvent>>;

/// The messages that have a Node, with their Nodes read afresh. An instance can register twice.
pub async fn nodes<'a>(
    cluster: &IndexedCluster,
    messages: &[&'a Message],
    now: Timestamp,
) -> Result<Vec<(&'a Message, Vec<NodeFacts>)>> {
    let own_nodes = async |message: &'a Message| -> Result<_> {
        let id = &message.event.instance;
        let names = cluster.nodes.names(&Key::Instance(id.clone()));
        let nodes = try_join_all(names.iter().map(|it| node::get(cluster.kube(), it))).await?;
        let mut nodes: Vec<_> = nodes.into_iter().flatten().collect();
        nodes.retain(|node| node.instance.as_ref() == Some(id));
        Ok((!nodes.is_empty()).then_some((message, nodes)))
    };
    let sent = messages.iter().map(|message| message.as_of(now)).max();
    let mut found = Vec::new();
    // A hook can fire before its instance has registered.
    for as_of in [sent.unwrap_or(now), now] {
        cluster.nodes.catch_up(cluster.kube(), as_of).await?;
        found = try_join_all(messages.iter().map(|it| own_nodes(it))).await?;
        if found.iter().all(Option::is_some) {
            break;
        }
    }
    Ok(found.into_iter().flatten().collect())
}

/// The Node as it is now. Fails with `NotFound` if it has been deleted, or its name taken.
pub async fn node_again(kube: &Kube, node: &NodeFacts) -> Result<NodeFacts> {
    let fresh = node::get(kube, &node.name).await?;
    let same = fresh.filter(|fresh| fresh.uid == node.uid && fresh.instance == node.instance);
    same.ok_or_else(|| Failure::new(Cause::NotFound, "the Node has just been deleted"))
}

pub async fn instances(ec2: &Instances, nodes: impl Iterator<Item = &NodeFacts>) -> Descriptions {
    let wanted = nodes.filter_map(|node| Some((node.instance.clone()?, node.zone.clone())));
    ec2.get_all(&wanted.collect()).await
}

/// Not from the API server's cache: a pod that it missed would count as gone.
pub async fn pods(kube: &Kube, node: &NodeFacts) -> Result<Vec<PodFacts>> {
    pods::on_node(kube, &node.name, ListParams::default()).await
}

/// The UIDs of those of the pods that bypassed the scheduler. Its binding leaves no managed field, so
/// a manager of `nodeName` created the pod with it.
pub async fn created_with_node_name(kube: &Kube, pods: Vec<&PodFacts>) -> Result<Vec<String>> {
    let lists = pods.into_iter().map(async |pod| {
        // The drainer has no right to get a pod.
        let params = ListParams::default().fields(&format!("metadata.name={}", pod.name));
        let api = kube.within::<Pod>(&pod.namespace);
        kube.call(LIST_PODS, api.list_metadata(&params)).await
    });
    let listed = try_join_all(lists).await?.into_iter().flatten();
    let naming = listed.filter(|pod| {
        managers(&pod.metadata, &["spec", "nodeName"])
            .next()
            .is_some()
    });
    Ok(naming.filter_map(|pod| pod.metadata.uid).collect())
}

/// A time by which the Node had the label that takes it out of its load balancers: the last write by
/// the label's manager, whoever that is. `None` if the API server has no record of one.
pub async fn excluded_at(kube: &Kube, node: &NodeFacts) -> Result<Option<Timestamp>> {
    let api = kube.all::<Node>();
    let node = kube.call(GET_NODE, api.get_metadata(&node.name)).await?;
    let writes = managers(&node.metadata, &["metadata", "labels", EXCLUSION_LABEL]);
    let earliest = writes
        .filter_map(|write| Some(write.time.as_ref()?.0))
        .min();
    // The API server rounds the time down to a second.
    Ok(earliest.and_then(|time| time.checked_add(SignedDuration::from_secs(1)).ok()))
}

/// The entries of `managedFields` that own the field at this path.
fn managers<'a>(
    metadata: &'a ObjectMeta,
    path: &'a [&str],
) -> impl Iterator<Item = &'a ManagedFieldsEntry> {
    metadata.managed_fields.iter().flatten().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| {
            let mut keys = path.iter().map(|key| format!("f:{key}"));
            keys.try_fold(&fields.0, |parent, key| parent.get(key))
                .is_some()
        })
    })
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
    let held = attachments::volumes_used_by(kube, staying).await?;
    let volumes = attached.into_iter().map(|attachment| attachment.volume);
    Ok(volumes.filter(|volume| !held.contains(volume)).collect())
}

pub async fn unscheduled_pods(kube: &Kube) -> Result<Vec<PodFacts>> {
    pods::on_node(kube, "", ListParams::default()).await
}

pub async fn count_nodes(cluster: &IndexedCluster) -> Result<NodeCount> {
    let mut count = NodeCount::default();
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
pub async fn scheduled_events(ec2: &aws_sdk_ec2::Client) -> Result<ScheduledEvents> {
    let codes = EventCode::values().iter().map(ToString::to_string);
    let filter = Filter::builder()
        .name("event.code")
        .set_values(Some(codes.collect()))
        .build();
    let request = ec2
        .describe_instance_status()
        .filters(filter)
        .include_managed_resources(true);
    let pages = request.into_paginator().page_size(1000);
    let statuses = Box::pin(pages.items().send().try_collect()).await;
    let statuses = statuses.map_err(|error| aws_failure(iam::DESCRIBE_INSTANCE_STATUS, error))?;
    let scheduled = statuses.iter().filter_map(|status| {
        let events: Vec<_> = status.events().iter().filter_map(pending).collect();
        let id = InstanceId::parse(status.instance_id()?)?;
        (!events.is_empty()).then_some((id, events))
    });
    Ok(scheduled.collect())
}

/// A finished event stays listed for a week, and only its description says so.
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
