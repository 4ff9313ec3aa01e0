//! Reads a target's Node, its Lease, and the attachments that name either.

use futures::future::try_join;
use jiff::Timestamp;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::instance::InstanceId;
use steward_nodes::attachments::{self, Attachment};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::index::Key;
use steward_nodes::lease;
use steward_nodes::node::{self, NodeFacts};
use tokio::time::Instant;

use crate::facts::{NodeAndLease, Registration, Target};

/// The read that showed that a target is in this cluster. The first attempt reuses it.
pub struct FirstRead {
    pub node_and_lease: NodeAndLease,
    pub finished: Instant,
}

impl FirstRead {
    pub async fn new(kube: &Kube, target: &Target, now: Timestamp) -> Result<Self> {
        Ok(Self {
            node_and_lease: node_and_lease(kube, target, now).await?,
            finished: Instant::now(),
        })
    }
}

pub async fn node_and_lease(kube: &Kube, target: &Target, now: Timestamp) -> Result<NodeAndLease> {
    let (node, (lease, lease_owners)) = try_join(
        node::get(kube, &target.node),
        lease::get(kube, &target.node),
    )
    .await?;
    let registration = match node {
        None => Registration::Gone,
        Some(node) if node.empty_for.is_some() && !is_taken_over_by(&node, &target.instance) => {
            Registration::Empty {
                has_lease: lease_owners.contains(&node.uid),
                node: node.into(),
            }
        }
        Some(node) if node.instance.as_ref() == Some(&target.instance) => {
            Registration::Own(node.into())
        }
        Some(node) if node.ignored || node.instance.is_none() => Registration::Foreign,
        Some(_) => Registration::Replaced,
    };
    Ok(NodeAndLease {
        registration,
        lease,
        read_at: now,
    })
}

/// A machine that has adopted an empty Node keeps our label on it, and may later die too.
fn is_taken_over_by(node: &NodeFacts, instance: &InstanceId) -> bool {
    node.instance.as_ref() == Some(instance) && node.empty_for.as_ref() != Some(instance)
}

/// If the target's Node has been deleted, the EBS attachments that still name it and its instance.
pub async fn orphaned_attachments(
    cluster: &IndexedCluster,
    target: &Target,
    node_and_lease: &NodeAndLease,
) -> Result<Vec<Attachment>> {
    let (Registration::Gone | Registration::Replaced) = node_and_lease.registration else {
        return Ok(Vec::new());
    };
    let (kube, index) = (cluster.kube(), &cluster.attachments);
    index.list_unless_current(kube, target.as_of).await?;
    let mut found = attachments_of(cluster, &target.instance, target.as_of).await?;
    found.retain(|attachment| attachment.node == target.node);
    Ok(found)
}

/// The EBS attachments that name the instance.
pub async fn attachments_of(
    cluster: &IndexedCluster,
    instance: &InstanceId,
    as_of: Timestamp,
) -> Result<Vec<Attachment>> {
    let key = Key::Instance(instance.clone());
    let mut found = attachments::find(cluster.kube(), &cluster.attachments, &key, as_of).await?;
    found.retain(|attachment| attachment.instance.as_ref() == Some(instance));
    Ok(found)
}

/// The attachments of any driver that name the Node, and were created before `as_of`.
/// `pod_waits_for_node` says that a pod waits for the answer, and not only the Node's deletion.
pub async fn attached_to(
    cluster: &IndexedCluster,
    node: &str,
    as_of: Timestamp,
    pod_waits_for_node: bool,
) -> Result<Vec<Attachment>> {
    let (kube, index) = (cluster.kube(), &cluster.attachments);
    if pod_waits_for_node {
        index.list_unless_current(kube, as_of).await?;
    }
    attachments::find(kube, index, &Key::Node(node.into()), as_of).await
}
