//! The steps of one pass over one Node: its cordon, then its pods, then their volumes.

use jiff::{SignedDuration, Timestamp};
use steward_core::Outcome;
use steward_core::config::DrainSettings;
use steward_core::instance::Instance;
use steward_nodes::event::Event;
use steward_nodes::journal::Entry;
use steward_nodes::message::Message;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

use super::decide::{Action, decide, is_begun};
use super::notice::{deadline, pause};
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
    /// The machine has gone in the middle of it, for this reason.
    Overtaken(String),
}

/// The first stage. `node` is `None` if it has just been deleted.
pub fn node(
    event: &Event,
    is_unproven: bool,
    node: Option<NodeFacts>,
    instance: Option<Instance>,
    settings: &DrainSettings,
    now: Timestamp,
) -> (Plan<NodeStep>, Option<Drain>) {
    let Some(node) = node else {
        return (report(Outcome::Gone, "the Node has been deleted"), None);
    };
    let (marks, outcome, drain) = match decide(event, &node, instance, settings, now) {
        Action::Leave(reason) => return (report(Outcome::Kept, &reason), None),
        Action::Escalate(reason) => return (report(Outcome::Stuck, &reason), None),
        Action::Overtaken(reason) => return (Vec::new().into(), Some(Drain::Overtaken(reason))),
        Action::Drain(_) if is_unproven && !is_begun(event, &node, now) => {
            let preview = Entry::new(Outcome::WouldDrain, "if its hook is still waiting");
            return (
                vec![NodeStep::Preview(preview)].into(),
                Some(Drain::Unproven),
            );
        }
        Action::Drain(marks) => (marks, Outcome::Cordoned, Some(Drain::Running)),
        Action::Restore(marks) => (marks, Outcome::Restored, None),
    };
    let reason = marks.drainer.as_ref().map(|mark| &*mark.reason);
    if node.has(&marks) {
        let preview = |reason| NodeStep::Preview(Entry::new(Outcome::WouldDrain, reason));
        return (Vec::from_iter(reason.map(preview)).into(), drain);
    }
    let entry = Entry::new(outcome, reason.unwrap_or("the instance is back in service"));
    (
        vec![NodeStep::Mark {
            node: node.into(),
            marks: marks.into(),
            entry,
        }]
        .into(),
        drain,
    )
}

/// A wait in place of the evictions, if the rest of the batch has yet to be cordoned.
pub fn hold_back(
    message: &Message,
    drain: &Drain,
    all_cordoned: bool,
    now: Timestamp,
) -> Option<Plan<NodeStep>> {
    let waits = *drain == Drain::Running && !all_cordoned && message.age(now) <= HOLD_BACK_FOR;
    waits.then(|| vec![NodeStep::Await(pause(message, now))].into())
}

/// For a Node with pods that have yet to leave.
pub fn evictions(
    message: &Message,
    mut pods: Vec<PodFacts>,
    settings: &DrainSettings,
    now: Timestamp,
) -> Plan<NodeStep> {
    // Each pass starts somewhere else, so that evictions that hang can't starve the pods behind
    // them.
    let start = now.subsec_microsecond().unsigned_abs() as usize % pods.len().max(1);
    pods.rotate_left(start);
    let (summary, wait) = unfinished(message, settings, now);
    // Pods are found by the Node's name, which a new machine can take.
    let steps = [NodeStep::LookAgain, NodeStep::Evict { pods, summary }];
    Vec::from_iter(steps.into_iter().chain(wait)).into()
}

/// For an old notice whose heartbeats are failing. A dry run sends none, so it comes here too.
pub fn unproven(
    message: &Message,
    pods: Vec<PodFacts>,
    settings: &DrainSettings,
    now: Timestamp,
) -> Plan<NodeStep> {
    let preview = |pod| Entry::of_pod(Outcome::WouldEvictPod, pod, EVICTION_REASON);
    let mut steps: Vec<_> = pods.iter().map(preview).map(NodeStep::Preview).collect();
    let (mut summary, wait) = unfinished(message, settings, now);
    summary.reason += "no heartbeat has shown that its hook is still waiting";
    steps.push(NodeStep::Report(summary));
    steps.extend(wait);
    steps.into()
}

/// For a Node whose pods have left. `attached` are the volumes that they used.
pub fn volumes(
    message: &Message,
    attached: &[String],
    settings: &DrainSettings,
    now: Timestamp,
) -> Plan<NodeStep> {
    if attached.is_empty() {
        return report(
            Outcome::Drained,
            "its pods are gone and their volumes detached",
        );
    }
    let blockers: Vec<_> = attached
        .iter()
        .map(|volume| format!("volume {volume} is still attached"))
        .collect();
    let (mut summary, wait) = unfinished(message, settings, now);
    summary.reason += &in_brief(&blockers);
    Vec::from_iter([NodeStep::Report(summary)].into_iter().chain(wait)).into()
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

/// How a drain that is still blocked is reported, less its blockers; and its wait, if it has time.
fn unfinished(
    message: &Message,
    settings: &DrainSettings,
    now: Timestamp,
) -> (Entry, Option<NodeStep>) {
    if now >= deadline(&message.event, settings) {
        (
            Entry::new(Outcome::DrainTimedOut, "the deadline has passed: "),
            None,
        )
    } else {
        (
            Entry::new(Outcome::Waiting, ""),
            Some(NodeStep::Await(pause(message, now))),
        )
    }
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
    use steward_nodes::event::Kind;

    use super::*;

    fn second(count: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(count)
    }

    fn spot_warning() -> Message {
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
        Message {
            position: 0,
            event,
            sent: None,
            first_seen: second(0),
        }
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
                &["data".into()],
                &DrainSettings::default(),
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
    fn pods_are_evicted_only_after_a_second_look_and_one_last_time_at_the_deadline() {
        let pods = vec![PodFacts::default()];
        let steps = evictions(
            &spot_warning(),
            pods,
            &DrainSettings::default(),
            second(120),
        )
        .steps;
        let [NodeStep::LookAgain, NodeStep::Evict { summary, .. }] = &steps[..] else {
            panic!("{steps:?}")
        };
        assert_eq!(summary.outcome, Outcome::DrainTimedOut);
    }
}
