//! The first stage of a pass over one Node: its cordon, its load balancers and its mark.
//!
//! A machine that is certain to go is cordoned at once. Ahead of an event, a Node is cordoned only
//! to move pods, and stays so only while no pod needs it.

use jiff::Timestamp;
use steward_core::Outcome;
use steward_core::config::DrainSettings;
use steward_core::marks::{Advisory, DrainerMark, Exclusion, Marks};
use steward_core::plan::Plan;
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;

use super::decide::{Decision, STANDBY_LASTS, counts_against_cap, decide, is_begun, is_standby};
use super::drain::DrainState;
use super::facts::{CapStatus, Facts};
use super::signal::{Notice, Signal};
use super::step::{NodeStep, mark, nothing, report};

/// The marks to write, and the state of the Node's drain if it has one.
type CordonPlan = (Plan<NodeStep>, Option<DrainState>);

pub fn cordon(facts: &Facts, settings: &DrainSettings, now: Timestamp) -> CordonPlan {
    let Facts { signal, node, .. } = facts;
    let decision = decide(signal, node, facts.instance, settings, now);
    match (decision, signal.notice()) {
        (Decision::Leave(_), _) if matches!(signal, Signal::EndStandby(_)) => (nothing(), None),
        (Decision::Leave(why), _) => (report(Outcome::Kept, &why), None),
        (Decision::Escalate(why), _) => (report(Outcome::Stuck, &why), None),
        (Decision::Interrupted(why), _) => (nothing(), Some(DrainState::Interrupted(why))),
        (Decision::Restore(marks, why), _) => (mark(node, marks, Outcome::Restored, why), None),
        (Decision::Drain(marks), Some(notice)) if notice.advisory.is_some() => {
            advisory(facts, notice, marks, now)
        }
        (Decision::Drain(_), Some(notice))
            if facts.is_hook_unconfirmed && !is_begun(notice, node, now) =>
        {
            let reason = "if its hook is still waiting";
            (preview(reason), Some(DrainState::HookUnconfirmed))
        }
        (Decision::Drain(marks), _) => (set_cordon(node, marks), Some(DrainState::Running)),
    }
}

/// Whether a sweep is about to move pods off the Node. A drain that is long blocked doesn't count, or
/// other Nodes would be cordoned for it on every sweep.
pub fn moves_pods(facts: &Facts, now: Timestamp) -> bool {
    let is_current = |notice: &Notice| {
        let in_final_minutes = notice.final_minutes_since(now).and(notice.stop()) > Some(now);
        notice.is_maintenance() && (now < notice.deadline || in_final_minutes)
    };
    let is_admitted = counts_against_cap(&facts.node) || facts.cap == CapStatus::Admitted;
    let has_moves = facts.survey.as_ref().is_some_and(|it| it.has_moves);
    is_admitted && has_moves && facts.signal.notice().is_some_and(is_current)
}

/// `marks` have the cordon.
fn advisory(facts: &Facts, notice: &Notice, marks: Marks, now: Timestamp) -> CordonPlan {
    let (node, has_changed) = (&facts.node, "the Node has just changed");
    let Some(survey) = &facts.survey else {
        return (nothing(), Some(DrainState::OverCap(has_changed.into())));
    };
    let is_last_pass = facts.ends_sweep || notice.has_timed_out(now);
    if !counts_against_cap(node) {
        let state = match &facts.cap {
            CapStatus::Refused(why) => DrainState::OverCap(why.clone()),
            _ if !survey.has_pods_to_evict() => DrainState::Uncordoned,
            // The last pass lifts the standby cordons, so no drain begins in it.
            CapStatus::Admitted if !facts.ends_sweep => DrainState::Running,
            _ => DrainState::OverCap(has_changed.into()),
        };
        let others_move = facts.others_move && !facts.ends_sweep;
        let plan = match state {
            DrainState::Running => {
                let exclusion = marks.exclusion.set(survey.staying.is_empty());
                set_cordon(node, Marks { exclusion, ..marks })
            }
            _ if others_move && !node.marks.unschedulable => standby(node, notice, now),
            _ => uncordon(node, "it has no pod to move"),
        };
        return (plan, Some(state));
    }

    let is_ours = node.marks.drainer.as_ref().is_some_and(|it| it.uncordon);
    // The next sweep can lift the cordon, but nothing comes after a message's last pass.
    let can_hold = survey.awaits_replacement && notice.is_maintenance();
    let is_over = survey.leaving.is_empty() || (is_last_pass && !can_hold);
    if let Some(why) = &survey.needed_for
        && is_ours
        && (is_over || survey.is_needed_now)
    {
        return (uncordon(node, why), Some(DrainState::Uncordoned));
    }
    let is_blocked = is_last_pass && survey.has_pods_to_evict();
    let exclusion = match survey.has_pods_to_evict() {
        _ if is_blocked || !survey.staying.is_empty() => marks.exclusion.set(false),
        // A blocked Node that is back in its load balancers stays there.
        true => marks.exclusion,
        false => marks.exclusion.set(true),
    };
    let marks = Marks { exclusion, ..marks };
    let plan = if node.marks.exclusion == Exclusion::Ours && exclusion == Exclusion::None {
        let reason = "it still serves pods, so it is back in its load balancers";
        mark(node, marks, Outcome::Included, reason)
    } else {
        set_cordon(node, marks)
    };
    (plan, Some(DrainState::Running))
}

