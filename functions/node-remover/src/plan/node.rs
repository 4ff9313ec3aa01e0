//! The Node's marks, whether its pods may go, and whether to ask EC2 again.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::NodeSettings;
use steward_core::dry_run::Effect;
use steward_core::instance::{Instance, State};
use steward_core::marks::{OwnTaint, PodScope};
use steward_core::{Outcome, Requeue};
use steward_nodes::journal::Entry;
use steward_nodes::node::{NodeFacts, Readiness};

use super::adoption::{name_use, until_quiet, until_vacant};
use super::decide::{Action, Decision, decide, marks_after};
use super::evidence::Evidence;
use super::orphans::left_empty;
use super::removal::delete_node;
use super::step::{DeadMachine, Disposition, Fence, NameUse, Orphans, Plan, Step};
use super::stopped::{is_scoped, scope};
use crate::facts::{Facts, Hint, Registration};

/// The cloud controller manager looks every five seconds, and we must usually be first.
pub const ASK_EC2_AFTER: Duration = Duration::from_secs(1);
/// A machine that takes longer to go down is left to its next event, or to the sweep.
pub const ASK_EC2_FOR: SignedDuration = SignedDuration::from_mins(2);
/// How a machine that EC2 says is stopped is asked about again. Most stale answers last seconds.
const RECHECK_AFTER: Duration = Duration::from_secs(10);
const RECHECK_FOR: SignedDuration = SignedDuration::from_secs(30);
/// A stopped machine takes far longer than this to start a pod.
const STOP_CHECK_VALID_FOR: Duration = Duration::from_secs(1);
/// A termination is final, but a new machine may still take the Node or its name.
const TERMINATION_CHECK_VALID_FOR: Duration = Duration::from_secs(5);

pub fn node(facts: &Facts, settings: &NodeSettings, now: Timestamp) -> (Plan, Option<DeadMachine>) {
    let (steps, dead, is_racing) = match &facts.node_and_lease.registration {
        Registration::Own(node) => {
            let evidence = Evidence::new(node, facts, now);
            let decision = decide(&evidence, settings);
            let (steps, dead) = registered(&evidence, &decision, settings);
            (steps, dead, is_racing(node, decision.action, settings))
        }
        // With its Node gone, nothing would keep a machine that starts again from its volumes. So
        // they are freed only on proof that is final.
        Registration::Gone | Registration::Replaced => match facts.instance {
            Some(Instance {
                state: State::Terminated,
                ..
            }) => {
                let orphans = Orphans {
                    leftovers: facts.leftovers.clone(),
                    name: name_use(facts),
                    was_removed_by_us: facts.was_removed,
                };
                // The `terminated` event would end the doubt, but may be lost.
                let is_racing = orphans.name == NameUse::InDoubt;
                // Only the time of death puts an end to the wait if the Lease goes on being renewed.
                let has_died = facts
                    .hint
                    .is_some_and(|hint| hint.state == State::Terminated);
                let wait = until_vacant(facts).map(await_lease);
                let steps = Vec::from_iter(wait.filter(|_| is_racing && has_died));
                (steps, Some(DeadMachine::Orphaned(orphans)), is_racing)
            }
            instance => {
                let said = instance.map(|instance| format!("says {}", instance.state));
                let said = said.unwrap_or("doesn't know the instance".into());
                let reason = format!("the Node has been deleted, but EC2 {said}");
                (vec![Step::report(Outcome::Kept, reason)], None, false)
            }
        },
        Registration::Empty { node, has_lease } => {
            return (
                left_empty(node, *has_lease, facts.node_and_lease.lease).into(),
                None,
            );
        }
        Registration::Foreign => {
            let reason = "the name now belongs to a Node that is ignored or names no instance";
            return (vec![Step::report(Outcome::Kept, reason)].into(), None);
        }
    };
    let mut plan = Plan::from(steps);
    match facts
        .hint
        .filter(|hint| expects_change(*hint, facts.instance, is_racing))
    {
        Some(hint) if now < hint.first_seen + ASK_EC2_FOR => {
            plan.requeue = Requeue::After(ASK_EC2_AFTER)
        }
        Some(_) => {
            let reason = "EC2 has not confirmed a death in time";
            plan.steps.push(Step::report(Outcome::LeftToSweep, reason));
        }
        None => {}
    }
    (plan, dead)
}

