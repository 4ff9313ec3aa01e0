//! Connects to clusters, and keeps what it learns for later invocations.
//!
//! EKS limits the rate of DescribeCluster, so a large fleet takes minutes to describe. A cluster
//! that the process has never described waits in a queue. A known cluster's last description is
//! used while EKS is busy.

mod connection;
mod discovery;
pub mod endpoint;
mod self_managed;
pub mod visit;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, StreamExt};
use jiff::{SignedDuration, Timestamp};
use steward_core::config::{Cluster, Config, Discovery, RegionAndRole, TagSelector};
use steward_core::function::Function;
use steward_core::{Cause, Failure, Result};
use tokio::sync::{Mutex, Semaphore};

pub use self::connection::Connection;
use self::connection::{ClusterDescription, REUSE_FOR, describe};
use self::discovery::ClusterLists;
use self::endpoint::{Endpoint, Login, Lookup};
use crate::aws::{Aws, token};
use crate::driver::{Retry, when_slow};
use crate::kube::config::bearer;
use crate::kube::{Caller, Health, Kube, Transport};
use crate::time::{Clock, Deadline};

/// How many clusters are worked on at once.
pub const CONCURRENCY: usize = 32;
/// In one account and region. More would only be throttled more often.
const DESCRIBED_AT_ONCE: usize = 16;
/// In all accounts and regions. Each call holds a socket, and Lambda allows 1,024 open files.
const DESCRIBED_AT_ONCE_IN_FLEET: usize = 48;
/// How long a known cluster's work waits for a newer description.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
/// How long known clusters are not described, after a failure in their account and region.
const BUSY_FOR: SignedDuration = SignedDuration::from_secs(10);
/// The age at which a description is refreshed even while EKS is busy.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// Few, so that they leave the rate limit to clusters that have no description yet.
const OVERDUE_AT_ONCE: usize = 4;

type Connected = Result<Lookup<Rc<Connection>>>;

#[derive(Clone)]
struct LastConnect {
    generation: u64,
    at: Timestamp,
    result: Connected,
}

#[derive(Default)]
struct ClusterRecord {
    /// Makes concurrent callers share one DescribeCluster.
    connecting: Mutex<()>,
    last_connect: RefCell<Option<LastConnect>>,
    description: RefCell<Option<ClusterDescription>>,
    /// The latest connection, and the generation in which its client was made.
    last_client: RefCell<Option<(u64, Rc<Connection>)>>,
    health: Rc<Health>,
}

impl ClusterRecord {
    /// The last description, unless the cluster was being created or deleted.
    fn usable_description(&self) -> Option<ClusterDescription> {
        let description = self.description.borrow().clone();
        description.filter(|it| !matches!(it.lookup, Lookup::Inactive(_)))
    }
}

/// EKS throttles each account and region separately.
struct RegionRecord {
    /// A known cluster can do without a new description, so it doesn't queue behind the others.
    known: Semaphore,
    unknown: Semaphore,
    last_failure: RefCell<Option<(Timestamp, Failure)>>,
}

pub struct Fleet {
    function: Function,
    transport: Transport,
    pub aws: Rc<Aws>,
    pub clock: Clock,
    generation: Cell<u64>,
    deadline: Cell<Deadline>,
    cluster_lists: ClusterLists,
    clusters: RefCell<HashMap<Cluster, Rc<ClusterRecord>>>,
    regions: RefCell<HashMap<RegionAndRole, Rc<RegionRecord>>>,
    describing: Semaphore,
}

impl Fleet {
    pub fn new(function: Function, aws: Aws, transport: Transport, clock: Clock) -> Self {
        Self {
            function,
            transport,
            aws: aws.into(),
            clock,
            generation: 0.into(),
            deadline: Deadline::before(SystemTime::now()).into(),
            cluster_lists: ClusterLists::default(),
            clusters: RefCell::default(),
            regions: RefCell::default(),
            describing: Semaphore::new(DESCRIBED_AT_ONCE_IN_FLEET),
        }
    }

    /// Starts an invocation. Throttles are retried until its `deadline`.
    pub fn begin(&self, deadline: Deadline) {
        self.deadline.set(deadline);
        self.retry_failed_connections();
    }

    /// Starts a new generation. Within a generation a connection is tried once, however many
    /// callers want it.
    pub fn retry_failed_connections(&self) {
        self.generation.update(|generation| generation + 1);
    }

    /// Whether this process has ever read the discovery's complete list.
    pub fn has_listed(&self, discovery: &Discovery) -> bool {
        self.cluster_lists.has(discovery)
    }

    /// How many clusters the discovery has, if each is known to lack the selector's tags.
    pub(crate) fn count_if_none_matches(
        &self,
        config: &Config,
        discovery: &Discovery,
        selector: &TagSelector,
    ) -> Option<usize> {
        let names = self.cluster_lists.known(discovery)?;
        let lacks_tags = |name: &String| {
            let candidate = discovery.candidate(name.clone());
            let listed = config.clusters.iter().find(|it| it.is(&candidate));
            let record = self.record(listed.unwrap_or(&candidate));
            let description = record.description.borrow();
            description
                .as_ref()
                .is_some_and(|it| !selector.matches(&it.tags))
        };
        names.iter().all(lacks_tags).then_some(names.len())
    }

