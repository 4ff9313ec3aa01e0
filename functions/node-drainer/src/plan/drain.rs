//! The second stage of a pass over one Node: its pods, and then their volumes.

use jiff::{SignedDuration, Timestamp};
use steward_core::Outcome;
use steward_nodes::journal::Entry;
use steward_nodes::pods::PodFacts;

use super::kinds::Notice;
use super::step::{EVICTION_REASON, NodeStep, Plan};

/// How long evictions wait for the rest of their batch to be cordoned, so that no pod is moved to a
/// Node that is about to go. It is bounded, since one broken Node must not stop the others.
const HOLD_BACK_FOR: SignedDuration = SignedDuration::from_secs(20);
/// How many blockers a report names.
const MAX_NAMED: usize = 10;

/// A drain that the first stage has found, or begun.
#[derive(Debug, PartialEq)]
pub enum Drain {
    /// The Node is cordoned, and its pods are to leave.
    Running,
    /// It is not to begin until a heartbeat shows that its hook is waiting.
    Unproven,
    /// It is not to begin until the cap allows, for this reason.
    NoRoom(String),
    /// The Node has no cordon of ours: it has no pod to move, or a pod needs it.
    Uncordoned,
    /// The machine has gone in the middle of it, for this reason.
    Overtaken(String),
}

/// A wait in place of the evictions, for the rest of the batch to be cordoned.
pub fn hold_back(
    notice: &Notice,
    drain: &Drain,
    all_cordoned: bool,
    now: Timestamp,
) -> Option<Plan<NodeStep>> {
    let is_new = now.duration_since(notice.first_seen) <= HOLD_BACK_FOR;
    let waits = *drain == Drain::Running && !all_cordoned && is_new;
    waits.then(|| vec![NodeStep::Await(notice.pause(now))].into())
}

/// For a Node with pods that have yet to leave.
pub fn evictions(
    notice: &Notice,
    mut pods: Vec<PodFacts>,
    is_overdue: bool,
    now: Timestamp,
) -> Plan<NodeStep> {
    let (mut summary, last) = unfinished(notice, is_overdue, now);
    let mut steps = Vec::new();
    if now < notice.critical_pods_wait_until(now) && pods.iter().any(|pod| !pod.critical) {
        let critical: Vec<_> = pods.extract_if(.., |pod| pod.critical).collect();
        if !critical.is_empty() {
            summary.reason += &format!("critical pods that go last: {}; ", critical.len());
        }
        steps.extend(previews(&critical));
    }
    // Each pass starts somewhere else, so that evictions that hang can't starve the pods behind
    // them.
    let start = now.subsec_microsecond().unsigned_abs() as usize % pods.len().max(1);
    pods.rotate_left(start);
    // Pods are found by the Node's name, which a new machine can take.
    steps.extend([NodeStep::LookAgain, NodeStep::Evict { pods, summary }]);
    steps.extend(last);
    steps.into()
}

fn previews(pods: &[PodFacts]) -> impl Iterator<Item = NodeStep> {
    let preview = |pod| Entry::of_pod(Outcome::WouldEvictPod, pod, EVICTION_REASON);
    pods.iter().map(preview).map(NodeStep::Preview)
}

/// For an old notice whose heartbeats are failing. A dry run sends none, so it comes here too.
pub fn unproven(notice: &Notice, pods: &[PodFacts], now: Timestamp) -> Plan<NodeStep> {
    let mut steps: Vec<_> = previews(pods).collect();
    let (mut summary, last) = unfinished(notice, notice.has_run_out(now), now);
    summary.reason += "no heartbeat has shown that its hook is still waiting";
    steps.push(NodeStep::Report(summary));
    steps.extend(last);
    steps.into()
}

/// For a Node whose pods have left. `attached` are the volumes that they used.
pub fn volumes(
    notice: &Notice,
    attached: &[String],
    is_overdue: bool,
    now: Timestamp,
) -> Plan<NodeStep> {
    if attached.is_empty() {
        let reason = "its pods are gone and their volumes detached";
        return report(Outcome::Drained, reason);
    }
    let blockers: Vec<_> = attached
        .iter()
        .map(|volume| format!("volume {volume} is still attached"))
        .collect();
    let (mut summary, last) = unfinished(notice, is_overdue, now);
    summary.reason += &in_brief(&blockers);
    Vec::from_iter([NodeStep::Report(summary)].into_iter().chain(last)).into()
}

