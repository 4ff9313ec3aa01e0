//! The first stage of a pass over one Node: its cordon, its load balancers and its mark.
//!
//! A machine that is certain to go is cordoned at once. Ahead of an event, a Node is cordoned only
//! to move pods, and stays so only while no pod needs it.

use jiff::Timestamp;
use steward_core::Outcome;
use steward_core::config::DrainSettings;
use steward_core::instance::Instance;
use steward_core::marks::{Advisory, DrainerMark, Exclusion, Marks};
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;

use super::decide::{Action, decide, is_begun};
use super::drain::{Drain, report};
use super::kinds::{Notice, Signal};
use super::step::{NodeStep, Plan};
use super::survey::Survey;
use crate::facts::{STANDBY_LASTS, has_advisory_mark, holds_a_place, is_standby};

/// All that is known of a Node before it is marked.
pub struct Situation<'a> {
    pub signal: &'a Signal,
    pub node: &'a NodeFacts,
    /// `None` if EC2 doesn't know it yet.
    pub instance: Option<Instance>,
    /// Nothing recent shows that the notice's hook is waiting.
    pub is_unproven: bool,
    /// No further pass follows in this sweep.
    pub ends_sweep: bool,
    /// Its pods, if the notice is advisory and they have been listed.
    pub survey: Option<&'a Survey>,
    /// What the cap says, if it has been asked.
    pub room: Option<Result<(), String>>,
    /// This pass moves pods off another Node, and they should not land here.
    pub others_move: bool,
}

type Stage = (Plan<NodeStep>, Option<Drain>);

impl<'a> Situation<'a> {
    /// Its notice, if that is advisory and the Node may be drained for it.
    pub fn advisory(&self, settings: &DrainSettings, now: Timestamp) -> Option<&'a Notice> {
        let action = decide(self.signal, self.node, self.instance, settings, now);
        let notice = self.signal.notice();
        notice.filter(|notice| notice.advisory.is_some() && matches!(action, Action::Drain(_)))
    }

    /// Whether the cap must be asked. Near a stop, a person must hear in time if the last call
    /// will find no room.
    pub fn needs_room(&self, now: Timestamp) -> bool {
        let is_stop_near = self.signal.notice().is_some_and(|it| it.is_stop_near(now));
        let has_pods = |survey: &Survey| match is_stop_near {
            true => survey.to_evict_by_the_last_call().next().is_some(),
            false => survey.has_pods_to_evict(),
        };
        self.survey.is_some_and(has_pods) && !holds_a_place(self.node)
    }

    /// Whether a sweep is about to move pods off the Node. A drain that is long blocked doesn't
    /// count, or other Nodes would be cordoned for it on every sweep.
    pub fn moves_pods(&self, now: Timestamp) -> bool {
        let is_current = |notice: &Notice| {
            let is_last_call = notice.last_call_since(now).and(notice.stop()) > Some(now);
            notice.is_found_by_sweeps() && (now < notice.deadline || is_last_call)
        };
        let has_room = holds_a_place(self.node) || self.room == Some(Ok(()));
        let has_moves = self.survey.is_some_and(|survey| survey.has_moves);
        has_room && has_moves && self.signal.notice().is_some_and(is_current)
    }
}

pub fn node(situation: &Situation<'_>, settings: &DrainSettings, now: Timestamp) -> Stage {
    let Situation { signal, node, .. } = *situation;
    let action = decide(signal, node, situation.instance, settings, now);
    match (action, signal.notice()) {
        (Action::Leave(_), _) if matches!(signal, Signal::EndStandby(_)) => (nothing(), None),
        (Action::Leave(reason), _) => (report(Outcome::Kept, &reason), None),
        (Action::Escalate(reason), _) => (report(Outcome::Stuck, &reason), None),
        (Action::Overtaken(reason), _) => (nothing(), Some(Drain::Overtaken(reason))),
        (Action::Restore(marks, reason), _) => (mark(node, marks, Outcome::Restored, reason), None),
        (Action::Drain(marks), Some(notice)) if notice.advisory.is_some() => {
            ahead(situation, notice, marks, now)
        }
        (Action::Drain(_), Some(notice))
            if situation.is_unproven && !is_begun(notice, node, now) =>
        {
            let reason = "if its hook is still waiting";
            (preview(reason), Some(Drain::Unproven))
        }
        (Action::Drain(marks), _) => (cordon(node, marks), Some(Drain::Running)),
    }
}

