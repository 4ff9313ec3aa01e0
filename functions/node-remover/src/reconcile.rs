//! One Node, from its taint to its deletion.
//!
//! Every attempt starts from the first read, so the next attempt finishes one that was interrupted
//! at any point. The driver decides when attempts are made, and keeps the Nodes of a batch in the
//! same phase.

use futures::FutureExt;
use futures::future::{join, join_all};
use steward_access::driver::{Driver, Task, YIELD};
use steward_access::execute::{Executor, execute};
use steward_core::instance::InstanceId;
use steward_core::{Failure, Requeue, Result};
use steward_nodes::pods::PodFacts;

use crate::apply::Applier;
use crate::facts::{Facts, Target};
use crate::observe::{ClusterReads, FirstRead, Observe, Observer, Progress};
use crate::plan::{self, DeadMachine, Disposition, Fence, Plan, Step};

/// In one cluster. This equals the number of concurrent calls that its client allows.
pub const NODES_AT_ONCE: usize = 16;

/// The phases after the taint. In an outage, no volume waits behind pods that have none.
const PODS_WITH_VOLUMES: usize = 1;
const OTHER_PODS: usize = 2;

/// Runs each target to its result, and reports those that fail.
pub async fn reconcile_all(
    reads: &ClusterReads<'_>,
    driver: &Driver,
    targets: Vec<(Target, Option<FirstRead>)>,
) -> Vec<(InstanceId, Result<Requeue>)> {
    let runs = targets.into_iter().map(|(target, mut first_read)| {
        let (progress, instance) = (Progress::default(), target.instance.clone());
        let subject = reads.cluster.subject().node(&target.node);
        let run = driver.run(async move |task| {
            let observer = Observer::new(reads, &target, &progress);
            let facts = Box::pin(observer.node(first_read.take())).await?;
            let applier = Applier::new(&observer, &facts, task);
            let work = reconcile(&facts, &observer, &applier, task);
            applier.journal.sending_events(work).await
        });
        run.map(move |result| {
            if let Err(failure) = &result {
                reads
                    .context
                    .report
                    .fail(subject.instance(&instance), failure);
            }
            (instance, result)
        })
    });
    join_all(runs).await
}

pub async fn reconcile(
    facts: &Facts,
    observer: &impl Observe,
    executor: &impl Executor<Step = Step>,
    task: &Task,
) -> Result<Requeue> {
    let settings = observer.settings();
    let (marks, dead) = plan::node(facts, settings, observer.now());
    let after_marks = execute(executor, marks).await?;
    let Some(dead) = dead else {
        return Ok(after_marks);
    };

    task.enter(PODS_WITH_VOLUMES).await;
    let workloads = Box::pin(observer.workloads(&dead)).await?;
    let pods = plan::pods(&dead, &workloads, settings, observer.now())?;
    let first = delete_pods(pods.with_volumes, &dead, observer, executor, task).await;
    // One pod's failure must not block the other deletions, but changed facts need a new plan.
    if first.as_ref().is_err_and(Failure::is_outdated) {
        return first;
    }

    task.enter(OTHER_PODS).await;
    let second = match delete_pods(pods.others, &dead, observer, executor, task).await {
        Ok(requeue) => Requeue::of_all([Ok(requeue), execute(executor, pods.staying).await]),
        failed => failed,
    };
    let after_pods = Requeue::of_all([first, second])?;

    let after_node = match dead.fence() {
        Some(fence)
            if fence.disposition != Disposition::KeepStopped && after_pods == Requeue::Done =>
        {
            Box::pin(delete_node(fence, workloads.pods, observer, executor, task)).await?
        }
        _ => Requeue::Done,
    };
    Ok(after_marks.sooner(after_pods).sooner(after_node))
}

async fn delete_pods(
    plan: Plan,
    dead: &DeadMachine,
    observer: &impl Observe,
    executor: &impl Executor<Step = Step>,
    task: &Task,
) -> Result<Requeue> {
    // Without a Node, the next delivery might not find these pods.
    if dead.fence().is_some() && task.should_yield(plan::pods_deleted_by(&plan).count()) {
        return Ok(YIELD);
    }
    let settings = observer.settings();
    if plan::may_release_claims(settings) || !dead.is_terminated() {
        return execute(executor, plan).await;
    }
    // Their local volumes are only reported, so no deletion waits for those reads.
    let with_claims = plan::pods_deleted_by(&plan).filter(|pod| !pod.claims.is_empty());
    let storage = Box::pin(observer.storage_of(dead, with_claims.cloned().collect()));
    let (deleted, storage) = join(execute(executor, plan), storage).await;
    // The pods may have turned out to be a live machine's.
    if !deleted.as_ref().is_err_and(Failure::is_outdated) {
        execute(executor, plan::stranded(&storage, settings)?).await?;
    }
    deleted
}

/// `pods` are those that the Node had when this attempt listed them.
async fn delete_node(
    fence: &Fence,
    pods: Vec<PodFacts>,
    observer: &impl Observe,
    executor: &impl Executor<Step = Step>,
    task: &Task,
) -> Result<Requeue> {
    let settings = observer.settings();
    let volumes = observer.volumes(fence, pods).await?;
    let removal = plan::removal(fence, &volumes, settings, observer.now());
    if !plan::is_final_attempt(fence, &removal) {
        let requeue = execute(executor, removal).await?;
        let is_urgent = plan::is_urgent(fence, &volumes.staying);
        return Ok(if is_urgent {
            requeue
        } else {
            task.when_convenient(requeue)
        });
    }
    // Once the Node is deleted, nothing identifies the unscheduled pods that need its disks.
    let stranded = async {
        let unscheduled = observer.unscheduled(fence).await;
        execute(executor, plan::stranded(&unscheduled, settings)?).await
    };
    if plan::may_release_claims(settings) {
        stranded.await?;
        return execute(executor, removal).await;
    }
    let (removed, reported) = join(execute(executor, removal), stranded).await;
    Requeue::of_all([removed, reported])
}
