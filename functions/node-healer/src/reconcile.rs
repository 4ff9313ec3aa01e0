//! One scheduled run. A quiet cluster is read once. A cluster with a machine that may soon be due
//! is polled until the next run takes over, so that no switch-off waits for the schedule.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use steward_access::Context;
use steward_access::driver::{Driver, Retry};
use steward_access::execute::execute;
use steward_access::fleet::CONCURRENCY;
use steward_core::config::{Cluster, Discovery};
use steward_core::instance::InstanceId;
use steward_core::metric::Metric;
use steward_core::plan::DryRun;
use steward_core::report::Subject;
use steward_core::{Outcome, Requeue, Result};
use steward_nodes::cluster::{ClusterCache, IndexedCluster, for_each_cluster};
use steward_nodes::owners::note_if_dry;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::apply::Applier;
use crate::observe;
use crate::plan::{self, AwaitedStatus};

/// By then the next run has started. The invocation has 30 seconds more.
const POLL_FOR: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_secs(3);

pub async fn heal(context: &Context<'_>, clusters: &ClusterCache) {
    let Context { config, report, .. } = context;
    // An operator who asks for a dry run wants the answer now.
    let max_wait = match context.dry_run {
        DryRun::Payload => Duration::ZERO,
        DryRun::Off | DryRun::Stack => POLL_FOR,
    };
    let mut retry = Retry::scheduled(context.deadline, max_wait);
    retry.last_attempt = retry.last_attempt.capped(POLL_FOR);
    let permits = Arc::new(Semaphore::new(CONCURRENCY));

    // A cluster that is never healed need not admit the healer, so it is not even described.
    let may_heal = |cluster: &Cluster| plan::may_be_enabled(config, cluster);
    let is_searched = |discovery: &Discovery| may_heal(&discovery.anywhere());
    let heal_cluster = async |cluster: &Cluster| {
        if !may_heal(cluster) {
            note_if_dry(context, cluster);
            report_disabled(context, Subject::cluster(cluster));
            return Ok(());
        }
        let mut poll = PollState::default();
        let driver = Driver::new(retry, 1).within(&permits);
        let run = driver.run(async |_| match clusters.open(context, cluster).await? {
            Some(opened) => reconcile(context, &opened, &mut poll).await,
            None => Ok(Requeue::Done),
        });
        run.await.map(drop)
    };
    if config.clusters.iter().any(may_heal) || config.discoveries.iter().any(is_searched) {
        // The permits are the only limit, so a cluster that waits between polls delays no other.
        for_each_cluster(context, is_searched, usize::MAX, heal_cluster).await;
    } else {
        report_disabled(context, Subject::default());
    }
    report.set(Metric::HealFailed, report.first_cause().is_some().into());
}

async fn reconcile(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    poll: &mut PollState,
) -> Result<Requeue> {
    let settings = &cluster.settings.heal;
    if !plan::is_enabled(settings) {
        report_disabled(context, cluster.subject());
        return Ok(Requeue::Done);
    }
    if poll.only_awaits_status() && !observe::status_changed(cluster, &poll.awaited).await {
        return Ok(poll.requeue());
    }
    poll.awaited = AwaitedStatus::default();

    let (ledger, version) = observe::ledger(cluster.kube()).await?;
    let failed = poll.failed.borrow().clone();
    let facts = observe::facts(context, cluster, ledger, failed).await?;
    let (plan, awaited) = plan::cluster(&facts, settings, context.now());
    let applier = Applier {
        context,
        cluster,
        facts: &facts,
        ledger_version: version.into(),
        failed: &poll.failed,
    };
    poll.due = match execute(&applier, plan).await? {
        Requeue::After(delay) => Instant::now().checked_add(delay),
        Requeue::Done => None,
    };
    poll.awaited = awaited;
    Ok(poll.requeue())
}

fn report_disabled(context: &Context<'_>, subject: Subject) {
    let restrained = context.config.heal.restrained;
    let why = restrained.unwrap_or("heal.when is never");
    let reason = format!("healing is off: {why}");
    context.report.add(subject, Outcome::Quiet, reason);
}

/// What one cluster's attempts share within a run.
#[derive(Default)]
struct PollState {
    failed: RefCell<BTreeSet<InstanceId>>,
    awaited: AwaitedStatus,
    /// When the last plan asked to be made again, even if no status changes.
    due: Option<Instant>,
}

impl PollState {
    fn only_awaits_status(&self) -> bool {
        !self.awaited.is_empty() && self.due.is_none_or(|due| Instant::now() < due)
    }

    fn requeue(&self) -> Requeue {
        let until_due = self.due.map(|due| due - Instant::now());
        let until_poll = (!self.awaited.is_empty()).then_some(POLL_INTERVAL);
        let delay = until_due.into_iter().chain(until_poll).min();
        delay.map_or(Requeue::Done, |it| Requeue::After(it.max(Requeue::SOONEST)))
    }
}
