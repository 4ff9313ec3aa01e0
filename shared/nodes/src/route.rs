//! Offers messages to the clusters that might own their instances. Events name no cluster, so all
//! are searched, and none waits for another.

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::maybe_done;
use futures::{FutureExt, StreamExt};
use steward_access::Context;
use steward_access::fleet::visit::visit;
use steward_access::time::Deadline;
use steward_core::config::{Cluster, Discovery};
use steward_core::report::Subject;
use steward_core::{Cause, Failure, Outcome, Requeue, Result};
use tokio::time::{Instant, sleep_until};

use crate::cluster::{ClusterCache, IndexedCluster, OPENED_AT_ONCE};
use crate::message::Message;
use crate::owners::{may_own, note_if_dry};

/// The cluster whose index has the instance is searched this long before the others. It is nearly
/// always the owner, and then the others need not be searched at all.
const HEAD_START: Duration = Duration::from_millis(500);

/// EKS may take minutes to describe a fleet to a new process. A batch doesn't wait for that, since
/// its other messages may be due again. What has been described is kept for its next delivery.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One cluster's results for the messages that it was offered.
#[derive(Default)]
pub struct ClusterReply {
    /// For each Node that it has reconciled: its message's `position`, and the result.
    pub reconciled: Vec<(usize, Result<Requeue>)>,
    /// Why the cluster couldn't be searched for the other messages' instances.
    pub failure: Option<Failure>,
}

impl From<Failure> for ClusterReply {
    fn from(failure: Failure) -> Self {
        Self {
            reconciled: Vec::new(),
            failure: Some(failure),
        }
    }
}

/// One message's result across all clusters. Any failure in it has been reported.
#[derive(Clone, Debug, PartialEq)]
pub enum Routed {
    /// A cluster owns the instance, and has reconciled it with this result.
    Reconciled(Result<Requeue>),
    /// Every cluster has answered, and none owns the instance.
    Unowned,
    /// No cluster that answered owns the instance, and another was unreachable.
    Unreachable(Failure),
    /// As above, but every unreachable cluster is merely not onboarded, which is no failure.
    NotOnboarded,
    /// The deadline passed. The owner, if any, may have been reconciling the instance.
    OutOfTime(Failure),
}

pub struct RouteResult {
    pub routed: Routed,
    /// The clusters that might own the instance, but were unreachable.
    pub unreachable: Vec<Cluster>,
    /// One of those clusters has the instance in its index.
    pub is_owner_known: bool,
}

