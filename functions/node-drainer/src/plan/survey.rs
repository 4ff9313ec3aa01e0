//! A Node's pods, sorted for a drain, and what they need of the Node.

use jiff::{SignedDuration, Timestamp};
use steward_nodes::node::NodeFacts;
use steward_nodes::placement;
use steward_nodes::pods::{Controller, Deletion, PodFacts};

use super::decide::is_begun;
use super::fit::{Fits, may_be_replaced};
use super::pods::{Fit, StayReason, must_go, why_it_stays};
use super::signal::Notice;

/// A pod that fits somewhere is scheduled within this time.
const SCHEDULED_WITHIN: SignedDuration = SignedDuration::from_secs(10);

/// Longer than most grace periods.
const STOPS_WITHIN: SignedDuration = SignedDuration::from_mins(4);

#[derive(Debug, Default)]
pub struct Survey {
    /// The pods to evict, and those that are terminating.
    pub leaving: Vec<PodFacts>,
    pub staying: Vec<(PodFacts, StayReason)>,
    /// Those that stay without being reported, such as DaemonSet, mirror and finished pods.
    pub skipped: Vec<PodFacts>,
    /// Why the Node must be schedulable again once its evictions are over.
    pub needed_for: Option<String>,
    /// A pod has been Pending for so long that the Node can't wait for its evictions.
    pub is_needed_now: bool,
    /// A pod that is to be evicted fits on a Node that is not due for a drain.
    pub has_moves: bool,
    /// A terminating pod's replacement has yet to be created, and should not land here.
    pub awaits_replacement: bool,
}

impl Survey {
    /// For a machine that is certain to go. `naming_node` has the UIDs of those of its
    /// [`newcomers`] that were created with a `nodeName`.
    pub fn of_full_drain(pods: Vec<PodFacts>, naming_node: &[String], notice: &Notice) -> Self {
        let goes = |pod: &PodFacts| must_go(pod, naming_node.contains(&pod.uid), notice.at);
        let (leaving, skipped) = pods.into_iter().partition(goes);
        Self {
            leaving,
            skipped,
            ..Self::default()
        }
    }

    /// For an advisory drain. `pending` is a pod that the Node's cordon may be keeping from it.
    pub fn new(
        pods: Vec<PodFacts>,
        fits: &Fits,
        pending: Option<&PodFacts>,
        notice: &Notice,
        now: Timestamp,
    ) -> Self {
        let in_final_minutes = notice.final_minutes_since(now).is_some();
        let mut survey = Self::default();
        let mut tied = None;
        for mut pod in pods {
            if pod.controller == Controller::Node || pod.finished {
                survey.skipped.push(pod);
                continue;
            }
            // A pod has no entry only if no decision depends on one.
            let fit = fits.get(&pod.uid);
            let fit = fit.unwrap_or(&Fit::OtherNode);
            // Like a critical pod it goes last, so that the others' replacements can pass its webhook.
            pod.critical |= matches!(fit, Fit::LastBackend(_));
            let is_terminating = pod.deletion != Deletion::NotAsked;
            let stay = why_it_stays(&pod, fit, notice, now);
            let is_tied = match stay {
                Some(StayReason::Fit(Fit::LocalVolume(_)) | StayReason::MaybeLocalVolume) => true,
                _ => !in_final_minutes && *fit != Fit::OtherNode,
            };
            if may_be_replaced(&pod) {
                survey.awaits_replacement |= is_terminating && !is_tied;
                tied = tied.or(is_tied.then(|| pod.to_string()));
            }
            match stay {
                Some(stay) if !is_terminating => survey.staying.push((pod, stay)),
                _ => {
                    survey.has_moves |= !is_terminating && *fit == Fit::OtherNode;
                    survey.leaving.push(pod);
                }
            }
        }
        let tied = tied.map(|pod| format!("a replacement of pod {pod} may fit nowhere else"));
        // A replacement may only be waiting for its predecessor to stop, as with anti-affinity.
        let is_stopping = survey
            .leaving
            .iter()
            .any(|pod| pod.deletion != Deletion::NotAsked);
        let pending =
            pending.filter(|pod| !is_stopping || now.duration_since(pod.created) > STOPS_WITHIN);
        survey.needed_for = match pending {
            // Pods that have nowhere to go are evicted then, and must not come back.
            Some(_) if in_final_minutes => None,
            Some(pod) => {
                survey.is_needed_now = now.duration_since(pod.created) > SCHEDULED_WITHIN;
                Some(format!("pod {pod} is waiting for a Node"))
            }
            None => tied,
        };
        survey
    }

    /// The pods of `leaving` that are not terminating yet.
    fn to_evict(&self) -> impl Iterator<Item = &PodFacts> {
        let pods = self.leaving.iter();
        pods.filter(|pod| pod.deletion == Deletion::NotAsked)
    }

    pub fn critical_pods_wait(&self, notice: &Notice, now: Timestamp) -> bool {
        now < notice.critical_pods_wait_until(now) && self.leaving.iter().any(|pod| !pod.critical)
    }

