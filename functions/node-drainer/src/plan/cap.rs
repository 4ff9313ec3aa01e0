//! How many Nodes may be drained at once for advisory notices, after which their machines may stay.
//!
//! The Nodes are counted before a cordon, and again after it. Two processes can both see the last slot
//! free, but at least one of them then sees both cordons, and lifts its own.

use jiff::Timestamp;
use steward_core::plan::Plan;
use steward_core::{Outcome, Result};
use steward_nodes::node::NodeFacts;

use super::decide::{counts_against_cap, has_advisory_mark};
use super::drain::DrainState;
use super::facts::{CapStatus, Facts};
use super::step::{NodeStep, mark, nothing};
use super::survey::Survey;

/// A cluster's EC2 Nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeCount {
    all: usize,
    draining: usize,
}

impl NodeCount {
    pub fn add(&mut self, node: &NodeFacts) {
        self.all += 1;
        self.draining += usize::from(counts_against_cap(node));
    }
}

/// Near a stop, a Node asks early: a person must hear in time if the cap will block its final minutes.
pub fn needs_admission(facts: &Facts, now: Timestamp) -> bool {
    let is_stop_near = facts.signal.notice().is_some_and(|it| it.is_stop_near(now));
    let has_pods = |survey: &Survey| match is_stop_near {
        true => survey.to_evict_before_stop().next().is_some(),
        false => survey.has_pods_to_evict(),
    };
    facts.survey.as_ref().is_some_and(has_pods) && !counts_against_cap(&facts.node)
}

/// Admits Nodes in their order. Those that only ask early get what is left.
pub fn admit(all: &mut [Facts], count: Result<NodeCount>, now: Timestamp) {
    let mut asking: Vec<_> = all
        .iter_mut()
        .filter(|it| needs_admission(it, now))
        .collect();
    asking.sort_by_key(|it| !it.survey.as_ref().is_some_and(Survey::has_pods_to_evict));
    for (earlier, facts) in asking.into_iter().enumerate() {
        facts.cap = refusal(&count, earlier + 1).map_or(CapStatus::Admitted, CapStatus::Refused);
    }
}

pub fn needs_recount(facts: &Facts, state: &DrainState) -> bool {
    facts.cap == CapStatus::Admitted && *state == DrainState::Running
}

/// `count` and `node` are from after the Node's cordon.
pub fn recount(count: Result<NodeCount>, node: &NodeFacts) -> (Plan<NodeStep>, DrainState) {
    let Some(why) = refusal(&count, 0) else {
        return (nothing(), DrainState::Running);
    };
    let undo = match has_advisory_mark(node) {
        true => mark(
            node,
            node.marks.clone().without_drain(),
            Outcome::Restored,
            &why,
        ),
        false => nothing(),
    };
    (undo, DrainState::OverCap(why))
}

/// Why so many `more` Nodes may not be drained beside those that are counted.
fn refusal(count: &Result<NodeCount>, more: usize) -> Option<String> {
    let NodeCount { all, draining } = match count {
        Ok(count) => count,
        Err(failure) => return Some(format!("the Nodes could not be counted: {failure}")),
    };
    let cap = (all / 10).max(1);
    let why = format!("{cap} of the cluster's {all} Nodes may be drained ahead of time at once");
    (draining + more > cap).then_some(why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_of_the_nodes_and_at_least_one_may_be_drained() {
        let admitted = |(all, draining)| {
            let count = Ok(NodeCount { all, draining });
            (1..all)
                .filter(|more| refusal(&count, *more).is_none())
                .count()
        };
        assert_eq!(
            [(29, 0), (29, 1), (7, 0), (7, 1)].map(admitted),
            [2, 1, 1, 0]
        );
    }
}
