//! The steps of one pass over one Node: its cordon, then its pods, then their volumes.

use jiff::{SignedDuration, Timestamp};
use steward_core::config::DrainSettings;
use steward_core::instance::Instance;
use steward_core::marks::{Exclusion, Marks};
use steward_core::{Failure, Outcome};
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

use super::decide::{Action, decide, is_begun, needs_room};
use super::kinds::{Notice, Signal};
use super::step::{EVICTION_REASON, NodeStep, Plan};
use crate::facts::has_advisory_mark;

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
    /// The machine has gone in the middle of it, for this reason.
    Overtaken(String),
}

/// All that is known of a Node before its pods are listed.
pub struct Situation<'a> {
    pub signal: &'a Signal,
    pub node: &'a NodeFacts,
    /// `None` if EC2 doesn't know it yet.
    pub instance: Option<Instance>,
    /// Nothing recent shows that the notice's hook is waiting.
    pub is_unproven: bool,
    /// What the cap says, if it has been asked.
    pub room: Option<Result<(), String>>,
}

impl Situation<'_> {
    /// Whether the cap must be asked.
    pub fn needs_room(&self, settings: &DrainSettings, now: Timestamp) -> bool {
        needs_room(
            &decide(self.signal, self.node, self.instance, settings, now),
            self.node,
        )
    }
}

/// The first stage.
pub fn node(
    situation: &Situation<'_>,
    settings: &DrainSettings,
    now: Timestamp,
) -> (Plan<NodeStep>, Option<Drain>) {
    let Situation {
        signal,
        node,
        instance,
        is_unproven,
        ..
    } = *situation;
    let action = decide(signal, node, instance, settings, now);
    match &situation.room {
        _ if !needs_room(&action, node) => {}
        Some(Ok(())) => {}
        Some(Err(why)) => return (Vec::new().into(), Some(Drain::NoRoom(why.clone()))),
        None => {
            return (
                Vec::new().into(),
                Some(Drain::NoRoom("the Node has just changed".into())),
            );
        }
    }
    let is_begun = signal
        .notice()
        .is_some_and(|notice| is_begun(notice, node, now));
    match action {
        Action::Leave(reason) => (report(Outcome::Kept, &reason), None),
        Action::Escalate(reason) => (report(Outcome::Stuck, &reason), None),
        Action::Overtaken(reason) => (Vec::new().into(), Some(Drain::Overtaken(reason))),
        Action::Restore(marks, reason) => (
            vec![mark(node, marks, Outcome::Restored, reason)].into(),
            None,
        ),
        Action::Drain(_) if is_unproven && !is_begun => {
            let preview = Entry::new(Outcome::WouldDrain, "if its hook is still waiting");
            (
                vec![NodeStep::Preview(preview)].into(),
                Some(Drain::Unproven),
            )
        }
        Action::Drain(marks) => {
            let reason = marks
                .drainer
                .clone()
                .map(|mark| mark.reason)
                .unwrap_or_default();
            let step = if node.has(&marks) {
                NodeStep::Preview(Entry::new(Outcome::WouldDrain, reason))
            } else {
                mark(node, marks, Outcome::Cordoned, &reason)
            };
            (vec![step].into(), Some(Drain::Running))
        }
    }
}

fn mark(node: &NodeFacts, marks: Marks, outcome: Outcome, reason: &str) -> NodeStep {
    NodeStep::Mark {
        node: node.clone().into(),
        marks: marks.into(),
        entry: Entry::new(outcome, reason),
    }
}

/// For a Node that another process's cordon has put over the cap, before any of its pods has left.
pub fn back_off(node: &NodeFacts, why: &str) -> Plan<NodeStep> {
    let lift = || {
        mark(
            node,
            node.marks.clone().without_drain(),
            Outcome::Restored,
            why,
        )
    };
    Vec::from_iter(has_advisory_mark(node).then(lift)).into()
}

/// A wait in place of the evictions: for the cap, or for the rest of the batch to be cordoned.
pub fn hold_back(
    notice: &Notice,
    drain: &Drain,
    all_cordoned: bool,
    now: Timestamp,
) -> Option<Plan<NodeStep>> {
    let is_new = now.duration_since(notice.first_seen) <= HOLD_BACK_FOR;
    let wait = NodeStep::Await(notice.pause(now));
    match drain {
        Drain::Running if !all_cordoned && is_new => Some(vec![wait].into()),
        Drain::NoRoom(why) => {
            let reason = format!("it is not drained yet for {}, since {why}", notice.reason);
            let mut steps = vec![
                NodeStep::Preview(Entry::new(Outcome::Waiting, &reason)),
                NodeStep::Report(Entry::new(Outcome::Waiting, reason)),
            ];
            steps.extend((!notice.is_found_by_sweeps).then_some(wait));
            Some(steps.into())
        }
        _ => None,
    }
}

