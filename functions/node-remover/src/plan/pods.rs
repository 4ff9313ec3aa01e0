//! A dead machine's pods, those that hold volumes first.

use jiff::Timestamp;
use steward_core::config::NodeSettings;
use steward_core::dry_run::Effect;
use steward_core::marks::OwnTaint;
use steward_core::{Cause, Outcome, Result};
use steward_nodes::journal::Entry;
use steward_nodes::pods::{Controller, PodFacts};

use super::injectors;
use super::local_volumes::{deletions, unread};
use super::orphans::{held_back, orphaned};
use super::pod_actions::{PodAction, is_lost_to_eviction, pod_action};
use super::removal::{FIRST_PAUSE, pause};
use super::step::{DeadMachine, Disposition, Fence, PodPlans, Step};
use super::stopped::{depends_on_prospects, reason_to_stay};
use crate::facts::Workloads;

pub fn pods(
    dead: &DeadMachine,
    workloads: &Workloads,
    settings: &NodeSettings,
    now: Timestamp,
) -> Result<PodPlans> {
    let mut plans = match dead {
        DeadMachine::Fenced(fence) => fenced(fence, workloads, settings, now),
        DeadMachine::Orphaned(orphans) => orphaned(orphans, workloads, settings),
    };
    let unread_injectors = workloads
        .injectors_failure
        .iter()
        .map(injectors::unread_injectors);
    plans.staying.steps.extend(unread(workloads, settings)?);
    plans.staying.steps.extend(unread_injectors);
    Ok(plans)
}

/// The pods that may be deleted, as far as can be told from `workloads` so far.
pub fn candidates<'a>(
    dead: &DeadMachine,
    workloads: &'a Workloads,
    now: Timestamp,
) -> Vec<&'a PodFacts> {
    let Some(fence) = dead.fence() else {
        return held_back(&workloads.pods);
    };
    let actions = pod_actions(fence, workloads, now).into_iter();
    let doomed = actions.filter(|(_, action)| *action == PodAction::Delete);
    doomed.map(|(pod, _)| pod).collect()
}

/// Each pod, and what becomes of it.
fn pod_actions<'a>(
    fence: &Fence,
    workloads: &'a Workloads,
    now: Timestamp,
) -> Vec<(&'a PodFacts, PodAction)> {
    let with_action = |pod: &'a PodFacts| match pod_action(pod, Some(fence)) {
        settled @ (PodAction::Leave(_) | PodAction::AlreadyDeleted) => (pod, settled),
        pod_action => {
            let why = reason_to_stay(pod, fence, workloads.prospects.get(&pod.uid), now);
            (pod, why.map_or(pod_action, PodAction::Leave))
        }
    };
    workloads.pods.iter().map(with_action).collect()
}

/// The pods whose [prospects](Workloads::prospects) must be read.
pub fn needs_prospects<'a>(
    fence: &Fence,
    pods: &'a [PodFacts],
    now: Timestamp,
) -> Vec<&'a PodFacts> {
    let is_open = |pod: &&PodFacts| {
        let is_settled = matches!(
            pod_action(pod, Some(fence)),
            PodAction::Leave(_) | PodAction::AlreadyDeleted
        );
        !is_settled && depends_on_prospects(pod, fence, now)
    };
    pods.iter().filter(is_open).collect()
}

