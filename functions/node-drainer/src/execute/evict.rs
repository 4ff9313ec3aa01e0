//! Asks pods to leave, through the Eviction API.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::EvictParams;
use steward_access::deadline::Deadline;
use steward_access::kube::{Kube, unless_it_took_effect};
use steward_core::rights::EVICT_POD;
use steward_core::{Cause, Outcome, Result};
use steward_nodes::journal::{Entry, Journal};
use steward_nodes::pods::{self, Deletion, PodFacts};

use crate::plan::EVICTION_REASON;

/// Evictions in flight for one Node.
const WIDTH: usize = 5;

/// Returns each pod's state, in words. One whose turn comes after `last_start` is left for the next
/// pass. An eviction that has started is never cut short, or it would go unrecorded.
pub async fn evict_all(
    kube: &Kube,
    journal: &Journal<'_>,
    pods: &[PodFacts],
    last_start: Deadline,
) -> Result<Vec<String>> {
    let states = stream::iter(pods).map(async |pod| {
        if pod.deletion == Deletion::NotAsked {
            if last_start.time_left().is_zero() {
                return Ok(format!(
                    "pod {pod} is not evicted yet (its turn is in the next pass)"
                ));
            }
            match evict(kube, pod).await {
                Ok(()) => journal.record(Entry::of_pod(Outcome::PodEvicted, pod, EVICTION_REASON)),
                Err(failure) if failure.is_outdated() => {}
                // A disruption budget, a namespace that is being deleted, or a busy server.
                Err(why) if matches!(why.cause, Cause::Unavailable | Cause::Rejected) => {
                    return Ok(format!("pod {pod} is not evicted yet ({why})"));
                }
                Err(failure) => return Err(failure.prefixed(pod)),
            }
        }
        Ok(format!("pod {pod} is stopping"))
    });
    let states: Vec<_> = states.buffer_unordered(WIDTH).collect().await;
    states.into_iter().collect()
}

async fn evict(kube: &Kube, pod: &PodFacts) -> Result<()> {
    // No grace period is given, so the pod's own applies.
    let params = EvictParams {
        delete_options: Some(pods::only_uid(&pod.uid)),
        ..Default::default()
    };
    let api = Api::<Pod>::namespaced(kube.single_shot.clone(), &pod.namespace);
    let evicted = kube.call(EVICT_POD, api.evict(&pod.name, &params)).await;
    let is_leaving = async || {
        let fresh = pods::read_again(kube, pod).await?;
        Ok(fresh.is_none_or(|fresh| fresh.deletion != Deletion::NotAsked))
    };
    unless_it_took_effect(evicted.map(drop), is_leaving).await
}
