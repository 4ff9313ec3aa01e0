//! The shape of every function's plan.

use crate::dry_run::Effect;
use crate::requeue::Requeue;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan<S> {
    /// Applied in order, up to the first that fails.
    pub steps: Vec<S>,
    /// When to reconcile again, even in a dry run. A step may ask for an earlier time.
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

/// What a dry run needs to know about a step.
pub trait PlanStep {
    /// What the function reports.
    type Entry;

    /// Even a report counts as acting, since it may create a Kubernetes Event.
    fn effect(&self) -> Effect {
        Effect::Acts
    }

    /// What is reported instead of applying the step.
    fn in_dry_run(self) -> Vec<Self::Entry>;
}
