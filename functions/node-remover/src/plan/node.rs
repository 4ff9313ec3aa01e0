//! Plans the Node's marks, whether its pods may be deleted, and whether to poll EC2.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::NodeSettings;
use steward_core::instance::{Instance, State};
use steward_core::marks::{OwnTaint, PodScope};
use steward_core::plan::Effect;
use steward_core::{Outcome, Requeue};
use steward_nodes::journal::Entry;
use steward_nodes::node::{NodeFacts, Readiness};

use super::adoption::{name_use, next_check, until_name_unused, until_quiet};
use super::decide::{Action, Decision, decide, marks_after};
use super::evidence::Evidence;
use super::orphans::existing_empty_node;
use super::outages::is_recent;
use super::removal::delete_node;
use super::step::{DeadMachine, Disposition, Fence, NameUse, Orphans, Plan, Shutdown, Step};
use super::stopped::{is_scoped, scope};
use crate::facts::{Facts, Registration, StateEvent};

/// The cloud controller manager polls every five seconds, and we must usually be first.
pub const EC2_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A machine that takes longer to go down is left to its next event, or to the sweep.
pub const EC2_POLL_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);
/// A machine that EC2 says is stopped is polled, in case that answer is stale. Most stale answers
/// last seconds.
const STOP_POLL_INTERVAL: Duration = Duration::from_secs(10);
const STOP_POLL_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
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
        // Once its Node is deleted, nothing would keep a restarted machine from its volumes. So
        // they are freed only if the instance is terminated, which is final.
        Registration::Gone | Registration::Replaced => match facts.instance {
            Some(Instance {
                state: State::Terminated,
                ..
            }) => {
                let since = facts.event.map_or(now, |event| event.first_seen);
                let orphans = Orphans {
                    attachments: facts.orphaned_attachments.clone(),
                    name: name_use(facts),
                    was_removed_by_us: facts.was_removed,
                    is_recent: is_recent(facts, settings, now),
                    awaits_injectors_since: (!facts.was_removed).then_some(since),
                };
                // The `terminated` event would settle who uses the name, but may be lost.
                let is_racing = orphans.name == NameUse::Unknown;
                // If the Lease keeps being renewed, only the time of death ends the wait.
                let has_died = facts.event.is_some_and(StateEvent::is_termination);
                let wait = until_name_unused(facts)
                    .map(|left| Step::requeue(next_check(left, facts.namesakes)));
                let steps = Vec::from_iter(wait.filter(|_| is_racing && has_died));
                (steps, Some(DeadMachine::Orphaned(orphans)), is_racing)
            }
            instance => {
                let answer = instance.map(|instance| format!("says {}", instance.state));
                let answer = answer.unwrap_or("doesn't know the instance".into());
                let reason = format!("the Node has been deleted, but EC2 {answer}");
                (vec![Step::report(Outcome::Kept, reason)], None, false)
            }
        },
        Registration::Empty { node, has_lease } => {
            let steps = existing_empty_node(node, *has_lease, facts.node_and_lease.lease);
            return (steps.into(), None);
        }
        Registration::Foreign => {
            let reason = "the name now belongs to a Node that is ignored or names no instance";
            return (vec![Step::report(Outcome::Kept, reason)].into(), None);
        }
    };
    let mut plan = Plan::from(steps);
    match facts
        .event
        .filter(|event| expects_change(*event, facts.instance, is_racing))
    {
        Some(event) if now < event.first_seen + EC2_POLL_TIMEOUT => {
            plan.requeue = Requeue::After(EC2_POLL_INTERVAL)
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
    let outcome = match action {
        Action::Keep => return (vec![Step::report(Kept, reason)], None),
        Action::Escalate => return (vec![Step::report(Stuck, reason)], None),
        Action::DeleteUnfenced => {
            return (vec![delete_node(node, RemovedUnknown, reason, now)], None);
        }
        Action::Restore => &Unfenced,
        Action::Note => &Noted,
        Action::Taint | Action::MovePods => &Tainted,
        Action::Hold => &Held,
        Action::Fence => &FencedAndKept,
        Action::Remove => &Fenced,
    };
    let marks = marks_after(evidence, decision, settings);
    let since = marks.remover.as_ref().map_or(now, |mark| mark.at);
    let is_new = !node.has(&marks);
    // A mark that only gains a detail is not reported as a new fence.
    let marked_at = node.marks.remover.as_ref().map(|mark| mark.at);
    let was_fenced = *action == Action::Fence
        && marked_at == Some(since)
        && node.marks.taints.contains(&OwnTaint::OutOfService);
    let outcome = if is_new && !was_fenced {
        *outcome
    } else {
        Already(outcome)
    };
    // A held Node is in use by a running machine too, though not by the one that it names.
    let lifts_marks =
        *action == Action::Restore || (*action == Action::Hold && !node.marks.taints.is_empty());
    let mut steps = vec![if is_new {
        Step::Mark {
            node: node.clone().into(),
            marks: marks.clone().into(),
            entry: Entry::new(outcome, reason),
            effect: if lifts_marks {
                Effect::LiftsMarks
            } else {
                Effect::Acts
            },
        }
    } else {
        Step::report(outcome, reason)
    }];

    // After a late `stopped` event, EC2 may not yet show the restart. The restart's own events may
    // already have been handled, so nothing else would lift these marks before the sweep.
    let state = evidence.instance.map(|instance| instance.state);
    let may_be_stale = matches!(state, Some(State::Stopping | State::Stopped))
        && matches!(action, Action::Taint | Action::Hold | Action::Fence);
    if evidence.event.is_some() && may_be_stale && now < since + STOP_POLL_TIMEOUT {
        steps.push(Step::requeue(STOP_POLL_INTERVAL));
    }

    // A kubelet that outlives a long shutdown is left to the `terminated` event.
    let is_polled = |event: StateEvent| now < event.first_seen + EC2_POLL_TIMEOUT;
    let may_move_pods = *action == Action::Taint
        && state == Some(State::ShuttingDown)
        && evidence.event.is_some_and(is_polled);
    if *action == Action::Note || may_move_pods {
        let left = until_quiet(evidence.lease, evidence.read_at);
        steps.extend(left.map(|left| Step::requeue(next_check(left, evidence.namesakes))));
    }

    if *action == Action::MovePods {
        let (node, reason) = (
            NodeFacts {
                marks,
                ..node.clone()
            },
            reason.clone(),
        );
        let shutdown = Shutdown {
            node,
            since,
            reason,
        };
        return (steps, Some(DeadMachine::ShuttingDown(shutdown.into())));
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
        DeadMachine::Fenced(Box::new(Fence {
            node: NodeFacts {
                marks,
                ..node.clone()
            },
            disposition,
            scope,
            is_new,
            since,
            reason: reason.clone(),
        }))
    });
    (steps, dead)
}

