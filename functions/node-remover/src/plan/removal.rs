//! The wait for volumes, and the Node's deletion.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use steward_core::config::NodeSettings;
use steward_core::{Cause, Outcome, Requeue};
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

use super::pod_actions::{PodAction, pod_action};
use super::step::{Disposition, Fence, Plan, Step};
use crate::facts::Volumes;

/// The first pause is short, since a detach that is quick shows at once.
pub const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// No pod waits on this: only the Node's deletion does.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The pause once a Node has been fenced for [`SLOW_DOWN_AFTER`], which keeps the longest wait within
/// the queue's limit on receives.
pub const SLOW_PAUSE: Duration = Duration::from_secs(15);
pub const SLOW_DOWN_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// Kubernetes begins a detach within a few tenths of a second, unless it is far behind.
const URGENT_WAIT: SignedDuration = SignedDuration::from_secs(2);
/// A finalizer's owner has had its chance after this long.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// Whether one of the pods that are `staying` can go only after the Node, and so waits for its
/// deletion.
pub fn is_urgent(fence: &Fence, staying: &[PodFacts]) -> bool {
    staying
        .iter()
        .any(|pod| pod_action(pod, Some(fence)) == PodAction::AfterNode)
}

/// Kubernetes detaches at once only while the tainted Node exists, so the Node goes last. It waits
/// only for the volumes whose pods we have deleted: the others would never detach.
pub fn removal(fence: &Fence, volumes: &Volumes, settings: &NodeSettings, now: Timestamp) -> Plan {
    let (mut steps, staying) = (Vec::new(), &volumes.staying);
    if let Err(failure) = &volumes.held {
        let outcome = if failure.cause == Cause::MissingRbac {
            Outcome::RightMissing
        } else {
            Outcome::NotVerified
        };
        steps.push(Step::report(
            outcome,
            format!("every volume is waited for: {failure}"),
        ));
    }
    let held = volumes.held.as_deref().unwrap_or_default();
    let is_urgent = is_urgent(fence, staying);
    let freed = volumes
        .attached
        .iter()
        .filter(|attachment| !held.contains(&attachment.volume));
    // A detach that has begun ends with or without the Node.
    let awaited = freed.filter(|attachment| !(is_urgent && attachment.is_detaching()));
    let awaited: Vec<_> = awaited.map(|attachment| &*attachment.volume).collect();
    let (names, limit) = (
        awaited.join(", "),
        if is_urgent {
            URGENT_WAIT
        } else {
            settings.volume_wait
        },
    );

    if !awaited.is_empty() && now < freed_at(fence, volumes) + limit {
        let entry = Entry::new(
            Outcome::Waiting,
            format!("waiting for volumes to detach: {names}"),
        );
        let after = if is_urgent {
            FIRST_PAUSE
        } else if now > fence.since + SLOW_DOWN_AFTER {
            SLOW_PAUSE
        } else {
            pause(fence.since, now)
        };
        steps.push(Step::Await {
            entry: Some(entry),
            after,
        });
        return steps.into();
    }
    let (outcome, reason) = if awaited.is_empty() || is_urgent {
        (Outcome::Removed, fence.reason.clone())
    } else {
        (
            Outcome::RemovedWithVolumes,
            format!("{}; still attached after {limit:#}: {names}", fence.reason),
        )
    };
    // A machine may have adopted the Node while its volumes were read, and a stopped one may have started.
    let recheck = if fence.is_terminated() {
        Step::RECHECK
    } else {
        Step::RECHECK_NOW
    };
    steps.extend([recheck, delete_node(&fence.node, outcome, &reason, now)]);
    let holds_a_volume = |pod: &PodFacts| !pod.finished && !pod.claims.is_empty();
    if fence.disposition == Disposition::DeleteTerminated
        && (is_urgent || staying.iter().any(holds_a_volume))
    {
        steps.push(Step::Await {
            entry: None,
            after: Requeue::SOONEST,
        });
    }
    steps.into()
}

/// When the pods were deleted, which may be long after the fence if a run was cut off. A later
/// invocation knows that only by the first detach that followed.
fn freed_at(fence: &Fence, volumes: &Volumes) -> Timestamp {
    let detaches = volumes.attached.iter().filter_map(|it| it.detaching_since);
    let first_detach = detaches.filter(|since| *since >= fence.since).min();
    let known = [volumes.freed_at, first_detach].into_iter().flatten();
    known.fold(fence.since, Timestamp::max)
}

/// Whether no later attempt will find this terminated machine's Node.
pub fn is_last_chance(fence: &Fence, removal: &Plan) -> bool {
    let deletes_node = removal
        .steps
        .iter()
        .any(|step| matches!(step, Step::DeleteNode { .. }));
    fence.disposition == Disposition::Finalizing || (deletes_node && fence.is_terminated())
}

/// Grows with the wait, so that a long one costs few deliveries.
pub fn pause(since: Timestamp, now: Timestamp) -> Duration {
    let waited = now.duration_since(since).unsigned_abs();
    (waited * 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)
}

/// Deletes the Node once. A finalizer that keeps it is someone else's, and is only reported.
pub fn delete_node(node: &NodeFacts, outcome: Outcome, reason: &str, now: Timestamp) -> Step {
    let waiting = format!(
        "{reason}; waiting on finalizer {}",
        node.finalizers.join(", ")
    );
    let entry = match node.deleted {
        Some(deleted) if now.duration_since(deleted) > STUCK_AFTER => {
            return Step::report(Outcome::FinalizerStuck, waiting);
        }
        Some(_) => return Step::report(Outcome::Waiting, waiting),
        None if node.finalizers.is_empty() => Entry::new(outcome, reason),
        None if outcome == Outcome::Removed => Entry::new(Outcome::Finalizing, waiting),
        None => Entry::new(outcome, waiting),
    };
    Step::DeleteNode {
        uid: node.uid.clone(),
        entry,
    }
}