fn fenced(
    fence: &Fence,
    workloads: &Workloads,
    settings: &NodeSettings,
    now: Timestamp,
) -> PodPlans {
    let actions = pod_actions(fence, workloads, now);
    let doomed = actions
        .iter()
        .filter(|(_, action)| *action == PodAction::Delete);
    let doomed: Vec<_> = doomed.map(|(pod, _)| *pod).collect();
    let awaited = injectors::awaited(fence, &workloads.injectors, now);
    let (waiting, due): (Vec<_>, Vec<_>) = doomed
        .iter()
        .partition(|pod| injectors::must_wait(pod, &awaited));
    let (others, with_volumes): (Vec<_>, Vec<_>) = due
        .into_iter()
        .partition(|pod: &&PodFacts| pod.claims.is_empty());

    let may_start = !fence.is_terminated();
    let delete = |pods| deletions(pods, workloads, &fence.reason, may_start, settings);
    let mut with_volumes = delete(&with_volumes);
    // A stopped machine may have started while its taint was being written.
    if fence.is_new && may_start && with_volumes.is_empty() {
        with_volumes.push(Step::RECHECK);
    }

    let reports = actions
        .iter()
        .filter_map(|(pod, action)| report(pod, *action, fence));
    let mut staying: Vec<_> = reports.collect();
    staying.extend(unread_prospects(workloads, fence, now));
    if let Some(service) = awaited.first().filter(|_| !waiting.is_empty()) {
        let reason = format!(
            "waiting for a new backend of the webhook {}, so that pods get their sidecars",
            service.name
        );
        let wait = Step::Await {
            entry: Some(Entry::new(Outcome::Waiting, reason)),
            after: injectors::ASK_EVERY,
        };
        staying.extend([postpone(&waiting, fence), wait]);
    }
    let tolerant = Tolerant {
        fence,
        pod_actions: &actions,
        has_time: now < fence.since + settings.volume_wait,
        now,
    };
    staying.extend(tolerant.steps(!doomed.is_empty()));
    PodPlans {
        with_volumes: with_volumes.into(),
        others: delete(&others).into(),
        staying: staying.into(),
    }
}

/// Says why some pods' prospects could not be read, and tries again unless a right is missing.
fn unread_prospects(workloads: &Workloads, fence: &Fence, now: Timestamp) -> Vec<Step> {
    let of_pods = workloads.pods.iter();
    let failures = of_pods.filter_map(|pod| workloads.prospects.get(&pod.uid)?.as_ref().err());
    let mut steps = Vec::new();
    for failure in failures {
        let reason = format!("pods with volumes stay on the stopped machine: {failure}");
        if failure.cause == Cause::MissingRbac {
            steps.push(Step::report(Outcome::RightMissing, reason));
        } else {
            steps.push(Step::Await {
                entry: Some(Entry::new(Outcome::Waiting, reason)),
                after: pause(fence.since, now),
            });
        }
    }
    steps.dedup();
    steps
}

/// Names a pod that is not going to be deleted.
fn report(pod: &PodFacts, pod_action: PodAction, fence: &Fence) -> Option<Step> {
    match pod_action {
        PodAction::Leave(why) if fence.disposition == Disposition::KeepStopped => {
            Some(left(pod, why, fence))
        }
        PodAction::Stuck(why) => Some(kept(pod, why)),
        PodAction::AlreadyDeleted if matches!(pod.controller, Controller::StatefulSet(_)) => {
            let why = "a finalizer keeps it, and its StatefulSet waits for that";
            Some(left(pod, why, fence))
        }
        _ => None,
    }
}

fn left(pod: &PodFacts, why: &str, fence: &Fence) -> Step {
    let outcome = if fence.is_new {
        Outcome::PodLeft
    } else {
        Outcome::PodStillLeft
    };
    Step::Report(Entry::of_pod(outcome, pod, why))
}

fn kept(pod: &PodFacts, why: &str) -> Step {
    let fix = "Start or terminate the instance, or narrow the pod's tolerations";
    let reason = format!(
        "{pod} is not deleted, since its replacement would land on this Node: {why}. {fix}"
    );
    Step::Report(Entry::of_pod(Outcome::PodKept, pod, reason))
}

fn postpone(pods: &[&PodFacts], fence: &Fence) -> Step {
    let pods = pods.iter().copied().cloned().collect();
    Step::Postpone {
        pods,
        reason: fence.reason.clone(),
    }
}

/// The pods whose replacements tolerate the out-of-service taint.
struct Tolerant<'a> {
    fence: &'a Fence,
    pod_actions: &'a [(&'a PodFacts, PodAction)],
    /// They are still worth waiting for. After that they are named, and left to the sweep.
    has_time: bool,
    now: Timestamp,
}

