//! One minute's run. A quiet cluster is read once. One with a machine that may soon be due is
//! looked at again until the next run takes over, so that nothing waits for the schedule.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use steward_access::deadline::Deadline;
use steward_access::fleet::CONCURRENCY;
use steward_access::throttle::LastThrottle;
use steward_access::visit::Member;
use steward_access::{Context, requeue, throttle};
use steward_core::config::{Cluster, Discovery};
use steward_core::dry_run::DryRun;
use steward_core::instance::InstanceId;
use steward_core::metric::Metric;
use steward_core::report::Subject;
use steward_core::{Outcome, Requeue, Result};
use steward_nodes::cluster::{ClusterCache, IndexedCluster, report_failure};
use steward_nodes::owners::note_if_dry;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::execute::Executor;
use crate::observe;
use crate::plan::{self, Plan, Watch};

/// No round begins later than this, by when the next run has. The invocation has 30 seconds more.
const STAY_FOR: Duration = Duration::from_mins(1);
/// How often EC2 is asked about a watched machine.
const WATCH_EVERY: Duration = Duration::from_secs(3);

/// What a cluster's rounds hand on to each other.
#[derive(Default)]
struct Vigil {
    refused: BTreeSet<InstanceId>,
    watch: Watch,
    /// When the last plan asked to be made again, whatever the watch finds.
    due: Option<Instant>,
}

struct Run<'a> {
    context: &'a Context<'a>,
    clusters: &'a ClusterCache,
    /// For a round. A cluster that waits between rounds holds none.
    turns: Semaphore,
    /// No round begins after this.
    last_round: Deadline,
}

pub async fn heal(context: &Context<'_>, clusters: &ClusterCache) {
    let Context { config, report, .. } = context;
    // A cluster that is never healed need not let the healer in, so it is not even looked up.
    let may_be_wanted = |cluster: &Cluster| {
        let possible = config.possible_settings(cluster);
        possible.iter().any(|it| plan::is_wanted(&it.heal))
    };
    let is_searched = |discovery: &Discovery| may_be_wanted(&discovery.anywhere());
    if config.clusters.iter().any(may_be_wanted) || config.discoveries.iter().any(is_searched) {
        // A person who only looks wants the answer now.
        let stay = if context.dry_run == DryRun::Payload {
            Duration::ZERO
        } else {
            STAY_FOR
        };
        let run = Run {
            context,
            clusters,
            turns: Semaphore::new(CONCURRENCY),
            last_round: context.deadline.for_starting().capped(stay),
        };
        let visit = async |member: Member| match member {
            Err((discovery, failure)) => report_failure(context, &discovery, &failure),
            Ok(cluster) if !may_be_wanted(&cluster) => {
                note_if_dry(context, &cluster);
                report_unwanted(context, Subject::cluster(cluster));
            }
            Ok(cluster) => {
                if let Err(failure) = run.rounds(&cluster).await {
                    report_failure(context, &cluster, &failure);
                }
            }
        };
        let members = context.fleet.members(config, is_searched);
        members.for_each_concurrent(None, visit).await;
    } else {
        report_unwanted(context, Subject::default());
    }
    report.set(Metric::HealFailed, report.first_cause().is_some().into());
}

fn report_unwanted(context: &Context<'_>, subject: Subject) {
    let restrained = context.config.heal.restrained;
    let why = restrained.unwrap_or("heal.when is never");
    let reason = format!("nothing is looked at: {why}");
    context.report.add(subject, Outcome::Quiet, reason);
}

impl Run<'_> {
    async fn rounds(&self, cluster: &Cluster) -> Result<Requeue> {
        let throttle = LastThrottle::default();
        let rounds = requeue::repeat(
            vec![Vigil::default()],
            Duration::MAX,
            self.last_round,
            async |vigils| vec![self.round(cluster, &mut vigils[0], &throttle).await],
        );
        let last = async { rounds.await.remove(0).1 };
        throttle.bound(self.context.deadline, last).await
    }

    async fn round(
        &self,
        cluster: &Cluster,
        vigil: &mut Vigil,
        last_throttle: &LastThrottle,
    ) -> Result<Requeue> {
        let context = self.context;
        let result = throttle::outlast_between(context.deadline.for_starting(), async || {
            let _turn = self.turns.acquire().await;
            let result = match Box::pin(self.clusters.open(context, cluster)).await {
                Ok(Some(cluster)) => Box::pin(self.reconcile(&cluster, vigil)).await,
                Ok(None) => Ok(Requeue::Done),
                Err(failure) => Err(failure),
            };
            last_throttle.note(result)
        });
        Requeue::unless_outdated(result.await)
    }

    async fn reconcile(&self, cluster: &IndexedCluster, vigil: &mut Vigil) -> Result<Requeue> {
        let context = self.context;
        if !plan::is_wanted(&cluster.settings.heal) {
            report_unwanted(context, cluster.subject());
            return Ok(Requeue::Done);
        }
        let is_due = vigil.due.is_some_and(|due| Instant::now() >= due);
        if vigil.is_watching() && !is_due && !observe::has_news(cluster, &vigil.watch).await {
            return Ok(vigil.next_look());
        }
        vigil.watch = Watch::default();

        let (ledger, version) = observe::ledger(cluster.kube()).await?;
        let mut facts = observe::facts(context, cluster, ledger, &vigil.refused).await?;
        let Plan {
            steps,
            requeue,
            watch,
        } = plan::plan(&facts, &cluster.settings.heal, context.now());
        if steps.is_empty() {
            context.report.add(
                cluster.subject(),
                Outcome::Quiet,
                "no running machine's Node is silent",
            );
        }
        let executed = Executor {
            context,
            cluster,
            facts: &mut facts,
            version,
        }
        .execute(steps)
        .await;
        vigil.refused = facts.refused;
        vigil.due = match requeue.sooner(executed?) {
            Requeue::After(delay) => Instant::now().checked_add(delay),
            Requeue::Done => None,
        };
        vigil.watch = watch;
        Ok(vigil.next_look())
    }
}

impl Vigil {
    fn is_watching(&self) -> bool {
        self.watch.instances().next().is_some()
    }

    fn next_look(&self) -> Requeue {
        let due = self.due.map(|due| {
            due.saturating_duration_since(Instant::now())
                .max(Requeue::SOONEST)
        });
        let watch = self.is_watching().then_some(WATCH_EVERY);
        due.into_iter()
            .chain(watch)
            .min()
            .map_or(Requeue::Done, Requeue::After)
    }
}