/// For a Node with pods that have yet to leave.
pub fn evictions(
    notice: &Notice,
    node: &NodeFacts,
    mut pods: Vec<PodFacts>,
    now: Timestamp,
) -> Plan<NodeStep> {
    let (mut summary, mut last) = unfinished(notice, node, now);
    // An eviction that keeps failing must not keep the Node out of its load balancers.
    let mut steps = Vec::from_iter(last.take_if(|step| matches!(step, NodeStep::Mark { .. })));
    if now < notice.critical_pods_wait_until() && pods.iter().any(|pod| !pod.critical) {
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

/// Names a pod that an advisory drain leaves, unless it is known to have no `local_volume`. Its
/// replacement could run nowhere else, so evicting it would only begin its outage early.
pub fn spared(
    pod: &PodFacts,
    local_volume: Result<Option<String>, Failure>,
) -> Result<Option<NodeStep>, Failure> {
    let (outcome, reason) = match local_volume {
        Ok(None) => return Ok(None),
        Ok(Some(volume)) => (
            Outcome::PodLeft,
            format!("it has the local volume {volume}"),
        ),
        Err(failure) if failure.is_transient() => return Err(failure),
        Err(failure) => (
            Outcome::PodKept,
            format!("it may have a local volume: {failure}"),
        ),
    };
    Ok(Some(NodeStep::Report(Entry::of_pod(outcome, pod, reason))))
}

/// For an old notice whose heartbeats are failing. A dry run sends none, so it comes here too.
pub fn unproven(
    notice: &Notice,
    node: &NodeFacts,
    pods: &[PodFacts],
    now: Timestamp,
) -> Plan<NodeStep> {
    let mut steps: Vec<_> = previews(pods).collect();
    let (mut summary, last) = unfinished(notice, node, now);
    summary.reason += "no heartbeat has shown that its hook is still waiting";
    steps.push(NodeStep::Report(summary));
    steps.extend(last);
    steps.into()
}

/// For a Node whose pods have left. `attached` are the volumes that they used.
pub fn volumes(
    notice: &Notice,
    node: &NodeFacts,
    attached: &[String],
    now: Timestamp,
) -> Plan<NodeStep> {
    if attached.is_empty() {
        // Each sweep looks at it again, and must not count it again.
        let is_old = notice.is_found_by_sweeps && notice.at < notice.first_seen;
        return match is_old {
            true => report(
                Outcome::Kept,
                &format!("it is drained, and waits for {}", notice.reason),
            ),
            false => report(
                Outcome::Drained,
                "its pods are gone and their volumes detached",
            ),
        };
    }
    let blockers: Vec<_> = attached
        .iter()
        .map(|volume| format!("volume {volume} is still attached"))
        .collect();
    let (mut summary, last) = unfinished(notice, node, now);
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
fn unfinished(notice: &Notice, node: &NodeFacts, now: Timestamp) -> (Entry, Option<NodeStep>) {
    if now < notice.deadline {
        return (
            Entry::new(Outcome::Waiting, ""),
            Some(NodeStep::Await(notice.pause(now))),
        );
    }
    // The machine may stay for hours, and the pods that are left on it should serve meanwhile.
    let include =
        (notice.advisory.is_some() && node.marks.exclusion == Exclusion::Ours).then(|| {
            let marks = Marks {
                exclusion: Exclusion::None,
                ..node.marks.clone()
            };
            mark(
                node,
                marks,
                Outcome::Included,
                "its drain is blocked, so it is back in its load balancers",
            )
        });
    (
        Entry::new(Outcome::DrainTimedOut, "the deadline has passed: "),
        include,
    )
}

fn report(outcome: Outcome, reason: &str) -> Plan<NodeStep> {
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

    use steward_core::instance::InstanceId;
    use steward_nodes::event::{Event, Kind};
    use steward_nodes::message::Message;

    use super::*;

    fn second(count: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(count)
    }

    fn spot_warning() -> Notice {
        let (region, instance) = (
            "us-east-1".parse().unwrap(),
            InstanceId::parse("i-0123abcd").unwrap(),
        );
        let event = Event {
            account: String::new(),
            region,
            time: second(0),
            instance,
            kind: Kind::SpotWarning,
        };
        let message = Message {
            position: 0,
            event,
            sent: None,
            first_seen: second(0),
        };
        Signal::of_message(&message, &DrainSettings::default())
            .notice()
            .unwrap()
            .clone()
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
            volumes(
                &spot_warning(),
                &NodeFacts::default(),
                &["data".into()],
                second(now),
            )
            .steps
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
                &NodeFacts::default(),
                critical.iter().map(pod).collect(),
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
        let steps = evictions(&spot_warning(), &NodeFacts::default(), pods, second(120)).steps;
        let [NodeStep::LookAgain, NodeStep::Evict { summary, .. }] = &steps[..] else {
            panic!("{steps:?}")
        };
        assert_eq!(summary.outcome, Outcome::DrainTimedOut);
    }
}