    /// Whether an eviction has been due, and has not happened.
    pub fn has_blocked_eviction(&self, notice: &Notice, now: Timestamp) -> bool {
        let critical_pods_wait = self.critical_pods_wait(notice, now);
        self.to_evict()
            .any(|pod| !(pod.critical && critical_pods_wait))
    }

    pub fn has_pods_to_evict(&self) -> bool {
        self.to_evict().next().is_some()
    }

    pub fn to_evict_before_stop(&self) -> impl Iterator<Item = &PodFacts> {
        let later = self
            .staying
            .iter()
            .filter(|(_, it)| it.ends_in_final_minutes());
        self.to_evict().chain(later.map(|(pod, _)| pod))
    }

    /// The pods whose volumes stay attached.
    pub fn remaining(&self) -> Vec<PodFacts> {
        let staying = self.staying.iter().map(|(pod, _)| pod);
        staying.chain(&self.skipped).cloned().collect()
    }
}

/// The pods of a full drain that may replace those that an earlier pass evicted. `node` is as this
/// pass found it.
pub fn newcomers<'a>(
    pods: &'a [PodFacts],
    node: &NodeFacts,
    notice: &Notice,
    now: Timestamp,
) -> Vec<&'a PodFacts> {
    let is_new = |pod: &&PodFacts| {
        pod.created > notice.at
            && pod.deletion == Deletion::NotAsked
            && must_go(pod, false, notice.at)
    };
    match is_begun(notice, node, now) {
        true => pods.iter().filter(is_new).collect(),
        false => Vec::new(),
    }
}

/// The oldest unschedulable pod that a cordon made at this time may be keeping from the Node. An older
/// pod did not fit there anyway.
pub fn waiting_for<'a>(
    node: &NodeFacts,
    unscheduled: &'a [PodFacts],
    cordoned: Timestamp,
) -> Option<&'a PodFacts> {
    let mut taints = node.barriers();
    taints.retain(|taint| taint.key != placement::cordon().key);
    let is_waiting = |pod: &&PodFacts| {
        pod.unschedulable
            && pod.deletion == Deletion::NotAsked
            && pod.accepts(&taints, &node.labels)
    };
    let waiting = unscheduled.iter().filter(is_waiting);
    let since = waiting.filter(|pod| cordoned.duration_since(pod.created) < SCHEDULED_WITHIN);
    since.min_by_key(|pod| pod.created)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{minute, pod, reboot, stop};

    /// Whether a Node with only this pod is needed, and whether at once.
    fn need(
        (pod, fit): (PodFacts, Fit),
        pending_from: Option<i64>,
        notice: Notice,
    ) -> (bool, bool) {
        let pending = pending_from.map(|created| PodFacts {
            created: minute(created),
            unschedulable: true,
            ..Default::default()
        });
        let fits = [(pod.uid.clone(), fit)].into();
        let (pending, now) = (
            waiting_for(&NodeFacts::default(), pending.as_slice(), notice.at),
            notice.first_seen,
        );
        let survey = Survey::new(vec![pod], &fits, pending, &notice, now);
        (survey.needed_for.is_some(), survey.is_needed_now)
    }

    fn database(fit: Fit) -> (PodFacts, Fit) {
        (pod("db", Controller::StatefulSet("db".into())), fit)
    }

    #[test]
    fn a_node_is_needed_by_a_pod_whose_replacement_may_fit_nowhere_else() {
        let nowhere = || Fit::Nowhere("zone".into());
        let needs = |pod| need(pod, None, reboot(20)).0;
        assert!(needs(database(nowhere())) && needs(database(Fit::Unread)));
        assert!(needs((pod("job", Controller::Job), nowhere())));
        assert!(!needs((pod("job", Controller::Job), Fit::OtherNode)));
        assert!(!needs((pod("bare", Controller::None), Fit::Unread)));
    }

    #[test]
    fn a_node_is_needed_by_a_pod_that_has_been_pending_only_since_its_cordon() {
        let need = |since| need(database(Fit::OtherNode), Some(since), reboot(20));
        assert_eq!(
            [9, 10, 20].map(need),
            [(false, false), (true, true), (true, false)]
        );
    }

    #[test]
    fn a_pending_pod_first_waits_for_the_pods_that_are_stopping() {
        let (mut stopping, fit) = database(Fit::OtherNode);
        stopping.deletion = Deletion::Begun;
        let needs = |since| need((stopping.clone(), fit.clone()), Some(since), reboot(20)).0;
        assert!(!needs(16) && needs(15));
    }

    #[test]
    fn in_the_final_minutes_only_a_local_volume_needs_it_and_no_evicted_pod_may_come_back() {
        let local = || database(Fit::LocalVolume("data".into()));
        let zonal = database(Fit::Nowhere("zone".into()));
        assert!(need(local(), None, stop(115)).0);
        assert!(!need(local(), Some(112), stop(115)).0 && !need(zonal, None, stop(115)).0);
    }
}
