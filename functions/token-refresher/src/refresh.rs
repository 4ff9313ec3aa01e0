//! One run: every cluster, and every destination of each, concurrently.
//!
//! All the clusters start at once, the most urgent first. They queue for their connections by account
//! and region, and then for the driver of each entry of a rule's `to`.

use std::cell::Cell;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join, join_all};
use jiff::Timestamp;
use steward_access::Context;
use steward_access::driver::{Driver, Retry};
use steward_access::fleet::visit::visit;
use steward_access::fleet::{CONCURRENCY, Connection};
use steward_core::config::{Cluster, ROLE_TOKEN_LIFETIME, TokenRule};
use steward_core::metric::Metric;
use steward_core::report::Subject;
use steward_core::{Cause, Failure, Outcome, Result};

use crate::apply::Minter;
use crate::clashes::Clashes;
use crate::reconcile::Reconciler;
use crate::state::WarmState;
use crate::target::Target;
use crate::{coverage, left_config, plan};

/// Each target holds a socket, and Lambda allows 1,024 open files.
const TARGETS_AT_ONCE: usize = 96;
/// With two, one target that hangs doesn't stop its driver.
const SMALLEST_SHARE: usize = 2;
/// At 10 descriptions a second, this keeps up with a thousand clusters.
const REFRESH_FOR: Duration = Duration::from_secs(10);

pub async fn refresh(context: &Context<'_>, state: &WarmState) {
    let (report, deadline, expiries) = (context.report, context.deadline, &state.expiries);
    let (fleet, failed_listings) = coverage::sources(context).await;
    for (discovery, failure) in failed_listings {
        report.fail_cluster(Subject::cluster(discovery), &failure);
    }
    state.prefetch_expiries(context, &fleet).await;

    let reconciler = Reconciler {
        context,
        state,
        clashes: Clashes::new(context, &state.versions, &fleet),
    };
    // A token may lapse before the next run, so a throttle is retried up to the deadline.
    let retry = Retry {
        last_attempt: deadline,
        ..Retry::scheduled(deadline, Duration::ZERO)
    };
    let drivers = drivers(&context.config.tokens, &fleet, retry);
    let now = context.now();
    let urgency = |cluster: &Cluster| plan::urgency(&expiries.all(cluster), now);
    let work = async |cluster: &Cluster| match deadline.bound(context.connect(cluster)).await? {
        Some(source) => Ok(refresh_cluster(&reconciler, &drivers, &source).await),
        None => Ok(None),
    };
    // Any limit here could fill up with the clusters that wait for one store.
    let results = visit(coverage::members(&fleet), urgency, usize::MAX, &work);
    let earliest = results.map(|(cluster, result)| {
        result.unwrap_or_else(|failure| {
            // A cluster that was only waiting in a queue is not unreachable.
            if failure.is_throttle || failure.cause == Cause::OutOfTime {
                report.fail(Subject::cluster(&cluster), &failure);
            } else {
                report.fail_cluster(Subject::cluster(&cluster), &failure);
            }
            Some(expiries.all(&cluster).into_iter().min().unwrap_or_default())
        })
    });
    let refresh_until = deadline.capped(REFRESH_FOR);
    let overdue = context.fleet.refresh_overdue(&fleet, refresh_until);
    let (mut earliest, ()) = join(earliest.collect::<Vec<_>>(), overdue).await;

    context.report_empty_discoveries();
    for (subject, why) in coverage::duplicate_names(context, &fleet) {
        report.add(subject, Outcome::DuplicateName, why);
    }
    // A destination of which nothing is known counts as expired.
    earliest.extend(coverage::unlisted(context).map(|_| Some(Timestamp::UNIX_EPOCH)));
    earliest.push(left_config::report(context, state, &fleet).await);
    // With no destination nothing can lapse, but the alarm still needs a value.
    let earliest = earliest.into_iter().flatten().min();
    let left = earliest.map_or(ROLE_TOKEN_LIFETIME, |at| at.duration_since(context.now()));
    report.set(Metric::TokenValiditySeconds, left.as_secs().max(0));
}

/// For each rule, a driver for each of its destinations, with a share of the limit in proportion to
/// its targets. A store that hangs then fills only its own share.
fn drivers(rules: &[TokenRule], fleet: &[Cluster], retry: Retry) -> Vec<Vec<Driver>> {
    let clusters = |rule: &TokenRule| fleet.iter().filter(|it| rule.may_cover(it)).count();
    let targets = |rule: &TokenRule| clusters(rule) * rule.destinations.len();
    let total = rules.iter().map(targets).sum::<usize>().max(1);
    let of_rule = |rule: &TokenRule| {
        let share = (TARGETS_AT_ONCE * clusters(rule) / total).clamp(SMALLEST_SHARE, CONCURRENCY);
        let driver = |_| Driver::new(retry, share).strict();
        rule.destinations.iter().map(driver).collect()
    };
    rules.iter().map(of_rule).collect()
}

