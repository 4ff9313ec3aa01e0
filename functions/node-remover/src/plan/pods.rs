//! The second stage for a fenced Node: its pods, those that hold volumes first.

use jiff::Timestamp;
use steward_core::config::NodeSettings;
use steward_core::dry_run::Effect;
use steward_core::marks::OwnTaint;
use steward_core::{Cause, Outcome};
use steward_nodes::journal::Entry;
use steward_nodes::pods::{Controller, PodFacts};

use super::fates::{Fate, fate, is_lost_to_eviction};
use super::injectors;
use super::local_volumes::deletions;
use super::removal::{FIRST_PAUSE, pause};
use super::step::{Fence, Outlook, Step, Waves};
use super::stopped::{depends_on_prospects, reason_to_stay};
use crate::facts::Workloads;

/// While other Nodes may be waiting in the queue for their taints, a Node loses its pods in the
/// round that fences it only if they are this few.
const FEW: usize = 2;
/// And it loses no more than this many in a later round.
const SHARE: usize = 40;

/// Each pod, and what becomes of it.
fn fates<'a>(fence: &Fence, workloads: &'a Workloads, now: Timestamp) -> Vec<(&'a PodFacts, Fate)> {
    let fate_of = |pod: &'a PodFacts| match fate(pod, Some(fence)) {
        settled @ (Fate::Leave(_) | Fate::AlreadyDeleted) => (pod, settled),
        fate => {
            let why = reason_to_stay(pod, fence, workloads.prospects.get(&pod.uid), now);
            (pod, why.map_or(fate, Fate::Leave))
        }
    };
    workloads.pods.iter().map(fate_of).collect()
}

/// The pods whose [prospects](Workloads::prospects) must be read.
pub fn needs_prospects<'a>(
    fence: &Fence,
    pods: &'a [PodFacts],
    now: Timestamp,
) -> Vec<&'a PodFacts> {
    let is_open = |pod: &&PodFacts| {
        let is_settled = matches!(
            fate(pod, Some(fence)),
            Fate::Leave(_) | Fate::AlreadyDeleted
        );
        !is_settled && depends_on_prospects(pod, fence, now)
    };
    pods.iter().filter(is_open).collect()
}

/// The pods that may be deleted as things stand: those that go in this round, and the others.
pub fn due<'a>(
    fence: &Fence,
    workloads: &'a Workloads,
    is_busy: bool,
    settings: &NodeSettings,
    now: Timestamp,
) -> (Vec<&'a PodFacts>, Vec<&'a PodFacts>) {
    let fates = fates(fence, workloads, now).into_iter();
    let doomed = fates.filter(|(_, fate)| *fate == Fate::Delete);
    let awaited = injectors::awaited(fence, &workloads.injectors, now);
    let (waiting, mut due): (Vec<_>, Vec<_>) = doomed
        .map(|(pod, _)| pod)
        .partition(|pod| injectors::must_wait(pod, &awaited));
    due.sort_by_key(|pod| pod.claims.is_empty());
    let has_time = now < fence.since + settings.volume_wait;
    let this_round = match due.partition_point(|pod| !pod.claims.is_empty()) {
        _ if !is_busy || !has_time || due.len() <= FEW => due.len(),
        _ if fence.is_new => 0,
        0 => due.len().min(SHARE),
        with_volumes => with_volumes.min(SHARE),
    };
    let later = due.split_off(this_round);
    (due, [later, waiting].concat())
}

