//! Plans the deletion of a dead machine's pods, the urgent ones first.

use jiff::Timestamp;
use steward_core::config::NodeSettings;
use steward_core::marks::OwnTaint;
use steward_core::plan::Effect;
use steward_core::{Cause, Outcome, Result};
use steward_nodes::journal::Entry;
use steward_nodes::pods::{Controller, PodFacts};

use super::deletions::{ForceDeletes, is_urgent};
use super::injectors::{self, Departure};
use super::local_volumes::read_failures;
use super::orphans::{deletable_orphans, orphaned};
use super::pod_actions::{PodAction, is_lost_to_eviction, pod_action};
use super::removal::{MIN_DELAY, poll_delay};
use super::shutdown::shutting_down;
use super::step::{DeadMachine, Disposition, Fence, PodPlans, Step};
use super::stopped::{depends_on_replacement, reason_to_stay};
use crate::facts::Workloads;

pub fn pods(
    dead: &DeadMachine,
    workloads: &Workloads,
    settings: &NodeSettings,
    now: Timestamp,
) -> Result<PodPlans> {
    let mut plans = match dead {
        DeadMachine::ShuttingDown(shutdown) => shutting_down(shutdown, workloads, settings, now),
        DeadMachine::Fenced(fence) => fenced(fence, workloads, settings, now),
        DeadMachine::Orphaned(orphans) => orphaned(orphans, workloads, settings, now),
    };
    let steps = &mut plans.staying.steps;
    steps.extend(read_failures(workloads, settings)?);
    if let Some(failure) = &workloads.injectors_failure {
        steps.push(Step::failed_read(
            "sidecar injectors could not be read",
            failure,
        ));
    }
    Ok(plans)
}

/// The pods that may be deleted from a terminated machine, judging by what `workloads` has so far.
pub fn candidates<'a>(
    dead: &DeadMachine,
    workloads: &'a Workloads,
    now: Timestamp,
) -> Vec<&'a PodFacts> {
    let Some(fence) = dead.fence() else {
        return deletable_orphans(&workloads.pods);
    };
    with_action(&pod_actions(fence, workloads, now), PodAction::Delete)
}

fn with_action<'a>(actions: &[(&'a PodFacts, PodAction)], wanted: PodAction) -> Vec<&'a PodFacts> {
    let matching = actions.iter().filter(|(_, action)| *action == wanted);
    matching.map(|(pod, _)| *pod).collect()
}

/// Each pod, and what becomes of it.
fn pod_actions<'a>(
    fence: &Fence,
    workloads: &'a Workloads,
    now: Timestamp,
) -> Vec<(&'a PodFacts, PodAction)> {
    let decide = |pod: &'a PodFacts| match pod_action(pod, Some(fence)) {
        decided @ (PodAction::Leave(_) | PodAction::AlreadyDeleted) => (pod, decided),
        pod_action => {
            let why = reason_to_stay(pod, fence, workloads.replacements.get(&pod.uid), now);
            (pod, why.map_or(pod_action, PodAction::Leave))
        }
    };
    workloads.pods.iter().map(decide).collect()
}

/// The pods whose [replacement facts](Workloads::replacements) must be read.
pub fn needs_replacement_facts<'a>(
    fence: &Fence,
    pods: &'a [PodFacts],
    now: Timestamp,
) -> Vec<&'a PodFacts> {
    let is_undecided = |pod: &&PodFacts| {
        let is_decided = matches!(
            pod_action(pod, Some(fence)),
            PodAction::Leave(_) | PodAction::AlreadyDeleted
        );
        !is_decided && depends_on_replacement(pod, fence, now)
    };
    pods.iter().filter(is_undecided).collect()
}

fn fenced(
    fence: &Fence,
    workloads: &Workloads,
    settings: &NodeSettings,
    now: Timestamp,
) -> PodPlans {
    let actions = pod_actions(fence, workloads, now);
    let to_delete = with_action(&actions, PodAction::Delete);
    let is_leaving = |pod: &PodFacts| pod_action(pod, Some(fence)) == PodAction::Delete;
    let departure = Departure::from_marked_node(&fence.node);
    let awaited = injectors::awaited(departure, is_leaving, &workloads.injectors, now);
    let (waiting, due): (Vec<_>, Vec<_>) = to_delete
        .iter()
        .partition(|pod| injectors::must_wait(pod, &awaited));
    let (urgent, others): (Vec<_>, Vec<_>) =
        due.into_iter().partition(|pod: &&PodFacts| is_urgent(pod));

    let has_time = now < fence.since + settings.volume_wait;
    let deletes = ForceDeletes {
        workloads,
        settings,
        reason: &fence.reason,
        may_start: !fence.is_terminated(),
        awaits_webhooks: has_time,
    };
    let mut urgent = deletes.of(&urgent);
    // A stopped machine may have started while its taint was being written.
    if fence.is_new && deletes.may_start && urgent.is_empty() {
        urgent.push(Step::RECHECK);
    }

    let reports = actions
        .iter()
        .filter_map(|(pod, action)| report(pod, *action, fence));
    let mut staying: Vec<_> = reports.collect();
    staying.extend(replacement_failures(workloads, fence, now));
    staying.extend(injectors::wait(&awaited, &waiting, &fence.reason));
    let tolerant_pods = TolerantPods {
        fence,
        pod_actions: &actions,
        has_time,
        now,
    };
    staying.extend(tolerant_pods.steps(!to_delete.is_empty()));
    PodPlans {
        urgent: urgent.into(),
        if_blocked: Vec::new().into(),
        others: deletes.of(&others).into(),
        staying: staying.into(),
    }
}