/// Whether the plan would delete the Node of an instance that EC2 doesn't know.
pub fn deletes_unknown(facts: &Facts, settings: &NodeSettings, now: Timestamp) -> bool {
    let Some(node) = facts.node_and_lease.own_node() else {
        return false;
    };
    decide(&Evidence::new(node, facts, now), settings).action == Action::DeleteUnfenced
}

/// Whether [`Facts::has_live_peer`] could change the plan.
pub fn needs_peers(facts: &Facts, settings: &NodeSettings, now: Timestamp) -> bool {
    let Some(node) = facts.node_and_lease.own_node() else {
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
    let Some(node) = facts.node_and_lease.own_node() else {
        return false;
    };
    let is_fenced = node.marks.taints.contains(&OwnTaint::OutOfService);
    !is_fenced && scope(&Evidence::new(node, facts, now)) == PodScope::Stateful
}

/// Whether EC2 is likely to say something else soon: it is one step behind the event, or the
/// machine is going down while we race the cloud controller manager for its Node.
fn expects_change(event: StateEvent, instance: Option<Instance>, is_racing: bool) -> bool {
    use State::*;
    let Some(instance) = instance else {
        return !event.state.is_alive();
    };
    match (event.state, instance.state) {
        (_, ShuttingDown | Stopping) | (ShuttingDown, Terminated) if is_racing => true,
        (Stopping, Running) => instance.launched <= event.time,
        (Pending | Running, Stopping | Stopped)
        | (Stopped, Stopping)
        | (ShuttingDown, Pending | Running | Stopping | Stopped)
        | (Terminated, ShuttingDown | Stopping | Stopped) => true,
        _ => false,
    }
}

/// The cloud controller manager deletes a NotReady Node within seconds of its termination. Losing
/// that race costs an EBS volume nothing, since its attachment still gives the Node's name. No
/// other volume can be found that way, so those need the race to be won.
fn is_racing(node: &NodeFacts, action: Action, settings: &NodeSettings) -> bool {
    let is_undecided = matches!(
        action,
        Action::Keep | Action::Note | Action::Taint | Action::MovePods
    );
    // A Node's status doesn't show its local volumes.
    let has_volumes_at_risk = node.has_other_volumes || !settings.release_local_volumes.is_empty();
    is_undecided && has_volumes_at_risk && !node.ignored && node.readiness != Readiness::Ready
}

/// Evaluates a recheck. If the `fresh` facts allow what the `planned` facts did, returns how long
/// the result stays valid.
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
    let is_final = matches!(
        fresh.instance?.state,
        State::ShuttingDown | State::Terminated
    );
    still_holds.then_some(if is_final {
        TERMINATION_CHECK_VALID_FOR
    } else {
        STOP_CHECK_VALID_FOR
    })
}
