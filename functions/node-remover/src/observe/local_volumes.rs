//! Reads which of a dead machine's pods depend on a volume that only that machine could reach.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use kube::api::ListParams;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::failure::found;
use steward_core::rights::{GET_STATEFUL_SET, GET_VOLUME, LIST_NODES};
use steward_nodes::attachments;
use steward_nodes::node::{self, HOSTNAME_LABEL, NodeFacts, Readiness};
use steward_nodes::pods::{self, Deletion, PodFacts};
use tokio::time::Instant;

use crate::facts::{LocalVolume, Replicas};
use crate::instances::Instances;

/// A pod, and its claims that are bound.
#[derive(Clone)]
pub struct Storage {
    pub pod: PodFacts,
    bound: Vec<(PersistentVolumeClaim, PersistentVolume)>,
}

impl Storage {
    pub async fn read(kube: &Kube, pod: &PodFacts) -> Result<Self> {
        let reads = pod.claims.iter().map(async |claim| -> Result<_> {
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

    /// The volumes that no Node but this one matches. `node` is `None` if it has been deleted.
    pub async fn pinned(
        &self,
        kube: &Kube,
        name: &str,
        node: Option<&NodeFacts>,
    ) -> Result<Vec<LocalVolume>> {
        let reads = self.bound.iter().map(async |(claim, volume)| -> Result<_> {
            let Some(selector) = pin(volume, name, node) else {
                return Ok(None);
            };
            let matching = kube
                .call(LIST_NODES, kube.all::<Node>().list_metadata(&selector))
                .await?;
            let own_uid = node.map(|node| node.uid.clone());
            let has_other_node = matching.iter().any(|other| other.uid() != own_uid);
            Ok((!has_other_node).then(|| local_volume(claim, volume)))
        });
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }
}

async fn bound_volume(
    kube: &Kube,
    claim: &PersistentVolumeClaim,
) -> Result<Option<PersistentVolume>> {
    let name = claim
        .spec
        .as_ref()
        .and_then(|spec| spec.volume_name.as_deref());
    let Some(name) = name.filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    found(
        kube.call(GET_VOLUME, kube.all::<PersistentVolume>().get(name))
            .await,
    )
}

/// If the volume's affinity singles this Node out, a selector for the Nodes that it allows. Drivers
/// each have their own label for that, but all give it the Node's name.
fn pin(volume: &PersistentVolume, name: &str, node: Option<&NodeFacts>) -> Option<ListParams> {
    let affinity = volume.spec.as_ref()?.node_affinity.as_ref()?;
    // Terms are alternatives, so a second one allows other Nodes.
    let [term] = &affinity.required.as_ref()?.node_selector_terms[..] else {
        return None;
    };
    let hostname = node.and_then(|node| node.hostname.as_deref());
    let labels = term
        .match_expressions
        .iter()
        .flatten()
        .map(|each| (each, false));
    let fields = term.match_fields.iter().flatten().map(|each| (each, true));
    labels.chain(fields).find_map(|(requirement, is_field)| {
        let ("In", [value]) = (&*requirement.operator, requirement.values.as_deref()?) else {
            return None;
        };
        let is_hostname = requirement.key == HOSTNAME_LABEL && Some(&**value) == hostname;
        let selector = format!("{}={value}", requirement.key);
        let all = ListParams::default();
        (value == name || is_hostname).then(|| {
            if is_field {
                all.fields(&selector)
            } else {
                all.labels(&selector)
            }
        })
    })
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

/// The state of the pod's StatefulSet, if that exists and would make the pod again.
pub async fn replicas(
    kube: &Kube,
    instances: &Instances,
    pod: &PodFacts,
    set: &str,
) -> Result<Option<Replicas>> {
    let api = kube.within::<StatefulSet>(&pod.namespace);
    let found = found(kube.call(GET_STATEFUL_SET, api.get(set)).await)?;
    let Some(spec) = found.and_then(|set| set.spec) else {
        return Ok(None);
    };
    let first = spec
        .ordinals
        .and_then(|ordinals| ordinals.start)
        .unwrap_or(0);
    let ordinals = first..first.saturating_add(spec.replicas.unwrap_or(1));
    let mut others: Vec<_> = ordinals.map(|ordinal| format!("{set}-{ordinal}")).collect();
    let Some(own) = others.iter().position(|name| *name == pod.name) else {
        return Ok(None);
    };
    others.remove(own);

    let since = Instant::now();
    let checks = others.into_iter().map(async |name| -> Result<_> {
        let is_ready = is_ready(kube, instances, since, &pod.namespace, &name).await?;
        Ok((!is_ready).then_some(name))
    });
    let not_ready = try_join_all(checks).await?.into_iter().flatten().collect();
    let templates = spec.volume_claim_templates.into_iter().flatten();
    let own_claims = templates.map(|template| format!("{}-{}", template.name_any(), pod.name));
    Ok(Some(Replicas {
        not_ready,
        own_claims: own_claims.collect(),
    }))
}

/// A pod goes on saying Ready for most of a minute after its machine has died, so EC2 is asked too.
async fn is_ready(
    kube: &Kube,
    instances: &Instances,
    since: Instant,
    namespace: &str,
    name: &str,
) -> Result<bool> {
    let pod = pods::named(kube, namespace, name).await?;
    let Some(pod) = pod.filter(|pod| pod.ready && pod.deletion == Deletion::NotAsked) else {
        return Ok(false);
    };
    let node = node::get(kube, &pod.node).await?;
    let Some(node) = node.filter(|node| node.readiness == Readiness::Ready) else {
        return Ok(false);
    };
    let Some(id) = &node.instance else {
        return Ok(true);
    };
    Ok(instances
        .get(id, since)
        .await?
        .is_some_and(|instance| instance.state.is_alive()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn selector(terms: Value) -> Option<String> {
        let volume = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}});
        let node = NodeFacts {
            hostname: Some("host".into()),
            ..Default::default()
        };
        let params = pin(
            &serde_json::from_value(volume).unwrap(),
            "node",
            Some(&node),
        )?;
        params.label_selector.or(params.field_selector)
    }

    fn term(key: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})
    }

    #[test]
    fn a_volume_is_pinned_only_if_its_affinity_names_this_node_alone() {
        assert_eq!(
            selector(json!([term(HOSTNAME_LABEL, &["host"])])).unwrap(),
            "kubernetes.io/hostname=host"
        );
        assert_eq!(
            selector(json!([term("example.com/node", &["node"])])).unwrap(),
            "example.com/node=node"
        );
        for terms in [
            json!([term("topology.kubernetes.io/zone", &["us-east-1a"])]),
            json!([term(HOSTNAME_LABEL, &["host", "other"])]),
            json!([
                term(HOSTNAME_LABEL, &["host"]),
                term(HOSTNAME_LABEL, &["other"])
            ]),
        ] {
            assert_eq!(selector(terms), None);
        }
    }
}