fn set_cordon(node: &NodeFacts, marks: Marks) -> Plan<NodeStep> {
    let reason = marks.drainer.as_ref().map(|mark| mark.reason.clone());
    let reason = reason.unwrap_or_default();
    match node.has(&marks) {
        true => preview(&reason),
        false => mark(node, marks, Outcome::Cordoned, &reason),
    }
}

/// Lifts our cordon and label, if the Node has them. The mark stays, since its time shows which
/// pods arrived after the drain began.
fn uncordon(node: &NodeFacts, why: &str) -> Plan<NodeStep> {
    let kept = node.marks.drainer.clone().filter(|mark| !is_standby(mark));
    let marks = Marks {
        drainer: kept.map(|mark| DrainerMark {
            uncordon: false,
            ..mark
        }),
        ..node.marks.clone().without_drain()
    };
    match node.has(&marks) {
        true => nothing(),
        false => mark(node, marks, Outcome::Restored, why),
    }
}

/// Keeps the pods that a sweep moves off a Node that is due itself, or they would be moved twice.
/// The sweep ends it with [`Signal::EndStandby`].
fn standby(node: &NodeFacts, notice: &Notice, now: Timestamp) -> Plan<NodeStep> {
    let event = &notice.reason;
    let reason = format!("while other Nodes' pods move, since it awaits {event}");
    let marks = Marks {
        drainer: Some(DrainerMark {
            at: now,
            expires: now + STANDBY_LASTS,
            uncordon: true,
            reason: reason.clone(),
            boot: None,
            advisory: Some(Advisory::Maintenance),
        }),
        unschedulable: true,
        ..node.marks.clone()
    };
    mark(node, marks, Outcome::CordonedOnStandby, &reason)
}

/// What undoes the plan at the end of the sweep, if it puts the Node on standby.
pub fn after_sweep(plan: &Plan<NodeStep>) -> Option<Signal> {
    plan.steps.iter().find_map(|step| match step {
        NodeStep::Mark { node, entry, .. } if entry.outcome == Outcome::CordonedOnStandby => {
            let earlier = node.marks.drainer.clone();
            Some(Signal::EndStandby(earlier.filter(|mark| !is_standby(mark))))
        }
        _ => None,
    })
}

fn preview(reason: &str) -> Plan<NodeStep> {
    let entry = Entry::new(Outcome::Cordoned.in_dry_run(), reason);
    vec![NodeStep::Preview(entry)].into()
}

#[cfg(test)]
mod tests {
    use steward_core::instance::InstanceId;
    use steward_nodes::pods::{Controller, Deletion, PodFacts};

    use super::*;
    use crate::plan::pods::Fit;
    use crate::plan::survey::Survey;
    use crate::plan::testing::{minute, pod, reboot};

    /// Passes over one Node, a minute after its drain could begin.
    #[derive(Default)]
    struct Passes {
        node: NodeFacts,
        ends_sweep: bool,
        others_move: bool,
        after_sweep: Option<Signal>,
    }

    impl Passes {
        /// Returns whether the Node is then cordoned, and out of its load balancers. Only the pod
        /// "db" has nowhere else to go.
        fn with(&mut self, pods: &[&PodFacts]) -> (bool, bool) {
            let (notice, now) = (reboot(11), minute(11));
            let tied = [("db".into(), Fit::Nowhere("zone".into()))].into();
            let pods = pods.iter().copied().cloned().collect();
            let survey = Survey::new(pods, &tied, None, &notice, now);
            self.run(Signal::Leaving(notice), Some(survey))
        }