/// `is_busy` says that the queue has a backlog.
pub fn fenced(
    fence: &Fence,
    workloads: &Workloads,
    is_busy: bool,
    settings: &NodeSettings,
    now: Timestamp,
) -> Waves {
    let fates = fates(fence, workloads, now);
    let has_time = now < fence.since + settings.volume_wait;
    let (doomed, next_round) = due(fence, workloads, is_busy, settings, now);
    let (with_volumes, without) =
        doomed.split_at(doomed.partition_point(|pod| !pod.claims.is_empty()));

    let mut waves = Waves::default();
    // Pods are found by the Node's name, which a new machine can take, so only a look after the
    // list proves them ours. A new taint gets one too: the machine may have started meanwhile.
    if fence.is_new || !doomed.is_empty() {
        waves.first.push(Step::LookAgain);
    }
    waves
        .first
        .extend(deletions(with_volumes, workloads, &fence.reason, settings));
    waves
        .second
        .extend(deletions(without, workloads, &fence.reason, settings));
    waves.second.extend(
        fates
            .iter()
            .filter_map(|(pod, fate)| report(pod, *fate, fence)),
    );
    waves.second.extend(unread_prospects(workloads, fence, now));
    if !next_round.is_empty() {
        let wait = match injectors::awaited(fence, &workloads.injectors, now).first() {
            Some(service) => Step::Await {
                entry: Some(Entry::new(
                    Outcome::Waiting,
                    format!(
                        "waiting for a new backend of the webhook {}, so that pods get their sidecars",
                        service.name
                    ),
                )),
                after: injectors::ASK_EVERY,
            },
            None => Step::Await {
                entry: None,
                after: FIRST_PAUSE,
            },
        };
        waves.second.extend([postpone(&next_round, fence), wait]);
    }

    let tolerant = Tolerant {
        fence,
        fates: &fates,
        has_time,
        now,
    };
    let steps = tolerant.steps(!doomed.is_empty() || !next_round.is_empty());
    let awaits = |step: &Step| matches!(step, Step::Await { .. });
    waves.leaves_pods_to_delete = !next_round.is_empty() || steps.iter().any(awaits);
    waves.second.extend(steps);
    waves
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
fn report(pod: &PodFacts, fate: Fate, fence: &Fence) -> Option<Step> {
    match fate {
        Fate::Leave(why) if fence.outlook == Outlook::Stays => Some(left(pod, why, fence)),
        Fate::Stuck(why) => Some(kept(pod, why)),
        Fate::AlreadyDeleted if matches!(pod.controller, Controller::StatefulSet(_)) => {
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
    fates: &'a [(&'a PodFacts, Fate)],
    /// They are still worth waiting for. After that they are named, and left to the sweep.
    has_time: bool,
    now: Timestamp,
}

impl Tolerant<'_> {
    fn steps(&self, others_are_going: bool) -> Vec<Step> {
        let needs_taint = self.having(Fate::AfterTaint(OwnTaint::Unavailable));
        let needs_eviction = self.having(Fate::AfterTaint(OwnTaint::Evicting));
        let is_lost = |(pod, fate): &&(&PodFacts, Fate)| {
            self.fence.outlook == Outlook::Stays && is_lost_to_eviction(pod, *fate)
        };
        let mut steps = Vec::new();
        if !needs_taint.is_empty() {
            steps.extend(self.taint(OwnTaint::Unavailable, &needs_taint));
        }
        // `NoExecute` evicts every pod that doesn't tolerate it, and does so by name. So it waits
        // until those that we delete have gone, and is not used at all if one is to stay.
        let lost = || self.fates.iter().filter(is_lost).map(|(pod, _)| *pod);
        let stays_for_good =
            |pod: &&PodFacts| is_lost_to_eviction(pod, fate(pod, Some(self.fence)));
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
            &self.having(Fate::AfterEviction),
            "Kubernetes has yet to evict it",
        ));

        let after_node = self.having(Fate::AfterNode);
        if self.fence.outlook == Outlook::Finalizing {
            steps.extend(self.wait(
                &after_node,
                "it tolerates every taint, and a finalizer keeps the Node",
            ));
        } else if !after_node.is_empty() {
            steps.push(postpone(&after_node, self.fence));
        }
        steps
    }

    fn having(&self, wanted: Fate) -> Vec<&PodFacts> {
        let matching = self.fates.iter().filter(|(_, fate)| *fate == wanted);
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
                Step::LookAgain,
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
