//! One pass over one Node: its cordon, and then its pods.

use std::time::Duration;

use futures::TryFutureExt;
use steward_access::Context;
use steward_access::driver::{Driver, Retry, Task};
use steward_access::execute::execute;
use steward_core::{Outcome, Requeue, Result};
use steward_nodes::journal::Entry;
use tokio::time::Instant;

use crate::apply::NodeApplier;
use crate::batch::Batch;
use crate::observe;
use crate::plan::{self, CapStatus, Drain, Facts, MAX_CORDON_WAIT, Survey};

/// More than a client's calls at once, so that Nodes behind a slow webhook leave permits for the rest.
const NODES_AT_ONCE: usize = 64;
/// The phase after the cordon. No pod is evicted onto a Node of the batch that has yet to be cordoned.
const EVICTIONS: usize = 1;

/// `wait` is how long pods are waited for in place. If it is zero, retries end before any Node can
/// count as stalled, so none has a second pass: hooks need their messages back for heartbeats.
pub fn driver(context: &Context<'_>, wait: Duration) -> Driver {
    let last_attempt = context.deadline.for_starting();
    let retry = Retry {
        last_attempt: last_attempt.capped(wait.max(MAX_CORDON_WAIT)),
        ..Retry::queued(context.deadline, wait)
    };
    Driver::new(retry, NODES_AT_ONCE).stalling_after(MAX_CORDON_WAIT)
}

/// Runs the Node to its result, and reports a failure. Call it for every Node of the batch before
/// awaiting any, so that the driver knows whose cordons to wait for.
pub fn run(
    batch: &Batch<'_>,
    driver: &Driver,
    facts: &mut Facts,
) -> impl Future<Output = Result<Requeue>> {
    let (node, instance) = (facts.node.clone(), facts.instance_id.clone());
    let subject = batch.cluster.subject().node(&node.name).instance(&instance);
    let run = driver.run(async move |task| {
        let applier = NodeApplier::new(batch.context, batch.cluster, &node, &instance);
        let work = Box::pin(reconcile(batch, facts, &applier, task));
        applier.journal.sending_events(work).await
    });
    run.inspect_err(|failure| {
        batch.has_failure.set(true);
        batch.context.report.fail(subject, failure);
    })
}

async fn reconcile(
    batch: &Batch<'_>,
    facts: &mut Facts,
    applier: &NodeApplier<'_>,
    task: &Task,
) -> Result<Requeue> {
    let (context, cluster, kube) = (batch.context, batch.cluster, batch.cluster.kube());
    if !batch.refresh(facts).await? {
        let gone = Entry::new(Outcome::Gone, "the Node has been deleted");
        applier.journal.report(gone);
        return Ok(Requeue::Done);
    }
    let (marks, state) = plan::cordon(facts, &cluster.settings.drain, context.now());
    facts.after_sweep = plan::after_sweep(&marks);
    execute(applier, marks).await?;
    let cordoned_at = Instant::now();
    let (Some(mut state), Some(notice)) = (state, facts.signal.notice()) else {
        return Ok(Requeue::Done);
    };

    task.enter(EVICTIONS).await;
    if plan::needs_recount(facts, &state) {
        let count = batch.count_nodes(cordoned_at).await;
        let undo;
        (undo, state) = plan::recount(count, &observe::node_again(kube, &facts.node).await?);
        execute(applier, undo).await?;
        facts.cap = CapStatus::NotAsked;
    }
    let has_failure = batch.has_failure.get();
    if let Some(wait) = plan::await_cordons(notice, &state, has_failure, context.now()) {
        return execute(applier, wait).await;
    }

    let survey = match facts.survey.take() {
        Some(survey) => survey,
        None => {
            let pods = observe::pods(kube, &facts.node).await?;
            let newcomers = plan::newcomers(&pods, &facts.node, notice, context.now());
            let naming_node = observe::created_with_node_name(kube, newcomers).await?;
            Survey::of_full_drain(pods, &naming_node, notice)
        }
    };
    let drain = Drain {
        notice,
        state: &state,
        survey: &survey,
        ends_sweep: facts.ends_sweep,
        has_evicted: facts.has_evicted,
        now: context.now(),
    };
    let attached = match drain.awaits_volumes() {
        true => {
            observe::volumes_to_detach(cluster, &facts.node, &survey.remaining(), drain.now).await?
        }
        false => Vec::new(),
    };
    let excluded_at = match drain.awaits_load_balancers() {
        true => observe::excluded_at(kube, &facts.node).await?,
        false => None,
    };
    facts.has_evicted |= survey.has_pods_to_evict();
    execute(applier, drain.plan(&attached, excluded_at)).await
}
