//! Reads whether the pods that a replacement depends on are up: the other replicas of its
//! StatefulSet, and the backends of admission webhooks.

use futures::future::try_join_all;
use steward_access::kube::Kube;
use steward_access::shared_read::SharedRead;
use steward_core::Result;
use steward_core::instance::{InstanceId, State};
use steward_nodes::instances::Instances;
use steward_nodes::node::{self, Readiness};
use steward_nodes::pods::PodFacts;
use steward_nodes::stateful_sets;
use steward_nodes::webhooks::{self, WebhookService};
use tokio::time::Instant;

use crate::facts::Replicas;

/// A cluster's clients, and how fresh a shared read must be.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub kube: &'a Kube,
    pub instances: &'a Instances,
    /// A shared read that began earlier is repeated.
    pub since: Instant,
}

impl ReadContext<'_> {
    pub async fn is_running(self, id: &InstanceId) -> Result<bool> {
        let instance = self.instances.get(id, self.since).await?;
        Ok(instance.is_some_and(|instance| instance.state == State::Running))
    }
}

/// `None` unless the StatefulSet exists, and would create the pod again.
pub async fn replicas(cx: ReadContext<'_>, pod: &PodFacts, set: &str) -> Result<Option<Replicas>> {
    let Some(siblings) = stateful_sets::siblings(cx.kube, pod, set).await? else {
        return Ok(None);
    };
    let (since, others) = (Instant::now(), siblings.replicas.len());
    let checks = siblings.replicas.into_iter().map(async |(name, replica)| {
        let is_up = any_is_up(ReadContext { since, ..cx }, replica.as_slice()).await;
        is_up.map(|is_up| (!is_up).then_some(name))
    });
    Ok(Some(Replicas {
        others,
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
    /// The webhooks that a new pod must pass, and that have no Ready backend on a running machine.
    pub async fn down(&self, cx: ReadContext<'_>) -> Result<Vec<WebhookService>> {
        let read = async {
            let all = webhooks::for_new_pods(cx.kube).await?;
            let checks = all.into_iter().map(async |service| -> Result<_> {
                let is_up = any_is_up(cx, &service.backends).await?;
                Ok((!is_up).then_some(service))
            });
            Ok(try_join_all(checks).await?.into_iter().flatten().collect())
        };
        self.down.get(cx.since, read).await
    }

    /// See [`webhooks::injectors`].
    pub async fn injectors(&self, cx: ReadContext<'_>) -> Result<Vec<WebhookService>> {
        let read = webhooks::injectors(cx.kube);
        self.injectors.get(cx.since, read).await
    }
}

/// A pod stays Ready for most of a minute after its machine has died, so EC2 is asked too.
async fn any_is_up(cx: ReadContext<'_>, pods: &[PodFacts]) -> Result<bool> {
    for pod in pods.iter().filter(|pod| pod.is_serving()) {
        let node = node::get(cx.kube, &pod.node).await?;
        let Some(node) = node.filter(|node| node.readiness == Readiness::Ready) else {
            continue;
        };
        match &node.instance {
            Some(id) if !cx.is_running(id).await? => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}