/// For an advisory notice. `marks` have the cordon.
fn ahead(situation: &Situation<'_>, notice: &Notice, marks: Marks, now: Timestamp) -> Stage {
    let (node, has_changed) = (situation.node, "the Node has just changed");
    let Some(survey) = situation.survey else {
        return (nothing(), Some(Drain::NoRoom(has_changed.into())));
    };
    let is_last_pass = situation.ends_sweep || notice.has_run_out(now);
    if !holds_a_place(node) {
        let drain = match &situation.room {
            Some(Err(why)) => Drain::NoRoom(why.clone()),
            _ if !survey.has_pods_to_evict() => Drain::Uncordoned,
            Some(Ok(())) => Drain::Running,
            None => Drain::NoRoom(has_changed.into()),
        };
        let plan = match drain {
            Drain::Running => {
                let exclusion = marks.exclusion.set(survey.staying.is_empty());
                cordon(node, Marks { exclusion, ..marks })
            }
            _ if situation.others_move && !node.marks.unschedulable => standby(node, notice, now),
            _ => uncordon(node, "it has no pod to move"),
        };
        return (plan, Some(drain));
    }

    let is_ours = node.marks.drainer.as_ref().is_some_and(|it| it.uncordon);
    // The next sweep can lift the cordon, but nothing comes after a message's last pass.
    let can_hold = survey.awaits_replacement && notice.is_found_by_sweeps();
    let is_over = survey.leaving.is_empty() || (is_last_pass && !can_hold);
    if let Some(why) = &survey.needed_for
        && is_ours
        && (is_over || survey.is_needed_now)
    {
        return (uncordon(node, why), Some(Drain::Uncordoned));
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
        cordon(node, marks)
    };
    (plan, Some(Drain::Running))
}

fn cordon(node: &NodeFacts, marks: Marks) -> Plan<NodeStep> {
    let reason = marks.drainer.as_ref().map(|mark| mark.reason.clone());
    let reason = reason.unwrap_or_default();
    match node.has(&marks) {
        true => preview(&reason),
        false => mark(node, marks, Outcome::Cordoned, &reason),
    }
}

/// Lifts our cordon and label, if the Node has them. The mark stays, since its time tells which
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
    let reason = format!(
        "while other Nodes' pods move, since it awaits {}",
        notice.reason
    );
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
pub fn after_the_sweep(plan: &Plan<NodeStep>) -> Option<Signal> {
    plan.steps.iter().find_map(|step| match step {
        NodeStep::Mark { node, entry, .. } if entry.outcome == Outcome::CordonedOnStandby => {
            let earlier = node.marks.drainer.clone();
            Some(Signal::EndStandby(earlier.filter(|mark| !is_standby(mark))))
        }
        _ => None,
    })
}

/// For a Node that another process's cordon has put over the cap, before any of its pods has left.
pub fn back_off(node: &NodeFacts, why: &str) -> Plan<NodeStep> {
    let lifted = node.marks.clone().without_drain();
    match has_advisory_mark(node) {
        true => mark(node, lifted, Outcome::Restored, why),
        false => nothing(),
    }
}

fn mark(node: &NodeFacts, marks: Marks, outcome: Outcome, reason: &str) -> Plan<NodeStep> {
    let step = NodeStep::Mark {
        node: node.clone().into(),
        marks: marks.into(),
        entry: Entry::new(outcome, reason),
    };
    vec![step].into()
}

fn preview(reason: &str) -> Plan<NodeStep> {
    vec![NodeStep::Preview(Entry::new(Outcome::WouldDrain, reason))].into()
}

fn nothing() -> Plan<NodeStep> {
    Vec::new().into()
}

#[cfg(test)]
mod tests {
    use steward_nodes::pods::{Controller, Deletion, PodFacts};

    use super::*;
    use crate::plan::pods::Destination;
    use crate::plan::testing::{minute, pod, reboot};

    /// Passes over one Node, a minute after its drain could begin.
    #[derive(Default)]
    struct Passes {
        node: NodeFacts,
        ends_sweep: bool,
        others_move: bool,
        after_the_sweep: Option<Signal>,
    }

    impl Passes {
        /// Returns whether the Node is then cordoned, and out of its load balancers. Only the pod
        /// "db" has nowhere else to go.
        fn with(&mut self, pods: &[&PodFacts]) -> (bool, bool) {
            let (notice, now) = (reboot(11), minute(11));
            let tied = [("db".into(), Destination::Nowhere("zone".into()))].into();
            let pods = pods.iter().copied().cloned().collect();
            let survey = Survey::new(pods, &tied, None, &notice, now);
            self.run(&Signal::Leaving(notice), Some(&survey))
        }

        fn run(&mut self, signal: &Signal, survey: Option<&Survey>) -> (bool, bool) {
            let situation = Situation {
                signal,
                node: &self.node,
                instance: None,
                is_unproven: false,
                ends_sweep: self.ends_sweep,
                survey,
                room: Some(Ok(())),
                others_move: self.others_move,
            };
            let (plan, _) = node(&situation, &DrainSettings::default(), minute(11));
            self.after_the_sweep = after_the_sweep(&plan);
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
        assert!(!holds_a_place(&passes.node));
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
    fn a_standby_cordon_holds_no_place_and_leaves_the_node_as_it_was() {
        let ([db, cache, _], mut passes) = (pods(), Passes::default());
        passes.with(&[&db, &cache]);
        passes.with(&[&db]);
        let before = passes.node.marks.clone();
        passes.others_move = true;
        assert!(passes.with(&[&db]).0 && !holds_a_place(&passes.node));

        let end = passes.after_the_sweep.take().unwrap();
        passes.run(&end, None);
        assert_eq!(passes.node.marks, before);
    }
}
