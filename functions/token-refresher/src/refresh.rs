//! One run: every cluster, and every destination of each, side by side.
//!
//! All the clusters start at once, the neediest first, and queue in lanes: one for the look-ups of
//! each account and region, and one for each entry of a rule's `to`.

use std::time::Duration;

use futures::StreamExt;
use futures::future::{join, join_all};
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use steward_access::Context;
use steward_access::fleet::CONCURRENCY;
use steward_access::throttle::{outlast, outlast_between};
use steward_core::config::Cluster;
use steward_core::metric::Metric;
use steward_core::names::{Region, Role};
use steward_core::report::Subject;
use steward_core::{Cause, Failure, Outcome};

use crate::clashes::Clashes;
use crate::execute::Executor;
use crate::lanes::Lanes;
use crate::left_config::Watch;
use crate::plan::argo_names;
use crate::reconcile::{Memory, Run};
use crate::target::Target;
use crate::{coverage, triage, validity};

/// Each look-up and each target holds a socket, and Lambda allows 1,024 open files.
const LOOK_UPS_AT_ONCE: usize = 48;
const TARGETS_AT_ONCE: usize = 96;
/// More would only be throttled more often.
const LOOK_UPS_IN_ONE_REGION: usize = 16;
/// A destination that is throttled for longer goes to the back of its lane.
const THROTTLED_TURN: Duration = Duration::from_secs(3);
/// At 10 look-ups a second, this keeps up with a thousand clusters.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(10);

/// A region, a role, and whether the process knows the cluster. Those that it knows are ready at
/// once, and must not queue behind those that wait for EKS.
type LookUpLane<'a> = (&'a Region, &'a Option<Role>, bool);

fn look_up_lane<'a>(context: &Context<'_>, cluster: &'a Cluster) -> LookUpLane<'a> {
    (&cluster.region, &cluster.role, context.fleet.knows(cluster))
}

struct Queues<'a> {
    look_ups: Lanes<LookUpLane<'a>>,
    /// By the positions of the rule, and of the destination in it.
    targets: Lanes<(usize, usize)>,
}

impl<'a> Queues<'a> {
    fn new(context: &Context<'_>, fleet: &'a [Cluster]) -> Self {
        let look_ups = fleet.iter().map(|cluster| look_up_lane(context, cluster));
        let mut targets = Vec::new();
        for (number, rule) in context.config.tokens.iter().enumerate() {
            for _ in fleet.iter().filter(|cluster| rule.may_cover(cluster)) {
                targets.extend((0..rule.destinations.len()).map(|to| (number, to)));
            }
        }
        Self {
            look_ups: Lanes::new(look_ups, LOOK_UPS_AT_ONCE, LOOK_UPS_IN_ONE_REGION),
            targets: Lanes::new(targets.into_iter(), TARGETS_AT_ONCE, CONCURRENCY),
        }
    }
}

pub async fn refresh(context: &Context<'_>, memory: &Memory, left_config: &Watch) {
    let (fleet, failed_listings) = coverage::sources(context).await;
    for (discovery, failure) in failed_listings {
        let subject = Subject::cluster(discovery);
        context.report.fail_cluster(subject, &failure);
    }
    let run = Run {
        context,
        memory,
        clashes: Clashes::new(context, &fleet),
    };
    let queues = Queues::new(context, &fleet);
    let clusters = triage::by_need(context, memory, &fleet).await.into_iter();
    let visits = clusters.map(|cluster| refresh_cluster(&run, &queues, cluster));
    let visits = visits.collect::<FuturesUnordered<_>>().collect::<Vec<_>>();
    let catch_up = context
        .fleet
        .refresh_overdue(&fleet, context.deadline.capped(CATCH_UP_LIMIT));
    let (expiries, ()) = join(visits, catch_up).await;

    context.report_empty_discoveries();
    let sources = coverage::connected(context, &fleet);
    for (subject, why) in argo_names::duplicates(coverage::targets(context, &sources)) {
        context.report.add(subject, Outcome::DuplicateName, why);
    }

    // A destination of which nothing is known counts as expired.
    let unlisted = coverage::unlisted(context).map(|_| Timestamp::UNIX_EPOCH);
    let earliest_configured = expiries.into_iter().flatten().chain(unlisted).min();
    let earliest_left = left_config.report(context, &memory.versions, &fleet).await;
    let earliest = earliest_configured.into_iter().chain(earliest_left).min();
    let seconds = validity::seconds_left(earliest, context.now());
    context.report.set(Metric::TokenValiditySeconds, seconds);
}