    /// Whether [`connect`](Self::connect) can do without a new description.
    pub fn knows(&self, cluster: &Cluster) -> bool {
        self.record(cluster).usable_description().is_some()
    }

    pub fn health(&self, cluster: &Cluster) -> Rc<Health> {
        self.record(cluster).health.clone()
    }

    /// What [`connect`](Self::connect) last returned, unless it failed. This makes no call.
    pub fn latest(&self, cluster: &Cluster) -> Option<Lookup<Rc<Connection>>> {
        let last = self.record(cluster).last_connect.borrow().clone();
        last?.result.ok()
    }

    /// Whether the failure shows only that a cluster was tagged before our access was set up. A
    /// cluster that is named in the config, or that has accepted our login before, has a real
    /// fault.
    pub fn is_not_onboarded(&self, cluster: &Cluster, failure: &Failure) -> bool {
        failure.cause == Cause::LoginRefused
            && !cluster.listed
            && matches!(self.latest(cluster), Some(Lookup::Active(_)))
            && !self.health(cluster).has_accepted_login()
    }

    /// [`connect`](Self::connect), behind the other clusters of its account and region.
    pub async fn connect_in_order(&self, cluster: &Cluster) -> Connected {
        let region = self.region(cluster);
        let queue = match self.knows(cluster) {
            true => &region.known,
            false => &region.unknown,
        };
        let _permit = queue.acquire().await;
        self.connect(cluster).await
    }

    /// For a caller that has timed out waiting for a connection. It names the call that is failing.
    pub fn why_not_connected(&self, cluster: &Cluster) -> Failure {
        let problem = "AWS is too busy to describe the cluster just now";
        Failure::throttle(match self.recent_failure(cluster) {
            Some(failure) => format!("{problem}: {failure}"),
            None => problem.into(),
        })
    }

    /// Describes the cluster and makes its client, unless a recent connection still works.
    pub async fn connect(&self, cluster: &Cluster) -> Connected {
        let record = self.record(cluster);
        let _only_caller = record.connecting.lock().await;
        if let Some(result) = self.reusable(&record) {
            return result;
        }
        let retry = Retry::until(self.deadline.get());
        // The SDK's futures take tens of kilobytes, and every cluster may be waiting here at once.
        let result = Box::pin(retry.while_throttled(async || {
            let description = self.current_description(cluster, &record).await?;
            self.open(cluster, &record, description).await
        }))
        .await;
        record.last_connect.replace(Some(LastConnect {
            generation: self.generation.get(),
            at: self.clock.now(),
            result: result.clone(),
        }));
        result
    }

    /// A connection to the last known endpoint, if [`connect`](Self::connect) would have to
    /// describe the cluster first. It is only for reads, since the cluster's tags or address may
    /// have changed. If the address is the same, `connect` keeps its client.
    pub async fn connect_unverified(&self, cluster: &Cluster) -> Option<Rc<Connection>> {
        let record = self.record(cluster);
        // A kubeconfig's credential may have changed too, so its client is never kept.
        let is_self_managed = cluster.kubeconfig_secret.is_some();
        if is_self_managed || self.reusable(&record).is_some() || record.health.needs_reconnect() {
            return None;
        }
        match Box::pin(self.open(cluster, &record, record.usable_description()?)).await {
            Ok(Lookup::Active(connection)) => Some(connection),
            _ => None,
        }
    }

    /// Describes again, oldest first, the clusters whose descriptions are overdue because EKS was
    /// busy. Nothing else reveals a new CA or a removed tag. No other work waits for this.
    pub async fn refresh_overdue(&self, clusters: &[Cluster], deadline: Deadline) {
        let described = |cluster| Some((self.record(cluster).usable_description()?.at, cluster));
        let mut overdue: Vec<_> = clusters.iter().filter_map(described).collect();
        overdue.retain(|(at, _)| *at + OVERDUE_AFTER <= self.clock.now());
        overdue.sort_by_key(|(at, _)| *at);
        let refresh = async |(_, cluster): (Timestamp, &Cluster)| {
            let record = self.record(cluster);
            let describe = async || self.describe(cluster, &record).await;
            // A later `connect` reports any failure that lasts.
            _ = Retry::until(deadline).while_throttled(describe).await;
        };
        stream::iter(overdue)
            .for_each_concurrent(OVERDUE_AT_ONCE, refresh)
            .await;
    }

    fn reusable(&self, record: &ClusterRecord) -> Option<Connected> {
        let last = record.last_connect.borrow().clone()?;
        let is_lasting = match &last.result {
            Ok(Lookup::Active(_)) => !record.health.needs_reconnect(),
            Ok(Lookup::Unselected) => true,
            Ok(Lookup::Inactive(_)) | Err(_) => false,
        };
        let is_recent = self.clock.now() < last.at + REUSE_FOR;
        (last.generation == self.generation.get() || (is_lasting && is_recent))
            .then_some(last.result)
    }

