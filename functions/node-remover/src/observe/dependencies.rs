//! Reads whether the pods that a replacement depends on are up: the other replicas of its
//! StatefulSet, and the backends of admission webhooks.

use futures::future::try_join_all;
use steward_access::kube::Kube;
use steward_access::shared_read::SharedRead;
use steward_core::Result;
use steward_core::instance::State;
use steward_nodes::instances::Instances;
use steward_nodes::node::{self, Readiness};
use steward_nodes::pods::PodFacts;
use steward_nodes::stateful_sets;
use steward_nodes::webhooks::{self, WebhookService};
use tokio::time::Instant;

use crate::facts::Replicas;

/// `None` unless the StatefulSet exists, and would create the pod again.
pub async fn replicas(
    kube: &Kube,
    instances: &Instances,
    pod: &PodFacts,
    set: &str,
) -> Result<Option<Replicas>> {
    let Some(siblings) = stateful_sets::siblings(kube, pod, set).await? else {
        return Ok(None);
    };
    let since = Instant::now();
    let checks = siblings
        .replicas
        .iter()
        .map(async |(name, replica)| -> Result<_> {
            let is_up = any_is_up(kube, instances, since, replica.as_slice()).await?;
            Ok((!is_up).then(|| name.clone()))
        });
    Ok(Some(Replicas {
        others: siblings.replicas.len(),
        not_ready: try_join_all(checks).await?.into_iter().flatten().collect(),
        own_claims: siblings.own_claims,
    }))
}

/// A cluster's admission webhooks.
#[derive(Default)]
pub struct Webhooks {
    down: SharedRead<Result<Vec<WebhookService>>>,
    injectors: SharedRead<Result<Vec<WebhookService>>>,
}

impl Webhooks {
    /// Those that a new pod must pass, and that have no Ready backend on a running machine.
    pub async fn down(
        &self,
        kube: &Kube,
        instances: &Instances,
        since: Instant,
    ) -> Result<Vec<WebhookService>> {
        let read = async {
            let all = webhooks::for_new_pods(kube).await?;
            let checks = all.into_iter().map(async |service| -> Result<_> {
                let is_up = any_is_up(kube, instances, since, &service.backends).await?;
                Ok((!is_up).then_some(service))
            });
            Ok(try_join_all(checks).await?.into_iter().flatten().collect())
        };
        self.down.get(since, read).await
    }

    /// See [`webhooks::injectors`].
    pub async fn injectors(&self, kube: &Kube, since: Instant) -> Result<Vec<WebhookService>> {
        self.injectors.get(since, webhooks::injectors(kube)).await
    }
}

async fn any_is_up(
    kube: &Kube,
    instances: &Instances,
    since: Instant,
    pods: &[PodFacts],
) -> Result<bool> {
    for pod in pods.iter().filter(|pod| pod.is_serving()) {
        if is_on_a_running_machine(kube, instances, since, pod).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A pod goes on saying Ready for most of a minute after its machine has died, so EC2 is asked too.
async fn is_on_a_running_machine(
    kube: &Kube,
    instances: &Instances,
    since: Instant,
    pod: &PodFacts,
) -> Result<bool> {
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