/// Reports why some pods' replacement facts could not be read, and retries unless a right is
/// missing.
fn replacement_failures(workloads: &Workloads, fence: &Fence, now: Timestamp) -> Vec<Step> {
    let of_pods = workloads.pods.iter();
    let failures = of_pods.filter_map(|pod| workloads.replacements.get(&pod.uid)?.as_ref().err());
    let mut steps = Vec::new();
    for failure in failures {
        let reason = format!("pods with volumes stay on the stopped machine: {failure}");
        if failure.cause == Cause::MissingRbac {
            steps.push(Step::report(Outcome::RightMissing, reason));
        } else {
            steps.push(Step::wait(poll_delay(fence.since, now), reason));
        }
    }
    steps.dedup();
    steps
}

/// Reports a pod that is not going to be deleted.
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
        Outcome::Already(&Outcome::PodLeft)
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

/// The pods whose replacements tolerate the out-of-service taint.
struct TolerantPods<'a> {
    fence: &'a Fence,
    pod_actions: &'a [(&'a PodFacts, PodAction)],
    /// These pods are still waited for. After that they are reported, and left to the sweep.
    has_time: bool,
    now: Timestamp,
}

impl TolerantPods<'_> {
    fn steps(&self, is_deleting_others: bool) -> Vec<Step> {
        let having = |action| with_action(self.pod_actions, action);
        let needs_taint = having(PodAction::AfterTaint(OwnTaint::Unavailable));
        let needs_eviction = having(PodAction::AfterTaint(OwnTaint::Evicting));
        let is_lost = |(pod, pod_action): &&(&PodFacts, PodAction)| {
            self.fence.disposition == Disposition::KeepStopped
                && is_lost_to_eviction(pod, *pod_action)
        };
        let mut steps = Vec::new();
        if !needs_taint.is_empty() {
            steps.extend(self.taint(OwnTaint::Unavailable, &needs_taint));
        }
        // `NoExecute` evicts every pod that doesn't tolerate it, and does so by name. So it is
        // added only after our own deletions, and not at all if some pod is to stay.
        let lost = || self.pod_actions.iter().filter(is_lost).map(|(pod, _)| *pod);
        let stays_permanently =
            |pod: &&PodFacts| is_lost_to_eviction(pod, pod_action(pod, Some(self.fence)));
        let why = |staying| {
            format!("only a NoExecute taint would keep it off, and that would also evict {staying}")
        };
        match (lost().find(stays_permanently), lost().next()) {
            _ if needs_eviction.is_empty() => {}
            (Some(staying), _) => {
                steps.extend(needs_eviction.iter().map(|pod| kept(pod, &why(staying))))
            }
            // Kubernetes evicts them all in five minutes, unless the machine is back by then.
            (None, Some(staying)) => {
                let why = format!("its replacement would land here: {}", why(staying));
                steps.extend(needs_eviction.iter().map(|pod| left(pod, &why, self.fence)));
            }
            _ if is_deleting_others || !needs_taint.is_empty() => {
                let why = "the NoExecute taint that would keep it off waits for other pods to go";
                steps.extend(self.wait(&needs_eviction, why));
            }
            _ => steps.extend(self.taint(OwnTaint::Evicting, &needs_eviction)),
        }
        let awaits_eviction = having(PodAction::AfterEviction);
        steps.extend(self.wait(&awaits_eviction, "Kubernetes has yet to evict it"));

        let after_node = having(PodAction::AfterNode);
        if self.fence.disposition == Disposition::Finalizing {
            let why = "it tolerates every taint, and a finalizer keeps the Node";
            steps.extend(self.wait(&after_node, why));
        } else if !after_node.is_empty() {
            steps.push(Step::postpone(&after_node, &self.fence.reason));
        }
        steps
    }

    fn taint(&self, own: OwnTaint, pods: &[&PodFacts]) -> Vec<Step> {
        let mut steps = vec![Step::postpone(pods, &self.fence.reason)];
        // The write is conditional on the Node as it was read, which a new fence has just changed.
        if !self.fence.is_new {
            let node = self.fence.node.clone();
            let mut marks = node.marks.clone();
            marks.taints.insert(own);
            let (key, effect, pod) = (own.key(), own.effect(), pods[0]);
            let reason = format!("added {key}:{effect}, since {pod} tolerates the fence");
            steps.extend([
                Step::RECHECK_NOW,
                Step::Mark {
                    node: node.into(),
                    marks: marks.into(),
                    entry: Entry::new(Outcome::Tainted, reason),
                    effect: Effect::Acts,
                },
            ]);
        }
        steps.push(Step::requeue(MIN_DELAY));
        steps
    }

    fn wait(&self, pods: &[&PodFacts], why: &str) -> Vec<Step> {
        if pods.is_empty() || !self.has_time {
            return pods.iter().map(|pod| kept(pod, why)).collect();
        }
        let after = poll_delay(self.fence.since, self.now);
        vec![
            Step::postpone(pods, &self.fence.reason),
            Step::requeue(after),
        ]
    }
}