    /// A new description, or the last known if DescribeCluster is slow or failing.
    async fn current_description(
        &self,
        cluster: &Cluster,
        record: &ClusterRecord,
    ) -> Result<ClusterDescription> {
        let refresh = self.describe(cluster, record);
        let Some(known) = record.usable_description() else {
            return refresh.await;
        };
        // Event handlers have no background refresh, so they try even while EKS is busy.
        let is_overdue = self.function != Function::TokenRefresher
            && known.at + OVERDUE_AFTER <= self.clock.now();
        let fresh = if record.health.needs_reconnect() {
            // The known endpoint has just failed, so DescribeCluster gets its full timeout.
            refresh.await
        } else if self.recent_failure(cluster).is_some() && !is_overdue {
            return Ok(known);
        } else {
            let soon = self.deadline.get().capped(REFRESH_TIMEOUT);
            soon.bound(refresh).await
        };
        match fresh {
            Err(failure) if failure.is_transient() => {
                tracing::info!(%cluster, reason = %failure, "using the cluster's last description");
                self.record_failure(cluster, &failure);
                Ok(known)
            }
            fresh => fresh,
        }
    }

    async fn describe(
        &self,
        cluster: &Cluster,
        record: &ClusterRecord,
    ) -> Result<ClusterDescription> {
        let permit = self.describing.acquire().await;
        let call = Box::pin(describe(cluster, &self.aws, self.clock.now()));
        // A region that hangs must not keep the permits from the others.
        let result = when_slow(call, async { drop(permit) }).await;
        match &result {
            Err(failure) if failure.is_transient() => self.record_failure(cluster, failure),
            // Forget a cluster that has been deleted, or that we may no longer describe.
            result => _ = record.description.replace(result.clone().ok()),
        }
        result
    }

    async fn open(
        &self,
        cluster: &Cluster,
        record: &ClusterRecord,
        description: ClusterDescription,
    ) -> Connected {
        let endpoint = match description.lookup {
            Lookup::Active(endpoint) => endpoint,
            Lookup::Inactive(status) => return Ok(Lookup::Inactive(status)),
            Lookup::Unselected => return Ok(Lookup::Unselected),
        };
        let last = record.last_client.borrow().clone();
        if last
            .as_ref()
            .is_some_and(|(_, it)| it.endpoint.server.url != endpoint.server.url)
        {
            record.health.forget_login();
        }
        let kube = match last {
            Some((generation, last))
                if generation == self.generation.get()
                    && last.endpoint.server == endpoint.server
                    && matches!(endpoint.login, Login::Eks { .. }) =>
            {
                last.kube.clone()
            }
            _ => {
                let kube = self.log_in(cluster, &endpoint).await?;
                kube.recording_in(record.health.clone()).into()
            }
        };
        let connection = Rc::new(Connection {
            cluster: cluster.clone(),
            endpoint,
            kube,
            tags: description.tags,
            described_at: description.at,
        });
        let latest = (self.generation.get(), connection.clone());
        record.last_client.replace(Some(latest));
        Ok(Lookup::Active(connection))
    }

    async fn log_in(&self, cluster: &Cluster, endpoint: &Endpoint) -> Result<Kube> {
        let (user, caller) = match &endpoint.login {
            Login::Eks { audience } => {
                let credentials = self.aws.credentials(cluster.role.as_ref()).await?;
                let now = self.clock.now();
                let token = token::sign(&credentials, &cluster.region, audience, now)?;
                let caller = Caller::Iam {
                    aws: self.aws.clone(),
                    cluster: cluster.clone().into(),
                };
                (bearer(&token.secret), caller)
            }
            Login::Kubeconfig(user) => {
                let why = "the cluster answered 401: the credential in its kubeconfigSecret has \
                    expired; store a new one";
                (*user.clone(), Caller::Other(why.into()))
            }
        };
        Kube::new(
            &self.transport,
            self.function,
            &endpoint.server,
            user,
            caller,
        )
    }

    fn record(&self, cluster: &Cluster) -> Rc<ClusterRecord> {
        let mut clusters = self.clusters.borrow_mut();
        clusters.entry(cluster.clone()).or_default().clone()
    }

    fn region(&self, cluster: &Cluster) -> Rc<RegionRecord> {
        let new = || RegionRecord {
            known: Semaphore::new(DESCRIBED_AT_ONCE),
            unknown: Semaphore::new(DESCRIBED_AT_ONCE),
            last_failure: RefCell::default(),
        };
        let mut regions = self.regions.borrow_mut();
        let own = regions.entry(cluster.region_and_role());
        own.or_insert_with(|| new().into()).clone()
    }

    fn recent_failure(&self, cluster: &Cluster) -> Option<Failure> {
        let (at, failure) = self.region(cluster).last_failure.borrow().clone()?;
        (self.clock.now() < at + BUSY_FOR).then_some(failure)
    }

    fn record_failure(&self, cluster: &Cluster, failure: &Failure) {
        let latest = (self.clock.now(), failure.clone());
        self.region(cluster).last_failure.replace(Some(latest));
    }
}
