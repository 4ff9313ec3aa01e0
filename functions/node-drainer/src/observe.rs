//! Reads a notice's hook, and what a cluster shows of its Node. Nothing here writes or decides.

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use steward_access::Context;
use steward_access::aws_error::aws_failure;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_nodes::attachments;
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::event::{Event, Hook};
use steward_nodes::index::Key;
use steward_nodes::message::Message;
use steward_nodes::node::{self, NodeFacts};
use steward_nodes::pods::{self, PodFacts};

use crate::auto_scaling;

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
