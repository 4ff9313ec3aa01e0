//! Reads whether the pods that a replacement depends on are up: the other replicas of its
//! StatefulSet, and the backends of admission webhooks.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::failure::found;
use steward_core::instance::State;
use steward_core::rights::GET_STATEFUL_SET;
use steward_nodes::node::{self, Readiness};
use steward_nodes::pods::{self, Deletion, PodFacts};
use steward_nodes::webhooks;
use tokio::time::Instant;

use crate::facts::Replicas;
use crate::instances::Instances;

/// `None` unless the StatefulSet exists, and would create the pod again.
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

    let (since, count) = (Instant::now(), others.len());
    let checks = others.into_iter().map(async |name| -> Result<_> {
        let is_up = match pods::named(kube, &pod.namespace, &name).await? {
            Some(replica) => is_up(kube, instances, since, &replica).await?,
            None => false,
        };
        Ok((!is_up).then_some(name))
    });
    let not_ready = try_join_all(checks).await?.into_iter().flatten().collect();
    let templates = spec.volume_claim_templates.into_iter().flatten();
    let own_claims = templates.map(|template| format!("{}-{}", template.name_any(), pod.name));
    Ok(Some(Replicas {
        others: count,
        not_ready,
        own_claims: own_claims.collect(),
    }))
}

/// Whether every webhook that a new pod must pass has a backend that is up.
pub async fn are_webhooks_up(kube: &Kube, instances: &Instances) -> Result<bool> {
    let since = Instant::now();
    let checks =
        webhooks::for_new_pods(kube)
            .await?
            .into_iter()
            .map(async |service| -> Result<_> {
                for backend in &service.backends {
                    if is_up(kube, instances, since, backend).await? {
                        return Ok(true);
                    }
                }
                Ok(false)
            });
    Ok(!try_join_all(checks).await?.contains(&false))
}

/// A pod goes on saying Ready for most of a minute after its machine has died, so EC2 is asked too.
async fn is_up(kube: &Kube, instances: &Instances, since: Instant, pod: &PodFacts) -> Result<bool> {
    if !pod.ready || pod.deletion != Deletion::NotAsked {
        return Ok(false);
    }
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
        .is_some_and(|instance| instance.state == State::Running))
}