/// Returns when the first of the cluster's published tokens expires.
async fn refresh_cluster(
    reconciler: &Reconciler<'_>,
    drivers: &[Vec<Driver>],
    source: &Connection,
) -> Option<Timestamp> {
    let (context, expiries) = (reconciler.context, &reconciler.state.expiries);
    let (cluster, groups) = (&source.cluster, &source.endpoint.groups);
    let rules = context.config.tokens.iter().zip(drivers);
    let rules = rules.filter(|(rule, _)| rule.covers(cluster, groups));
    let with_minter = |rule| (rule, Minter::new(context, source));
    let rules: Vec<_> = rules.map(with_minter).collect();
    let mut targets = Vec::new();
    for ((rule, drivers), minter) in &rules {
        let of_rule = coverage::targets(context, source, rule).zip(*drivers);
        targets.extend(of_rule.map(|(target, driver)| (target, driver, minter)));
    }
    let is_configured = |address: &str| targets.iter().any(|(it, ..)| it.address == address);
    expiries.retain(cluster, is_configured);

    let runs = targets.iter().map(async |(target, driver, minter)| {
        let has_written = Cell::new(false);
        let run = driver.run(async |_| reconciler.reconcile(target, minter, &has_written).await);
        let result = run.await.map(drop);
        (target, report_failure(context, source, target, result))
    });
    let counted = report_refusals(reconciler, cluster, join_all(runs).await);
    let expiry = |target| expiries.get(target).unwrap_or_default();
    counted.into_iter().map(expiry).min()
}

/// Returns a discovered cluster's 401 unreported, since its meaning depends on the other targets.
fn report_failure(
    context: &Context<'_>,
    source: &Connection,
    target: &Target<'_>,
    result: Result<()>,
) -> Option<Failure> {
    let failure = result.err()?;
    if failure.cause == Cause::LoginRefused && !source.cluster.listed {
        return Some(failure);
    }
    let is_unreachable = matches!(failure.cause, Cause::NoNetworkPath | Cause::LoginRefused);
    if is_unreachable || source.kube.health.is_unresponsive() {
        context.report.fail_cluster(target.subject(), &failure);
    } else {
        context.report.fail(target.subject(), &failure);
    }
    None
}

/// Reports the 401s of a discovered cluster, and returns the targets whose tokens count. If none is
/// published, no reader is about to lose one, and the cluster is only not onboarded.
fn report_refusals<'a, 'b>(
    reconciler: &Reconciler<'_>,
    cluster: &Cluster,
    mut results: Vec<(&'a Target<'b>, Option<Failure>)>,
) -> Vec<&'a Target<'b>> {
    let (context, expiries) = (reconciler.context, &reconciler.state.expiries);
    // A destination elsewhere that can't be read may hold a token, and its 401 is a hub's.
    let is_known = |it: &Target<'_>| it.is_in_own_cluster() || expiries.get(it).is_some();
    // The function's own login counts only if a target needs it, since `left_config` logs in too.
    let needs_own_login = results.iter().any(|(it, _)| it.is_in_own_cluster());
    if let Some(refusal) = results.iter().find_map(|(_, refusal)| refusal.as_ref())
        && !expiries.has_seen_a_token(cluster)
        && results.iter().all(|(target, _)| is_known(target))
        && (!needs_own_login || context.fleet.is_not_onboarded(cluster, refusal))
    {
        context.report_not_onboarded(cluster, refusal);
        results.retain(|(_, refusal)| refusal.is_none());
    }
    for (target, refusal) in &results {
        if let Some(refusal) = refusal {
            context.report.fail_cluster(target.subject(), refusal);
        }
    }
    results.into_iter().map(|(target, _)| target).collect()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::pending;

    use steward_access::driver::when_slow;
    use steward_access::time::Deadline;
    use steward_core::Requeue;
    use steward_core::config::ClusterRef;

    use super::*;
    use crate::plan::scene::{HOUR, Scene, cluster, in_aws, role};

    /// Every target of each rule's first destination hangs. Returns the targets that were started,
    /// for each destination.
    async fn started(rules: &[TokenRule], fleet: &[Cluster]) -> Vec<Vec<usize>> {
        let retry = Retry::until(Deadline::after(Duration::from_mins(1)));
        let drivers = drivers(rules, fleet, retry);
        let destinations = drivers.iter().flat_map(|it| it.iter().enumerate());
        let started = destinations.map(async |(position, driver)| {
            let started = &RefCell::new(Vec::new());
            let runs = (0..fleet.len()).map(|target| {
                driver.run(async move |_| {
                    if !retry.deadline.time_left().is_zero() {
                        started.borrow_mut().push(target);
                    }
                    if position == 0 {
                        when_slow(pending::<()>(), async {}).await;
                    }
                    Ok(Requeue::Done)
                })
            });
            join_all(runs).await;
            started.take()
        });
        join_all(started).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_store_that_hangs_takes_its_share_in_order_and_stops_no_other() {
        let fleet: Vec<_> = (0..100)
            .map(|it| cluster(&format!("c{it}"), "us-east-1"))
            .collect();
        let (mut for_all, mut for_one) =
            (Scene::new(role(), "a").rule, Scene::new(role(), "b").rule);
        for_all.destinations = vec![in_aws(HOUR); 4];
        for_one.sources = Some(vec![ClusterRef::Cluster(fleet[0].clone().into())]);

        let started = started(&[for_all, for_one], &fleet).await;
        let counts: Vec<_> = started.iter().map(Vec::len).collect();
        assert_eq!(counts, [23, 100, 100, 100, SMALLEST_SHARE]);
        assert_eq!(started[0], Vec::from_iter(0..23));
    }
}
