//! How pods are deleted, once it has been decided which.

use steward_core::config::NodeSettings;
use steward_nodes::pods::PodFacts;

use super::local_volumes::reports_and_releases;
use super::pod_actions::disruption;
use super::step::{PodDeletion, Step};
use crate::facts::Workloads;

/// What the force-deletes of one machine's pods have in common.
pub struct ForceDeletes<'a> {
    pub workloads: &'a Workloads,
    pub settings: &'a NodeSettings,
    pub reason: &'a str,
    /// The machine is only stopped.
    pub may_start: bool,
    pub awaits_webhooks: bool,
}

impl ForceDeletes<'_> {
    /// The steps that delete these pods, and release or report their local volumes.
    pub fn of(&self, pods: &[&PodFacts]) -> Vec<Step> {
        let (mut all_reports, mut deletions) = (Vec::new(), Vec::new());
        for &pod in pods {
            let (reports, releases) = reports_and_releases(pod, self.workloads, self.settings);
            all_reports.extend(reports);
            deletions.push(PodDeletion {
                pod: pod.clone(),
                disruption: disruption(pod, !releases.is_empty(), self.may_start),
                releases,
                grace_seconds: 0,
                awaits_webhooks: self.awaits_webhooks,
            });
        }
        after_a_recheck(all_reports, deletions, self.reason)
    }
}

/// Pods are found by the Node's name, which a new machine can take. So only a check after the list
/// shows that they are this machine's.
pub fn after_a_recheck(reports: Vec<Step>, pods: Vec<PodDeletion>, reason: &str) -> Vec<Step> {
    if pods.is_empty() {
        return Vec::new();
    }
    let reason = reason.into();
    let delete = Step::DeletePods { pods, reason };
    [Step::RECHECK]
        .into_iter()
        .chain(reports)
        .chain([delete])
        .collect()
}

/// Whether the pod belongs in [the first wave](super::step::PodPlans::urgent).
pub fn is_urgent(pod: &PodFacts) -> bool {
    !pod.claims.is_empty() || pod.critical
}
