//! Which of the silent machines hold a PersistentVolume's data on their own disks.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use kube::api::ListParams;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::instance::InstanceId;
use steward_core::rights::LIST_VOLUMES;
use steward_nodes::node::Readiness;
use steward_nodes::pages;
use steward_nodes::placement::VolumeAffinity;

use super::kubernetes::{PAGE_SIZE, for_each_node};
use crate::facts::Member;

/// The name of one such volume, for each instance of `suspects` that has any. Only the suspects'
/// labels are in memory, so the other Nodes are listed again if a volume needs them.
pub async fn of(
    kube: &Kube,
    suspects: &[Member],
    all: &[Member],
) -> Result<HashMap<InstanceId, String>> {
    let is_suspect = |node: &&Member| suspects.iter().any(|it| it.instance == node.instance);
    let nodes: Vec<_> = all.iter().filter(is_suspect).collect();
    let mut found = HashMap::new();
    let params = ListParams::default().limit(PAGE_SIZE);
    pages::for_each(
        kube,
        LIST_VOLUMES,
        kube.all(),
        params,
        |volume: PersistentVolume| {
            // A hostPath volume without an affinity says nothing of where its data is.
            if volume
                .spec
                .as_ref()
                .is_none_or(|spec| spec.node_affinity.is_none())
            {
                return;
            }
            let affinity = VolumeAffinity::from(&volume);
            for node in &nodes {
                if affinity.may_have_data_on((&node.name, &node.labels), []) {
                    let key = (&node.instance, affinity.clone());
                    found.entry(key).or_insert_with(|| volume.name_any());
                }
            }
        },
    )
    .await?;

    if found
        .keys()
        .any(|(_, affinity)| !affinity.is_on_node_disk())
    {
        for_each_node(kube, |other| {
            found.retain(|(instance, affinity), _| {
                affinity.is_on_node_disk()
                    || other.instance.as_ref() == Some(instance)
                    // A dead machine's label may have been given to its successor.
                    || other.readiness != Readiness::Ready
                    || !affinity.admits(&other.name, &other.labels)
            });
        })
        .await?;
    }
    let named = found.into_iter();
    Ok(named
        .map(|((instance, _), name)| (instance.clone(), name))
        .collect())
}