/// Returns when the first of the cluster's published tokens expires.
async fn refresh_cluster<'a>(
    run: &Run<'_>,
    queues: &Queues<'a>,
    cluster: &'a Cluster,
) -> Option<Timestamp> {
    let (context, expiries) = (run.context, &run.memory.expiries);
    let lane = look_up_lane(context, cluster);
    let connect = queues.look_ups.in_turn(&lane, || context.connect(cluster));
    let connection = match context.deadline.bound(connect).await {
        Ok(connection) => connection?,
        Err(failure) => {
            let subject = Subject::cluster(cluster);
            // A cluster that was only waiting for its turn is not out of reach.
            if failure.is_throttle || failure.cause == Cause::OutOfTime {
                context.report.fail(subject, &failure);
            } else {
                context.report.fail_cluster(subject, &failure);
            }
            return Some(expiries.earliest(cluster));
        }
    };

    // A rule's destinations share an executor, and so one token.
    let mut rules: Vec<_> = context.config.tokens.iter().enumerate().collect();
    rules.retain(|(_, rule)| rule.covers(cluster, &connection.endpoint.groups));
    let executors: Vec<_> = rules
        .iter()
        .map(|_| Executor::new(context, &connection, &run.memory.pacer))
        .collect();
    let mut targets = Vec::new();
    for ((number, rule), executor) in rules.iter().zip(&executors) {
        let of_rule = coverage::targets_of(context, &connection, rule).enumerate();
        targets.extend(of_rule.map(|(to, target)| (target, executor, (*number, to))));
    }
    let is_configured = |address: &str| targets.iter().any(|(it, ..)| it.address == address);
    expiries.keep_only(cluster, is_configured);

    let visits = targets.iter().map(async |(target, executor, lane)| {
        let publish = async || run.publish(&connection, target, executor).await;
        let in_turn = || outlast_between(context.deadline.capped(THROTTLED_TURN), publish);
        let again_and_again = async || queues.targets.in_turn(lane, in_turn).await;
        match outlast(context.deadline, again_and_again).await {
            Ok(()) => {}
            // What this means depends on what the other destinations hold.
            Err(failure) if context.fleet.is_not_onboarded(cluster, &failure) => {
                return (target, Some(failure));
            }
            Err(failure)
                if matches!(failure.cause, Cause::NoNetworkPath | Cause::LoginRefused)
                    || connection.kube.health.is_unresponsive() =>
            {
                context.report.fail_cluster(target.subject(), &failure);
            }
            Err(failure) => context.report.fail(target.subject(), &failure),
        }
        (target, None)
    });
    let visited = join_all(visits).await;
    let watched = report_refusals(run, cluster, visited);
    let expiry = |target: &Target<'_>| expiries.at(cluster, &target.address);
    watched.into_iter().map(expiry).min()
}

/// Reports the 401s of a discovered cluster, and returns the targets whose tokens count. If none is
/// published, no reader is about to lose one, and the cluster is only not onboarded.
fn report_refusals<'a, 'b>(
    run: &Run<'_>,
    cluster: &Cluster,
    mut visited: Vec<(&'a Target<'b>, Option<Failure>)>,
) -> Vec<&'a Target<'b>> {
    let (context, expiries) = (run.context, &run.memory.expiries);
    // A destination elsewhere that can't be read may hold a token, and its 401 is a hub's.
    let is_accounted_for = |(target, _): &(&Target<'_>, _)| {
        target.is_in_own_cluster() || expiries.has_read(cluster, &target.address)
    };
    let has_no_token = !expiries.has_seen_a_token(cluster) && visited.iter().all(is_accounted_for);
    let first_refusal = visited.iter().find_map(|(_, refusal)| refusal.as_ref());
    if let Some(refusal) = first_refusal
        && has_no_token
        // Another destination may have got in meanwhile.
        && context.fleet.is_not_onboarded(cluster, refusal)
    {
        context.report_not_onboarded(cluster, refusal);
        visited.retain(|(_, refusal)| refusal.is_none());
    }
    for (target, refusal) in &visited {
        if let Some(refusal) = refusal {
            context.report.fail_cluster(target.subject(), refusal);
        }
    }
    visited.into_iter().map(|(target, _)| target).collect()
}
