//! Plans: their steps, which steps a dry run takes, and when to reconcile again.

use std::time::Duration;

use crate::failure::Result;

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
    type Entry;

    /// Even a report counts as acting, since it may create a Kubernetes Event.
    fn effect(&self) -> Effect {
        Effect::Acts
    }

    /// What is reported instead of applying the step.
    fn in_dry_run(self) -> Vec<Self::Entry>;
}

/// When to reconcile an object again. A failure is returned as `Err` instead, and is retried with
/// back-off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Requeue {
    #[default]
    Done,
    /// Nothing failed, and there is more to do after this delay.
    After(Duration),
}

impl Requeue {
    /// For an object that changed between a read and a write.
    pub const AT_ONCE: Self = Self::After(Self::SOONEST);
    /// The shortest delay. It is not zero, so that an object that keeps changing uses up its wait.
    pub const SOONEST: Duration = Duration::from_millis(25);

    /// For an object with two reasons to be requeued.
    pub fn sooner(self, other: Self) -> Self {
        match (self, other) {
            (Self::After(one), Self::After(other)) => Self::After(one.min(other)),
            (Self::Done, either) | (either, Self::Done) => either,
        }
    }

    /// For an object of several parts: it has failed if any part has, and is done once all are.
    pub fn of_all(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let mut parts = parts.into_iter();
        parts.try_fold(Self::Done, |soonest, part| Ok(soonest.sooner(part?)))
    }
}

/// Whether an invocation may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRun {
    Off,
    /// The stack has `DryRun=true`, or the cluster `dryRun: true`, to try the function or to pause
    /// it.
    Stack,
    /// An operator has sent `check`, or a payload with `dryRun`.
    Payload,
}

/// What a step would do, as far as a dry run cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It writes nothing, so a dry run takes it too.
    Reads,
    /// It lifts our marks from a machine that is running.
    LiftsMarks,
    /// Anything else.
    Acts,
}

impl DryRun {
    /// The mode for one cluster. Its settings can start a dry run, but never end one.
    pub fn in_cluster(self, is_dry: bool) -> Self {
        match self {
            Self::Off if is_dry => Self::Stack,
            _ => self,
        }
    }

    /// Whether a step with this effect is taken. A paused stack still lifts its marks, since a
    /// machine that it had fenced would otherwise run with the out-of-service taint.
    pub fn permits(self, effect: Effect) -> bool {
        match self {
            Self::Off => true,
            Self::Stack => matches!(effect, Effect::Reads | Effect::LiftsMarks),
            Self::Payload => effect == Effect::Reads,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::{Cause, Failure};

    #[test]
    fn an_item_comes_back_for_its_most_urgent_part_and_fails_with_any() {
        let after = |seconds| Ok(Requeue::After(Duration::from_secs(seconds)));
        let failed = Err(Failure::new(Cause::Unavailable, "busy"));
        assert_eq!(Requeue::of_all([]), Ok(Requeue::Done));
        assert_eq!(
            Requeue::of_all([after(5), Ok(Requeue::Done), after(1)]),
            after(1)
        );
        assert_eq!(
            Requeue::of_all([after(1), failed.clone(), Ok(Requeue::Done)]),
            failed
        );
    }
}
