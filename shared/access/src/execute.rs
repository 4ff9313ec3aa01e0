//! Applies a plan. Every step passes this test for a dry run, so a new step can't write in one by
//! oversight.

use std::time::Duration;

use steward_core::plan::{DryRun, Plan, PlanStep};
use steward_core::{Requeue, Result};

/// What follows a step that has succeeded.
pub enum Next {
    Continue,
    /// Continue, and reconcile again after this long.
    RequeueAfter(Duration),
    /// Skip the remaining steps, and return this instead of the plan's own result.
    Stop(Requeue),
}

/// A function's writes.
#[expect(
    async_fn_in_trait,
    reason = "there is one thread, so futures need not be Send"
)]
pub trait Executor {
    type Step: PlanStep;

    fn dry_run(&self) -> DryRun;

    async fn apply(&self, step: Self::Step) -> Result<Next>;

    /// Reports an entry for a dry run, and writes nothing.
    fn report(&self, entry: <Self::Step as PlanStep>::Entry);
}

pub async fn execute<E: Executor>(executor: &E, plan: Plan<E::Step>) -> Result<Requeue> {
    let mut requeue = plan.requeue;
    for step in plan.steps {
        if !executor.dry_run().permits(step.effect()) {
            for entry in step.in_dry_run() {
                executor.report(entry);
            }
            continue;
        }
        // Boxed, so that a reconciler that waits between plans takes little memory.
        match Box::pin(executor.apply(step)).await? {
            Next::Continue => {}
            Next::RequeueAfter(delay) => requeue = requeue.sooner(Requeue::After(delay)),
            Next::Stop(result) => return Ok(result),
        }
    }
    Ok(requeue)
}
