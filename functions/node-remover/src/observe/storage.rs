//! Reads a pod's volumes, and which Nodes can reach them.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use kube::api::ListParams;
use steward_access::kube::Kube;
use steward_core::Result;

use steward_core::rights::{GET_VOLUME, LIST_NODES};
use steward_nodes::attachments;
use steward_nodes::node::NodeFacts;
use steward_nodes::placement::VolumeAffinity;
use steward_nodes::pods::PodFacts;
use steward_nodes::wire::Node;

use crate::facts::LocalVolume;

const PAGE_SIZE: u32 = 250;

/// A pod, and its bound claims. An ephemeral volume's claim is omitted, since the pod's replacement
/// gets a new one.
#[derive(Clone)]
pub struct Storage {
    pub pod: PodFacts,
    bound: Vec<(PersistentVolumeClaim, PersistentVolume)>,
}

impl Storage {
    pub async fn read(kube: &Kube, pod: &PodFacts) -> Result<Self> {
        let reads = pod.persistent_claims().map(async |claim| -> Result<_> {
            let Some(claim) = attachments::claim(kube, &pod.namespace, claim).await? else {
                return Ok(None);
            };
            let volume = bound_volume(kube, &claim).await?;
            Ok(volume.map(|volume| (claim, volume)))
        });
        let bound = try_join_all(reads).await?.into_iter().flatten().collect();
        Ok(Self {
            pod: pod.clone(),
            bound,
        })
    }

    /// Whether every claim exists, is bound and is not being deleted. A claim that has been deleted
    /// lasts only as long as the pod, and may take its volume with it.
    pub fn has_usable_claims(&self) -> bool {
        let mut claims = self.bound.iter().map(|(claim, _)| claim);
        claims.len() == self.pod.persistent_claims().count()
            && claims.all(|claim| claim.metadata.deletion_timestamp.is_none())
    }

    pub fn affinities(&self) -> Vec<VolumeAffinity> {
        self.bound.iter().map(|(_, volume)| volume.into()).collect()
    }

    /// The volumes that no Node but this one can reach. `node` is `None` if it has been deleted,
    /// and the pod was bound to it.
    pub async fn pinned(&self, kube: &Kube, node: Option<&NodeFacts>) -> Result<Vec<LocalVolume>> {
        let reads = self.bound.iter().map(async |(claim, volume)| -> Result<_> {
            let is_pinned = is_pinned(kube, volume, node).await?;
            Ok(is_pinned.then(|| local_volume(claim, volume)))
        });
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }
}

async fn is_pinned(
    kube: &Kube,
    volume: &PersistentVolume,
    node: Option<&NodeFacts>,
) -> Result<bool> {
    let affinity = VolumeAffinity::from(volume);
    let may_be_pinned = match node {
        Some(node) => affinity.is_pinned_to((&node.name, &node.labels), []),
        None => affinity.may_be_local(),
    };
    if !may_be_pinned {
        return Ok(false);
    }
    let params = ListParams {
        label_selector: narrowing_selector(volume),
        ..ListParams::default().limit(PAGE_SIZE)
    };
    let (own_uid, mut has_other_node) = (node.map(|node| node.uid.clone()), false);
    kube.for_each(LIST_NODES, kube.all(), params, |other: Node| {
        has_other_node |=
            other.uid() != own_uid && affinity.admits(&other.name_any(), other.labels());
    })
    .await?;
    Ok(!has_other_node)
}

async fn bound_volume(
    kube: &Kube,
    claim: &PersistentVolumeClaim,
) -> Result<Option<PersistentVolume>> {
    let spec = claim.spec.as_ref();
    match spec.and_then(|spec| spec.volume_name.as_deref()) {
        None | Some("") => Ok(None),
        Some(name) => kube.get(GET_VOLUME, kube.all(), name).await,
    }
}

/// A label selector that every Node which the volume admits matches. It saves listing them all.
fn narrowing_selector(volume: &PersistentVolume) -> Option<String> {
    let affinity = volume.spec.as_ref()?.node_affinity.as_ref()?;
    // Terms are alternatives, which a selector can't express.
    let [term] = &affinity.required.as_ref()?.node_selector_terms[..] else {
        return None;
    };
    let is_plain = |value: &String| {
        !value.is_empty()
            && value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let requirements = term.match_expressions.iter().flatten().filter_map(|each| {
        let values = each.values.as_ref()?;
        (each.operator == "In" && values.iter().all(is_plain))
            .then(|| format!("{} in ({})", each.key, values.join(",")))
    });
    requirements.reduce(|all, one| format!("{all},{one}"))
}

fn local_volume(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> LocalVolume {
    let spec = volume.spec.as_ref();
    let claimed_by = spec.and_then(|spec| spec.claim_ref.as_ref()?.uid.clone());
    LocalVolume {
        claim: claim.name_any(),
        claim_uid: claim.uid().unwrap_or_default(),
        is_released: claim.metadata.deletion_timestamp.is_some(),
        volume: volume.name_any(),
        class: spec
            .and_then(|spec| spec.storage_class_name.clone())
            .unwrap_or_default(),
        names_its_claim: claimed_by.is_some() && claimed_by == claim.uid(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn selector(terms: Value) -> Option<String> {
        let volume = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}});
        narrowing_selector(&serde_json::from_value(volume).unwrap())
    }

    fn term(key: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})
    }

    #[test]
    fn the_list_of_nodes_is_narrowed_only_where_that_can_leave_no_match_out() {
        let one = term("example.com/id", &["a", "b"]);
        assert_eq!(selector(json!([one])).unwrap(), "example.com/id in (a,b)");
        assert_eq!(selector(json!([one, term("other", &["c"])])), None);
        assert_eq!(selector(json!([term("id", &["a),other in (b"])])), None);
    }
}