/// Offers each cluster the messages from its account and region, until every message has an owner
/// or every cluster has answered. Returns a result for each message, in their order.
///
/// `locate` must only read and must report nothing, since it may start on a cluster's last known
/// endpoint. `reconcile` gets its output once DescribeCluster has confirmed that endpoint.
pub async fn route<'m, L>(
    context: &Context<'_>,
    cache: &ClusterCache,
    messages: &'m [Message],
    locate: impl AsyncFn(&IndexedCluster, &[&'m Message]) -> Result<L>,
    reconcile: impl AsyncFn(&IndexedCluster, &[&'m Message], L) -> ClusterReply,
) -> Vec<RouteResult> {
    context.fleet.retry_failed_connections();
    let router = Router {
        context,
        cache,
        messages,
        connect_by: context.deadline.capped(CONNECT_TIMEOUT),
    };
    let has_likely_owner = cache.clusters().iter().any(|it| router.is_likely_owner(it));
    let others_start = Instant::now() + HEAD_START;
    let ask = async |cluster: &Cluster| {
        if has_likely_owner && !router.is_likely_owner(cluster) {
            sleep_until(others_start).await;
        }
        Ok(router.ask(cluster, &locate, &reconcile).await)
    };
    let has_messages = |discovery: &Discovery| !router.offered(&discovery.anywhere()).is_empty();
    let members = context
        .fleet
        .members_by(router.connect_by, &context.config, has_messages);
    let likely_first = |cluster: &Cluster| !router.is_likely_owner(cluster);
    let mut replies = pin!(visit(members, likely_first, OPENED_AT_ONCE, &ask));

    let (mut reconciled, mut failures) = (Vec::new(), Vec::new());
    let ask_until_owned = async {
        while messages
            .iter()
            .any(|message| result_of(message, &reconciled).is_none())
            && let Some((cluster, reply)) = replies.next().await
        {
            let reply = reply.unwrap_or_else(ClusterReply::from);
            reconciled.extend(reply.reconciled);
            failures.extend(reply.failure.map(|failure| (cluster, failure)));
        }
        Ok(())
    };
    let out_of_time = context.deadline.bound(ask_until_owned).await.err();
    if let Some(failure) = &out_of_time {
        context.report.fail(Subject::default(), failure);
    }

    let ownerless = out_of_time.map_or(Routed::Unowned, Routed::OutOfTime);
    let result = |message| RouteResult {
        routed: result_of(message, &reconciled).map_or(ownerless.clone(), Routed::Reconciled),
        unreachable: Vec::new(),
        is_owner_known: false,
    };
    let mut results: Vec<_> = messages.iter().map(result).collect();
    for (cluster, failure) in failures {
        router.record_unreachable(&cluster, &failure, &mut results);
    }
    results
}

/// An instance that has registered twice has two Nodes, and its message waits for both.
fn result_of(
    message: &Message,
    reconciled: &[(usize, Result<Requeue>)],
) -> Option<Result<Requeue>> {
    let own = reconciled
        .iter()
        .filter(|(position, _)| *position == message.position);
    let results: Vec<_> = own.map(|(_, result)| result.clone()).collect();
    (!results.is_empty()).then(|| Requeue::of_all(results))
}

struct Router<'a, 'm> {
    context: &'a Context<'a>,
    cache: &'a ClusterCache,
    messages: &'m [Message],
    /// For clusters that the process has never described.
    connect_by: Deadline,
}

impl<'m> Router<'_, 'm> {
    fn is_likely_owner(&self, cluster: &Cluster) -> bool {
        let mut instances = self.messages.iter().map(|it| &it.event.instance);
        instances.any(|instance| self.cache.has_indexed(cluster, instance))
    }

    fn offered(&self, cluster: &Cluster) -> Vec<&'m Message> {
        let all = self.messages.iter();
        all.filter(|it| may_own(cluster, &it.event)).collect()
    }

    /// The config need not give a cluster's account, so it may be known only from its description.
    fn offered_to(&self, opened: &IndexedCluster) -> Vec<&'m Message> {
        let mut offered = self.offered(&opened.connection.cluster);
        offered.retain(|it| it.event.account == opened.connection.endpoint.account);
        offered
    }

    async fn ask<L>(
        &self,
        cluster: &Cluster,
        locate: &impl AsyncFn(&IndexedCluster, &[&'m Message]) -> Result<L>,
        reconcile: &impl AsyncFn(&IndexedCluster, &[&'m Message], L) -> ClusterReply,
    ) -> ClusterReply {
        if self.offered(cluster).is_empty() {
            return ClusterReply::default();
        }
        // Skip a cluster that keeps failing, so that its timeouts don't delay other events, unless
        // its index has one of these instances.
        let health = self.context.fleet.health(cluster);
        let cooling_down = health.cooling_down(self.context.now());
        if let Some(failure) = cooling_down.filter(|_| !self.is_likely_owner(cluster)) {
            return failure.into();
        }
        let reply = match Box::pin(self.open_and_locate(cluster, locate)).await {
            Ok(Some((opened, located))) => {
                reconcile(&opened, &self.offered_to(&opened), located).await
            }
            Ok(None) => ClusterReply::default(),
            Err(failure) if failure.cause == Cause::OutOfTime => {
                return self.context.fleet.why_not_connected(cluster).into();
            }
            Err(failure) => failure.into(),
        };
        health.record_event_result(reply.failure.as_ref(), self.context.now());
        reply
    }

    /// In a quiet account the connection has expired by the next event. The likely owner's first
    /// reads then run beside DescribeCluster, and are dropped if its endpoint has changed.
    async fn open_and_locate<L>(
        &self,
        cluster: &Cluster,
        locate: &impl AsyncFn(&IndexedCluster, &[&'m Message]) -> Result<L>,
    ) -> Result<Option<(IndexedCluster, L)>> {
        let Self { context, cache, .. } = self;
        let locate_in = async |opened: &IndexedCluster| match &self.offered_to(opened)[..] {
            [] => Ok(None),
            offered => locate(opened, offered).await.map(Some),
        };
        let unverified = match self.is_likely_owner(cluster) {
            true => cache.open_unverified(context, cluster).await,
            false => None,
        };
        let mut early = Box::pin(maybe_done(async {
            Some(locate_in(unverified.as_ref()?).await)
        }));
        let deadline = match context.fleet.knows(cluster) {
            true => context.deadline,
            false => self.connect_by,
        };
        let opened = tokio::select! {
            biased;
            opened = deadline.bound(cache.open(context, cluster)) => opened?,
            never = early.as_mut().then(|()| pending()) => never,
        };
        let Some(opened) = opened else {
            return Ok(None);
        };
        let kube = &opened.connection.kube;
        let has_same_client = |it: &IndexedCluster| Rc::ptr_eq(&it.connection.kube, kube);
        let mut located = None;
        if unverified.as_ref().is_some_and(has_same_client) {
            early.as_mut().await;
            located = early.as_mut().take_output().flatten();
        }
        // Unfinished, it may hold locks that the next reads need.
        drop(early);
        let located = match located {
            Some(located) => located?,
            None => locate_in(&opened).await?,
        };
        Ok(located.map(|located| (opened, located)))
    }

    /// A cluster's failure fails the invocation only if it leaves some message without an owner,
    /// and the cluster has been onboarded.
    fn record_unreachable(
        &self,
        cluster: &Cluster,
        failure: &Failure,
        results: &mut [RouteResult],
    ) {
        let Self { context, cache, .. } = self;
        note_if_dry(context, cluster);
        let is_not_onboarded = context.fleet.is_not_onboarded(cluster, failure);
        let mut outcome = Outcome::Unreachable;
        let exists = failure.cause != Cause::NoSuchCluster;
        for (message, result) in self.messages.iter().zip(results) {
            let is_settled = matches!(result.routed, Routed::Reconciled(_) | Routed::OutOfTime(_));
            if is_settled || !exists || !may_own(cluster, &message.event) {
                continue;
            }
            result.unreachable.push(cluster.clone());
            result.is_owner_known |= cache.has_indexed(cluster, &message.event.instance);
            if !is_not_onboarded {
                result.routed = Routed::Unreachable(failure.clone());
                outcome = Outcome::ClusterFailed(failure.cause);
            } else if result.routed == Routed::Unowned {
                result.routed = Routed::NotOnboarded;
            }
        }
        if is_not_onboarded {
            context.report_not_onboarded(cluster, failure);
        } else {
            let subject = Subject::cluster(cluster);
            context.report.add_failure(subject, outcome, failure);
        }
    }
}