/// The steps for a Node that still names its instance.
fn registered(
    evidence: &Evidence<'_>,
    decision: &Decision,
    settings: &NodeSettings,
) -> (Vec<Step>, Option<DeadMachine>) {
    use Outcome::*;
    let (Evidence { node, now, .. }, Decision { action, reason }) = (*evidence, decision);
    // What is reported if the marks are new, if they are not, and in a dry run.
    let (if_new, if_not, in_dry_run) = match action {
        Action::Keep => return (vec![Step::report(Kept, reason)], None),
        Action::Escalate => return (vec![Step::report(Stuck, reason)], None),
        Action::DeleteUnfenced => return (vec![delete_node(node, Removed, reason, now)], None),
        Action::Restore => (Restored, Kept, WouldRestore),
        Action::Note => (Noted, Waiting, WouldNote),
        Action::Taint => (Tainted, StillTainted, WouldTaint),
        Action::Hold => (Held, StillHeld, WouldHold),
        Action::Fence => (Fenced, StillFenced, WouldFence),
        Action::Remove => (Fenced, StillFenced, WouldRemove),
    };
    let marks = marks_after(evidence, decision, settings);
    let since = marks.remover.as_ref().map_or(now, |mark| mark.at);
    let is_new = !node.has(&marks);
    // A mark that only gains a detail is no news.
    let marked_at = node.marks.remover.as_ref().map(|mark| mark.at);
    let was_fenced = *action == Action::Fence
        && marked_at == Some(since)
        && node.marks.taints.contains(&OwnTaint::OutOfService);
    let if_new = if was_fenced { if_not } else { if_new };
    // A held Node is in use by a running machine too, though not by the one that it names.
    let lifts_marks =
        *action == Action::Restore || (*action == Action::Hold && !node.marks.taints.is_empty());
    let mut steps = vec![if is_new {
        Step::Mark {
            node: node.clone().into(),
            marks: marks.clone().into(),
            entry: Entry::new(if_new, reason),
            effect: if lifts_marks {
                Effect::LiftsMarks
            } else {
                Effect::Acts
            },
            in_dry_run,
        }
    } else {
        Step::AlreadyMarked {
            entry: Entry::new(if_not, reason),
            in_dry_run,
        }
    }];

    // A late `stopped` event can meet an EC2 that has yet to hear of the restart. The restart's own
    // events may have come and gone, so nothing else would lift these marks before the sweep.
    let state = evidence.instance.map(|instance| instance.state);
    let may_be_stale = matches!(state, Some(State::Stopping | State::Stopped))
        && matches!(action, Action::Taint | Action::Hold | Action::Fence);
    if evidence.hint.is_some() && may_be_stale && now < since + RECHECK_FOR {
        steps.push(Step::Await {
            entry: None,
            after: RECHECK_AFTER,
        });
    }

    if *action == Action::Note {
        steps.extend(until_quiet(evidence.lease, evidence.read_at).map(await_lease));
    }

    let dead = matches!(action, Action::Fence | Action::Remove).then(|| {
        let disposition = match (action, state) {
            (Action::Fence, _) => Disposition::KeepStopped,
            (_, Some(State::Stopped)) => Disposition::DeleteStopped,
            _ if node.deleted.is_some() => Disposition::Finalizing,
            _ => Disposition::DeleteTerminated,
        };
        let recorded = marks.remover.as_ref().and_then(|mark| mark.deletes);
        let scope = recorded
            .filter(|_| disposition == Disposition::KeepStopped && is_scoped(settings))
            .unwrap_or(PodScope::Replaceable);
        let node = NodeFacts {
            marks,
            ..node.clone()
        };
        let reason = reason.clone();
        DeadMachine::Fenced(
            Fence {
                node,
                disposition,
                scope,
                is_new,
                since,
                reason,
            }
            .into(),
        )
    });
    (steps, dead)
}