impl Tolerant<'_> {
    fn steps(&self, others_are_going: bool) -> Vec<Step> {
        let needs_taint = self.having(PodAction::AfterTaint(OwnTaint::Unavailable));
        let needs_eviction = self.having(PodAction::AfterTaint(OwnTaint::Evicting));
        let is_lost = |(pod, pod_action): &&(&PodFacts, PodAction)| {
            self.fence.disposition == Disposition::KeepStopped
                && is_lost_to_eviction(pod, *pod_action)
        };
        let mut steps = Vec::new();
        if !needs_taint.is_empty() {
            steps.extend(self.taint(OwnTaint::Unavailable, &needs_taint));
        }
        // `NoExecute` evicts every pod that doesn't tolerate it, and does so by name. So it waits
        // until those that we delete have gone, and is not used at all if one is to stay.
        let lost = || self.pod_actions.iter().filter(is_lost).map(|(pod, _)| *pod);
        let stays_for_good =
            |pod: &&PodFacts| is_lost_to_eviction(pod, pod_action(pod, Some(self.fence)));
        let why = |staying| {
            format!("only a NoExecute taint would keep it off, and that would also evict {staying}")
        };
        match (lost().find(stays_for_good), lost().next()) {
            _ if needs_eviction.is_empty() => {}
            (Some(staying), _) => {
                steps.extend(needs_eviction.iter().map(|pod| kept(pod, &why(staying))))
            }
            // Kubernetes evicts them all in five minutes, unless the machine is back by then.
            (None, Some(staying)) => {
                let why = format!("its replacement would land here: {}", why(staying));
                steps.extend(needs_eviction.iter().map(|pod| left(pod, &why, self.fence)));
            }
            _ if others_are_going || !needs_taint.is_empty() => {
                steps.extend(self.wait(
                    &needs_eviction,
                    "the NoExecute taint that would keep it off waits for other pods to go",
                ));
            }
            _ => steps.extend(self.taint(OwnTaint::Evicting, &needs_eviction)),
        }
        steps.extend(self.wait(
            &self.having(PodAction::AfterEviction),
            "Kubernetes has yet to evict it",
        ));

        let after_node = self.having(PodAction::AfterNode);
        if self.fence.disposition == Disposition::Finalizing {
            steps.extend(self.wait(
                &after_node,
                "it tolerates every taint, and a finalizer keeps the Node",
            ));
        } else if !after_node.is_empty() {
            steps.push(postpone(&after_node, self.fence));
        }
        steps
    }

    fn having(&self, wanted: PodAction) -> Vec<&PodFacts> {
        let matching = self
            .pod_actions
            .iter()
            .filter(|(_, pod_action)| *pod_action == wanted);
        matching.map(|(pod, _)| *pod).collect()
    }

    fn taint(&self, own: OwnTaint, pods: &[&PodFacts]) -> Vec<Step> {
        let mut steps = vec![postpone(pods, self.fence)];
        // The write is conditional on the Node as it was read, which a new fence has just changed.
        if !self.fence.is_new {
            let node = self.fence.node.clone();
            let mut marks = node.marks.clone();
            marks.taints.insert(own);
            let reason = format!(
                "added {}:{}, since {} tolerates the fence",
                own.key(),
                own.effect(),
                pods[0]
            );
            steps.extend([
                Step::RECHECK_NOW,
                Step::Mark {
                    node: node.into(),
                    marks: marks.into(),
                    entry: Entry::new(Outcome::Tainted, reason),
                    effect: Effect::Acts,
                    in_dry_run: Outcome::WouldTaint,
                },
            ]);
        }
        steps.push(Step::Await {
            entry: None,
            after: FIRST_PAUSE,
        });
        steps
    }

    fn wait(&self, pods: &[&PodFacts], why: &str) -> Vec<Step> {
        if pods.is_empty() || !self.has_time {
            return pods.iter().map(|pod| kept(pod, why)).collect();
        }
        let after = pause(self.fence.since, self.now);
        vec![
            postpone(pods, self.fence),
            Step::Await { entry: None, after },
        ]
    }
}
