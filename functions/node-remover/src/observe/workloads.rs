//! Reads the pods of a machine that is off, and whatever else their plan needs.

use std::cmp::Reverse;
use std::collections::HashMap;

use futures::future::{join, join_all, try_join_all};
use steward_access::kube::Kube;
use steward_core::config::NodeSettings;
use steward_core::instance::State;
use steward_core::{Cause, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::index::Key;
use steward_nodes::instances::Instances;
use steward_nodes::node::NodeFacts;
use steward_nodes::placement::VolumeAffinity;
use steward_nodes::pods::{self, Controller, PodFacts};
use steward_nodes::{attachments, ec2};
use tokio::time::Instant;

use super::dependencies::{Webhooks, replicas};
use super::peers::{Peer, Peers};
use super::storage::Storage;
use crate::facts::{LocalData, Prospects, Target, Vacancy};

/// Each costs two reads, and an outage leaves many pods waiting. The newest are looked at.
const MAX_UNSCHEDULED: usize = 200;

/// The pods that are bound to the target's Node name.
pub async fn pods(kube: &Kube, target: &Target) -> Result<Vec<PodFacts>> {
    // From the API server's cache, which is indexed by Node. Each write to a pod is conditional on
    // what was read, so a stale entry is harmless.
    pods::on_node(kube, &target.node, pods::cached()).await
}

/// Each pod that has claims, with those of them that are bound.
pub async fn storage(kube: &Kube, pods: impl Iterator<Item = &PodFacts>) -> Vec<Result<Storage>> {
    let with_claims = pods.filter(|pod| !pod.claims.is_empty());
    join_all(with_claims.map(|pod| Storage::read(kube, pod))).await
}

/// The storage of the pods that wait for a Node.
pub async fn unscheduled(kube: &Kube) -> Vec<Result<Storage>> {
    let mut pods = match pods::on_node(kube, "", pods::cached()).await {
        Ok(pods) => pods,
        Err(failure) => return vec![Err(failure)],
    };
    pods.retain(|pod| !pod.claims.is_empty() && !pod.finished);
    pods.sort_by_key(|pod| Reverse(pod.created));
    storage(kube, pods.iter().take(MAX_UNSCHEDULED)).await
}

/// The pod's volumes that only this Node could reach. The Node is `None` if it has been deleted.
pub async fn local_data(
    kube: &Kube,
    instances: &Instances,
    node: Option<&NodeFacts>,
    storage: &Storage,
    settings: &NodeSettings,
) -> Result<LocalData> {
    let (pod, volumes) = (&storage.pod, storage.pinned(kube, node).await?);
    let is_listed = |class| settings.release_local_volumes.contains(class);
    let replicas = match &pod.controller {
        Controller::StatefulSet(set) if volumes.iter().any(|volume| is_listed(&volume.class)) => {
            replicas(kube, instances, pod, set).await
        }
        _ => Ok(None),
    };
    match replicas {
        Err(failure) if failure.cause != Cause::MissingRbac => Err(failure),
        replicas => Ok(LocalData {
            pod_uid: pod.uid.clone(),
            volumes,
            replicas,
        }),
    }
}

/// What would become of each pod, by its UID, if it left its stopped machine. The peers and
/// webhooks must have been read at `since` or later.
pub async fn prospects(
    kube: &Kube,
    instances: &Instances,
    (peers, webhooks, since): (&Peers, &Webhooks, Instant),
    pods: &[&PodFacts],
) -> HashMap<String, Result<Prospects>> {
    if pods.is_empty() {
        return HashMap::new();
    }
    let reads = pods
        .iter()
        .map(|pod| own_prospects(kube, instances, (peers, since), pod));
    let (found, down) = join(join_all(reads), webhooks.down(kube, instances, since)).await;
    let prospects = found.into_iter().map(|found| {
        Ok(Prospects {
            are_webhooks_up: down.as_ref().map_err(Clone::clone)?.is_empty(),
            ..found?
        })
    });
    pods.iter()
        .map(|pod| pod.uid.clone())
        .zip(prospects)
        .collect()
}

/// All but the webhooks, which are the same for every pod.
async fn own_prospects(
    kube: &Kube,
    instances: &Instances,
    (peers, since): (&Peers, Instant),
    pod: &PodFacts,
) -> Result<Prospects> {
    let storage = Storage::read(kube, pod).await?;
    let volumes = storage.affinities();
    // Another Node that such a volume admits would give the pod an empty folder.
    let has_data_here = volumes.iter().any(VolumeAffinity::is_on_node_disk);
    let is_destination = |peer: &Peer| {
        peer.is_open_to(pod) && volumes.iter().all(|it| it.admits(&peer.name, &peer.labels))
    };
    let has_destination =
        !has_data_here && peers.any(kube, instances, since, is_destination).await?;
    let replicas = match &pod.controller {
        Controller::StatefulSet(set) if has_destination => {
            replicas(kube, instances, pod, set).await?
        }
        _ => None,
    };
    Ok(Prospects {
        has_sound_claims: storage.is_sound(),
        has_destination,
        replicas,
        are_webhooks_up: false,
    })
}

/// What holds volumes under the name of a Node that has gone, and who else might use that name.
pub async fn vacancy(
    cluster: &IndexedCluster,
    instances: &Instances,
    target: &Target,
    has_local_data: bool,
) -> Result<Vacancy> {
    let (kube, index) = (cluster.kube(), &cluster.attachments);
    index.list_unless_current(kube, target.as_of).await?;
    let attachments =
        attachments::find(kube, index, &Key::Node(target.node.clone()), target.as_of).await?;
    if !has_local_data
        && attachments
            .iter()
            .all(|attachment| attachment.is_detaching())
    {
        return Ok(Vacancy {
            attachments,
            rivals: Ok(Vec::new()),
        });
    }
    let rivals = async {
        let since = Instant::now();
        let holders = attachments
            .iter()
            .filter_map(|attachment| attachment.instance.clone());
        let holders = holders.map(async |id| -> Result<_> {
            let state = instances
                .get(&id, since)
                .await?
                .map(|instance| instance.state);
            Ok((id, state))
        });
        let mut all = try_join_all(holders).await?;
        let namesakes = ec2::namesakes(&cluster.ec2, &target.node).await?;
        all.extend(
            namesakes
                .into_iter()
                .map(|(id, instance)| (id, Some(instance.state))),
        );
        all.retain(|(id, state)| *id != target.instance && *state != Some(State::Terminated));
        Ok(all.into_iter().map(|(id, _)| id).collect())
    };
    let rivals = rivals.await;
    Ok(Vacancy {
        attachments,
        rivals,
    })
}