/// For a machine that has gone with its drain under way.
pub fn overtaken(reason: &str, pods: &[PodFacts]) -> Plan<NodeStep> {
    if pods.is_empty() {
        return report(Outcome::Kept, reason);
    }
    let blockers: Vec<_> = pods
        .iter()
        .map(|pod| format!("pod {pod} had not left"))
        .collect();
    let timed_out = Entry::new(
        Outcome::DrainTimedOut,
        format!("{reason}: {}", in_brief(&blockers)),
    );
    vec![
        NodeStep::Report(timed_out),
        NodeStep::Preview(Entry::new(Outcome::Kept, reason)),
    ]
    .into()
}

/// How a drain that is still blocked is reported, less its blockers; and its last step, which is a
/// wait while it has time.
pub fn unfinished(notice: &Notice, is_overdue: bool, now: Timestamp) -> (Entry, Option<NodeStep>) {
    if !is_overdue {
        let wait = NodeStep::Await(notice.pause(now));
        return (Entry::new(Outcome::Waiting, ""), Some(wait));
    }
    let reason = match now < notice.deadline {
        true => format!("{} is near: ", notice.reason),
        false => "the deadline has passed: ".into(),
    };
    (Entry::new(Outcome::DrainTimedOut, reason), None)
}

pub fn report(outcome: Outcome, reason: &str) -> Plan<NodeStep> {
    vec![NodeStep::Report(Entry::new(outcome, reason))].into()
}

/// Names the first few, and counts the rest.
pub fn in_brief(blockers: &[String]) -> String {
    match blockers.split_at_checked(MAX_NAMED) {
        Some((named, more)) if !more.is_empty() => {
            format!("{}; and {} more", named.join("; "), more.len())
        }
        _ => blockers.join("; "),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use steward_nodes::event::Kind;

    use super::*;
    use crate::plan::testing;

    fn second(count: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(count)
    }

    fn spot_warning() -> Notice {
        testing::of_event(Kind::SpotWarning, second(0))
    }

    #[test]
    fn evictions_wait_twenty_seconds_for_the_rest_of_the_batch() {
        let waits = |all_cordoned, now| {
            hold_back(&spot_warning(), &Drain::Running, all_cordoned, second(now)).is_some()
        };
        assert!(waits(false, 20) && !waits(false, 21) && !waits(true, 0));
    }

    #[test]
    fn a_volume_is_waited_for_until_the_deadline_and_then_named() {
        let steps = |now| {
            let (notice, now) = (spot_warning(), second(now));
            volumes(&notice, &["data".into()], notice.has_run_out(now), now).steps
        };
        assert_eq!(
            steps(119).pop(),
            Some(NodeStep::Await(Duration::from_secs(5)))
        );
        let named = "the deadline has passed: volume data is still attached";
        assert_eq!(steps(120), report(Outcome::DrainTimedOut, named).steps);
    }

    #[test]
    fn critical_pods_wait_for_the_others_but_only_for_half_of_a_spot_warning() {
        let evicted = |critical: &[bool], now| {
            let pod = |&critical: &bool| PodFacts {
                critical,
                ..Default::default()
            };
            let plan = evictions(
                &spot_warning(),
                critical.iter().map(pod).collect(),
                false,
                second(now),
            );
            plan.steps.into_iter().find_map(|step| match step {
                NodeStep::Evict { pods, .. } => Some(pods.len()),
                _ => None,
            })
        };
        assert_eq!(evicted(&[true, true, false], 59), Some(1));
        assert_eq!(evicted(&[true, true, false], 60), Some(3));
        assert_eq!(evicted(&[true, true], 0), Some(2));
    }

    #[test]
    fn pods_are_evicted_only_after_a_second_look_and_one_last_time_at_the_deadline() {
        let pods = vec![PodFacts::default()];
        let steps = evictions(&spot_warning(), pods, true, second(120)).steps;
        let [NodeStep::LookAgain, NodeStep::Evict { summary, .. }] = &steps[..] else {
            panic!("{steps:?}")
        };
        assert_eq!(summary.outcome, Outcome::DrainTimedOut);
    }
}
