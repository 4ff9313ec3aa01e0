//! A pod's StatefulSet, and its other replicas.

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use steward_access::kube::Kube;
use steward_core::Result;

use steward_core::rights::GET_STATEFUL_SET;

use crate::pods::{self, PodFacts};

/// The rest of a pod's StatefulSet.
pub struct Siblings {
    /// The name of each other replica that it should have, and that pod if it exists.
    pub replicas: Vec<(String, Option<PodFacts>)>,
    /// The claims that it creates for the pod.
    pub own_claims: Vec<String>,
}

/// `None` unless the StatefulSet exists, and would create the pod again.
pub async fn siblings(kube: &Kube, pod: &PodFacts, set: &str) -> Result<Option<Siblings>> {
    let api = kube.within::<StatefulSet>(&pod.namespace);
    let found = kube.get(GET_STATEFUL_SET, api, set).await?;
    let Some(spec) = found.and_then(|set| set.spec) else {
        return Ok(None);
    };
    let first = spec.ordinals.and_then(|it| it.start).unwrap_or(0);
    let ordinals = first..first.saturating_add(spec.replicas.unwrap_or(1));
    let mut others: Vec<_> = ordinals.map(|ordinal| format!("{set}-{ordinal}")).collect();
    let Some(own) = others.iter().position(|name| *name == pod.name) else {
        return Ok(None);
    };
    others.remove(own);

    let reads = others.into_iter().map(async |name| -> Result<_> {
        let replica = pods::named(kube, &pod.namespace, &name).await?;
        Ok((name, replica))
    });
    let templates = spec.volume_claim_templates.into_iter().flatten();
    let own_claims = templates.map(|template| format!("{}-{}", template.name_any(), pod.name));
    Ok(Some(Siblings {
        replicas: try_join_all(reads).await?,
        own_claims: own_claims.collect(),
    }))
}
