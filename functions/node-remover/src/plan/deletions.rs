//! How pods are deleted, once it has been decided which.

use steward_core::config::NodeSettings;
use steward_nodes::pods::PodFacts;

use super::local_volumes::reports_and_releases;
use super::pod_actions::disruption;
use super::step::{PodDeletion, Step};
use crate::facts::Workloads;

/// The steps that delete these pods, and release or report their local volumes. `may_start` says
/// that their machine is only stopped.
pub fn deletions(
    pods: &[&PodFacts],
    workloads: &Workloads,
    reason: &str,
    may_start: bool,
    settings: &NodeSettings,
) -> Vec<Step> {
    if pods.is_empty() {
        return Vec::new();
    }
    // Pods are found by the Node's name, which a new machine can take. So only a check after the
    // list shows that they are this machine's.
    let (mut steps, mut deletions) = (vec![Step::RECHECK], Vec::new());
    for &pod in pods {
        let (reports, releases) = reports_and_releases(pod, workloads, settings);
        steps.extend(reports);
        deletions.push(PodDeletion {
            pod: pod.clone(),
            disruption: disruption(pod, !releases.is_empty(), may_start),
            releases,
        });
    }
    steps.push(Step::DeletePods {
        pods: deletions,
        reason: reason.into(),
    });
    steps
}