        fn run(&mut self, signal: Signal, survey: Option<Survey>) -> (bool, bool) {
            let id = InstanceId::parse("i-0123abcd").unwrap();
            let facts = Facts {
                ends_sweep: self.ends_sweep,
                survey,
                cap: CapStatus::Admitted,
                others_move: self.others_move,
                ..Facts::new(
                    signal,
                    self.node.clone(),
                    &id,
                    &[(id.clone(), Ok(None))].into(),
                )
            };
            let (plan, _) = cordon(&facts, &DrainSettings::default(), minute(11));
            self.after_sweep = after_sweep(&plan);
            for step in plan.steps {
                if let NodeStep::Mark { marks, .. } = step {
                    self.node.marks = *marks;
                }
            }
            let marks = &self.node.marks;
            (marks.unschedulable, marks.exclusion == Exclusion::Ours)
        }
    }

    fn stateful(name: &str, deletion: Deletion) -> PodFacts {
        PodFacts {
            deletion,
            ..pod(name, Controller::StatefulSet(name.into()))
        }
    }

    fn pods() -> [PodFacts; 3] {
        [
            stateful("db", Deletion::NotAsked),
            stateful("cache", Deletion::NotAsked),
            pod("bare", Controller::None),
        ]
    }

    #[test]
    fn a_node_with_nothing_to_evict_is_not_marked() {
        let ([db, _, bare], mut passes) = (pods(), Passes::default());
        passes.with(&[]);
        passes.with(&[&db, &bare, &stateful("cache", Deletion::Begun)]);
        assert_eq!(passes.node.marks, Marks::default());
    }

    #[test]
    fn only_a_node_that_keeps_no_pod_leaves_its_load_balancers() {
        let ([_, cache, bare], mut passes) = (pods(), Passes::default());
        assert_eq!(passes.with(&[&cache, &bare]), (true, false));
        assert_eq!(passes.with(&[&bare]), (true, false));
        assert_eq!(passes.with(&[]), (true, true));
    }

    #[test]
    fn a_blocked_node_goes_back_into_its_load_balancers_until_its_last_pod_is_evicted() {
        let ([_, cache, _], mut passes) = (pods(), Passes::default());
        assert_eq!(passes.with(&[&cache]), (true, true));
        passes.ends_sweep = true;
        assert_eq!(passes.with(&[&cache]), (true, false));
        passes.ends_sweep = false;
        assert_eq!(passes.with(&[&cache]), (true, false));
        assert_eq!(passes.with(&[]), (true, true));
    }

    #[test]
    fn a_node_that_a_pod_needs_is_cordoned_only_while_others_move() {
        let ([db, cache, _], mut passes) = (pods(), Passes::default());
        assert!(passes.with(&[&db, &cache]).0 && passes.with(&[&db, &cache]).0);
        passes.ends_sweep = true;
        assert!(passes.with(&[&db, &stateful("cache", Deletion::Begun)]).0);
        assert!(!passes.with(&[&db, &cache]).0, "its eviction is blocked");
        passes.ends_sweep = false;
        assert!(passes.with(&[&db, &cache]).0 && !passes.with(&[&db]).0);
        assert!(!counts_against_cap(&passes.node));
    }

    #[test]
    fn an_operators_cordon_is_never_lifted_even_if_it_comes_after_ours_was() {
        let ([db, cache, _], mut passes) = (pods(), Passes::default());
        passes.with(&[&db, &cache]);
        passes.with(&[&db]);
        passes.node.marks.unschedulable = true;
        assert!(passes.with(&[&db]).0);
        assert!(passes.node.marks.without_drain().unschedulable);
    }

    #[test]
    fn a_standby_cordon_does_not_count_against_the_cap_and_leaves_the_node_as_it_was() {
        let ([db, cache, _], mut passes) = (pods(), Passes::default());
        passes.with(&[&db, &cache]);
        passes.with(&[&db]);
        let before = passes.node.marks.clone();
        passes.others_move = true;
        assert!(passes.with(&[&db]).0 && !counts_against_cap(&passes.node));

        let end = passes.after_sweep.take().unwrap();
        passes.run(end, None);
        assert_eq!(passes.node.marks, before);
    }
}
