//! What a plan is made of.

use std::time::Duration;

use steward_core::dry_run::Effect;
use steward_core::marks::Marks;
use steward_core::{Outcome, Requeue};
use steward_nodes::event::Hook;
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

pub const EVICTION_REASON: &str = "its Node is being drained";

#[derive(Debug, PartialEq)]
pub struct Plan<S> {
    pub steps: Vec<S>,
    /// When to come back, if no step ends the plan with another answer.
    pub requeue: Requeue,
}

impl<S> From<Vec<S>> for Plan<S> {
    fn from(steps: Vec<S>) -> Self {
        Self {
            steps,
            requeue: Requeue::Done,
        }
    }
}

/// What a dry run needs to know of any step.
pub trait Step {
    fn effect(&self) -> Effect;

    /// What is reported in its place.
    fn in_dry_run(self) -> Vec<Entry>;
}

/// A step for a notice and its hook.
#[derive(Debug, PartialEq)]
pub enum NoticeStep {
    Report(Entry),
    /// Ends the plan if the lifecycle action is not active.
    Heartbeat(HookCall),
    /// Ends the plan. A dry run keeps no hook alive, so it reports `in_dry_run` and doesn't wait.
    AwaitNode {
        entry: Entry,
        after: Duration,
        in_dry_run: Entry,
    },
    Complete {
        call: HookCall,
        is_last_try: bool,
    },
}

/// A call about a lifecycle action.
#[derive(Debug, PartialEq)]
pub struct HookCall {
    pub hook: Hook,
    /// An action that is not active may have yet to begin, rather than have ended.
    pub may_be_early: bool,
    /// Until the next pass, if the call is to be made again.
    pub pause: Duration,
}

/// A step for one Node.
#[derive(Debug, PartialEq)]
pub enum NodeStep {
    Report(Entry),
    /// Does nothing, but a dry run reports it.
    Preview(Entry),
    /// Ends the plan, to see later what the writes have led to.
    Await(Duration),
    /// Go on only if the Node is still the one that was observed.
    LookAgain,
    Mark {
        node: Box<NodeFacts>,
        marks: Box<Marks>,
        entry: Entry,
    },
    /// Each pod's state is added to the `summary`, which is then recorded.
    Evict {
        pods: Vec<PodFacts>,
        summary: Entry,
    },
}

impl Step for NoticeStep {
    fn effect(&self) -> Effect {
        Effect::Acts
    }

    fn in_dry_run(self) -> Vec<Entry> {
        match self {
            Self::Report(entry)
            | Self::AwaitNode {
                in_dry_run: entry, ..
            } => vec![entry],
            Self::Heartbeat(_) | Self::Complete { .. } => Vec::new(),
        }
    }
}

impl Step for NodeStep {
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
            Self::Mark { entry, .. } if entry.outcome == Outcome::Restored => {
                vec![entry.with_outcome(Outcome::WouldRestore)]
            }
            Self::Mark { entry, .. } if entry.outcome == Outcome::Included => Vec::new(),
            Self::Mark { entry, .. } if entry.outcome == Outcome::CordonedOnStandby => {
                vec![entry.with_outcome(Outcome::WouldTaint)]
            }
            Self::Mark { entry, .. } => vec![entry.with_outcome(Outcome::WouldDrain)],
            Self::Evict { pods, .. } => {
                let entry = |pod| Entry::of_pod(Outcome::WouldEvictPod, pod, EVICTION_REASON);
                pods.iter().map(entry).collect()
            }
            Self::Report(entry) => match entry.outcome {
                // These tell how a drain is going, and a dry run has begun none.
                Outcome::Waiting | Outcome::Drained | Outcome::DrainTimedOut => Vec::new(),
                _ => vec![entry],
            },
            Self::Preview(entry) => vec![entry],
            Self::Await(_) | Self::LookAgain => Vec::new(),
        }
    }
}