fn await_lease(after: Duration) -> Step {
    Step::Await { entry: None, after }
}

/// Whether the plan would delete the Node of an instance that EC2 doesn't know.
pub fn deletes_unknown(facts: &Facts, settings: &NodeSettings, now: Timestamp) -> bool {
    let Registration::Own(node) = &facts.node_and_lease.registration else {
        return false;
    };
    decide(&Evidence::new(node, facts, now), settings).action == Action::DeleteUnfenced
}

/// Whether [`Facts::has_live_peer`] could change the plan.
pub fn needs_peers(facts: &Facts, settings: &NodeSettings, now: Timestamp) -> bool {
    let Registration::Own(node) = &facts.node_and_lease.registration else {
        return false;
    };
    let evidence = Evidence::new(node, facts, now);
    let recorded = evidence.mark_of_this_launch().and_then(|mark| mark.deletes);
    is_scoped(settings)
        && recorded != Some(PodScope::Nothing)
        && decide(&evidence, settings).action == Action::Fence
}

/// Whether [`Facts::stopped_webhook`] could change the plan, once the peers have been read.
pub fn needs_webhooks(facts: &Facts, now: Timestamp) -> bool {
    let Registration::Own(node) = &facts.node_and_lease.registration else {
        return false;
    };
    let is_fenced = node.marks.taints.contains(&OwnTaint::OutOfService);
    !is_fenced && scope(&Evidence::new(node, facts, now)) == PodScope::Stateful
}

/// Whether EC2 is likely to say something else soon: it is one step behind the event, or the
/// machine is going down while we race the cloud controller manager for its Node.
fn expects_change(hint: Hint, instance: Option<Instance>, is_racing: bool) -> bool {
    use State::*;
    let Some(instance) = instance else {
        return !hint.state.is_alive();
    };
    match (hint.state, instance.state) {
        (_, ShuttingDown | Stopping) | (ShuttingDown, Terminated) if is_racing => true,
        (Stopping, Running) => instance.launched <= hint.time,
        (Pending | Running, Stopping | Stopped)
        | (Stopped, Stopping)
        | (ShuttingDown, Pending | Running | Stopping | Stopped)
        | (Terminated, ShuttingDown | Stopping | Stopped) => true,
        _ => false,
    }
}

/// The cloud controller manager deletes a Node that is NotReady within seconds of its termination.
/// Losing that race costs an EBS volume nothing, since its attachment still leads to the Node's
/// name. Nothing leads to any other volume, so for those the race is on until we have fenced it.
fn is_racing(node: &NodeFacts, action: Action, settings: &NodeSettings) -> bool {
    let is_undecided = matches!(action, Action::Keep | Action::Note | Action::Taint);
    // A Node's status doesn't show its local volumes.
    let has_stakes = node.has_other_volumes || !settings.release_local_volumes.is_empty();
    is_undecided && has_stakes && !node.ignored && node.readiness != Readiness::Ready
}

/// Judges a recheck. If the `fresh` facts allow what the `planned` ones did, it returns for how
/// long that may be relied on.
pub fn recheck_valid_for(
    planned: &Facts,
    fresh: &Facts,
    settings: &NodeSettings,
    now: Timestamp,
) -> Option<Duration> {
    let action = |node, facts| decide(&Evidence::new(node, facts, now), settings).action;
    let still_holds = match (
        &planned.node_and_lease.registration,
        &fresh.node_and_lease.registration,
    ) {
        (Registration::Own(before), Registration::Own(after)) => {
            before.uid == after.uid && action(before, planned) == action(after, fresh)
        }
        (Registration::Gone, Registration::Gone) => name_use(planned) == name_use(fresh),
        _ => false,
    };
    let is_final = fresh.instance?.state == State::Terminated;
    still_holds.then_some(if is_final {
        TERMINATION_CHECK_VALID_FOR
    } else {
        STOP_CHECK_VALID_FOR
    })
}
