//! The steps of a plan, and what a dry run reports instead.

use std::time::Duration;

use steward_core::marks::Marks;
use steward_core::plan::{Effect, Plan, PlanStep};
use steward_core::{Failure, Outcome};
use steward_nodes::event::Hook;
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

#[derive(Debug, PartialEq)]
pub enum HookStep {
    Report(Entry),
    ReportFailure(Failure),
    /// A dry run keeps no hook alive, so it reports `in_dry_run` and doesn't wait.
    Await {
        entry: Entry,
        delay: Duration,
        in_dry_run: Entry,
    },
    /// Each call ends the plan, with the one that is made from its reply.
    Heartbeat(HookCall),
    Complete {
        call: HookCall,
        is_last_try: bool,
    },
}

#[derive(Debug, PartialEq)]
pub struct HookCall {
    pub hook: Hook,
    /// A lifecycle action that is not active may have yet to begin, rather than have ended.
    pub may_be_early: bool,
    pub retry_after: Duration,
}

#[derive(Debug, PartialEq)]
pub enum NodeStep {
    Report(Entry),
    /// Does nothing, but a dry run reports it.
    Preview(Entry),
    /// Requeues the Node. A dry run has changed nothing, so it doesn't wait.
    Await(Duration),
    /// Fails unless the Node is still the one that was read.
    Recheck,
    Mark {
        node: Box<NodeFacts>,
        marks: Box<Marks>,
        entry: Entry,
    },
    /// Each pod's status is added to the `summary`, which is then recorded.
    Evict {
        pods: Vec<PodFacts>,
        summary: Entry,
    },
}

impl PlanStep for HookStep {
    type Entry = Entry;

    fn in_dry_run(self) -> Vec<Entry> {
        match self {
            Self::Report(entry) => vec![entry],
            Self::Await { in_dry_run, .. } => vec![in_dry_run],
            Self::ReportFailure(_) | Self::Heartbeat(_) | Self::Complete { .. } => Vec::new(),
        }
    }
}

impl PlanStep for NodeStep {
    type Entry = Entry;

    fn effect(&self) -> Effect {
        match self {
            Self::Mark { entry, .. }
                if matches!(entry.outcome, Outcome::Restored | Outcome::Included) =>
            {
                Effect::LiftsMarks
            }
            _ => Effect::Acts,
        }
    }

    fn in_dry_run(self) -> Vec<Entry> {
        match self {
            Self::Mark { entry, .. } => match entry.outcome {
                Outcome::Included => Vec::new(),
                _ => vec![entry.in_dry_run()],
            },
            Self::Evict { pods, .. } => {
                let entry = |pod| eviction(Outcome::PodEvicted.in_dry_run(), pod);
                pods.iter().map(entry).collect()
            }
            Self::Report(entry) => match entry.outcome {
                // These report how a drain is going, and a dry run has begun none.
                Outcome::Waiting | Outcome::Drained | Outcome::DrainTimedOut => Vec::new(),
                _ => vec![entry],
            },
            Self::Preview(entry) => vec![entry],
            Self::Await(_) | Self::Recheck => Vec::new(),
        }
    }
}

pub fn eviction(outcome: Outcome, pod: &PodFacts) -> Entry {
    Entry::of_pod(outcome, pod, "its Node is being drained")
}

pub fn mark(node: &NodeFacts, marks: Marks, outcome: Outcome, reason: &str) -> Plan<NodeStep> {
    let step = NodeStep::Mark {
        node: node.clone().into(),
        marks: marks.into(),
        entry: Entry::new(outcome, reason),
    };
    vec![step].into()
}

pub fn report(outcome: Outcome, reason: &str) -> Plan<NodeStep> {
    vec![NodeStep::Report(Entry::new(outcome, reason))].into()
}

pub fn nothing() -> Plan<NodeStep> {
    Vec::new().into()
}
