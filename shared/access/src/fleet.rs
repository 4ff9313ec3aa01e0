//! The clusters that a function looks after, and its connections to them.
//!
//! EKS limits the rate of look-ups, so a large fleet takes minutes to look up. A cluster that the
//! process has never seen waits for its turn. One that it knows is used as last seen while EKS is
//! busy.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, Stream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use steward_core::config::{Cluster, Config, Discovery, Selector};
use steward_core::function::Function;
use steward_core::names::{Region, Role};
use steward_core::{Cause, Failure, Result};
use tokio::sync::Mutex;

use crate::aws::Aws;
use crate::clock::Clock;
pub use crate::connection::Connection;
use crate::connection::{REUSE_FOR, Sighting, look_up};
use crate::deadline::Deadline;
use crate::discovery::Listings;
use crate::endpoint::Lookup;
use crate::throttle::outlast;

/// How many clusters are worked on at once.
pub const CONCURRENCY: usize = 32;
/// How long a known cluster's work waits for a newer look-up.
const RECHECK_LIMIT: Duration = Duration::from_secs(1);
/// How long known clusters do without look-ups, once one in their account and region has failed.
const BUSY_FOR: SignedDuration = SignedDuration::from_secs(10);
/// The age at which a look-up is worth waiting for, beside the work.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// Few, so that they leave the rate limit to clusters that can't be used without a look-up.
const OVERDUE_AT_ONCE: usize = 4;

/// A cluster, or a discovery that failed, as the cluster `*` of its account and region.
pub type Member = Result<Cluster, (Cluster, Failure)>;

#[derive(Clone)]
struct Attempt {
    round: u64,
    at: Timestamp,
    result: Result<Lookup<Rc<Connection>>>,
}

impl Attempt {
    fn is_suspect(&self) -> bool {
        matches!(&self.result, Ok(Lookup::Active(it)) if it.kube.is_suspect())
    }

    fn is_reusable(&self, now: Timestamp) -> bool {
        let is_settled = matches!(self.result, Ok(Lookup::Active(_) | Lookup::Unselected));
        is_settled && !self.is_suspect() && now < self.at + REUSE_FOR
    }
}

/// What is remembered of one cluster.
#[derive(Default)]
struct Remembered {
    /// Makes concurrent callers share one look-up.
    connecting: Mutex<()>,
    attempt: RefCell<Option<Attempt>>,
    sighting: RefCell<Option<Sighting>>,
}

impl Remembered {
    /// The last sighting, unless the cluster was on its way in or out.
    fn settled(&self) -> Option<Sighting> {
        let sighting = self.sighting.borrow().clone();
        sighting.filter(|it| !matches!(it.lookup, Lookup::Inactive(_)))
    }
}

/// Finds clusters and connects to them, and keeps both for later invocations.
pub struct Fleet {
    function: Function,
    transport: crate::kube::Transport,
    /// Credentials for every account.
    pub aws: Rc<Aws>,
    /// The process's one clock.
    pub clock: Clock,
    round: Cell<u64>,
    deadline: Cell<Deadline>,
    clusters: RefCell<HashMap<Cluster, Rc<Remembered>>>,
    listings: Listings,
    busy_until: RefCell<HashMap<(Region, Option<Role>), Timestamp>>,
    /// The clusters that have let us in, by ID and address. One that is recreated starts afresh.
    logins: RefCell<HashSet<(String, String)>>,
}

impl Fleet {
    /// One that knows no cluster yet.
    pub fn new(
        function: Function,
        aws: Aws,
        transport: crate::kube::Transport,
        clock: Clock,
    ) -> Self {
        Self {
            transport,
            function,
            aws: aws.into(),
            clock,
            round: 0.into(),
            deadline: Deadline::before(SystemTime::now()).into(),
            clusters: RefCell::default(),
            listings: Listings::default(),
            busy_until: RefCell::default(),
            logins: RefCell::default(),
        }
    }

    /// Starts an invocation's first round. Throttles are waited out until its `deadline`.
    pub fn begin(&self, deadline: Deadline) {
        self.deadline.set(deadline);
        self.next_round();
    }

    /// Lets failed connections be tried again. Within a round each is tried once, however many
    /// callers want it.
    pub fn next_round(&self) {
        self.round.update(|round| round + 1);
    }

    /// The listed clusters and the known candidates at once, then each region's new candidates as
    /// they arrive. Whether a candidate has the tags, or has gone, is known on
    /// [`connect`](Self::connect), so that one slow cluster delays no other.
    pub fn members<'a>(
        &'a self,
        config: &'a Config,
        wanted: impl Fn(&Discovery) -> bool,
    ) -> impl Stream<Item = Member> + 'a {
        self.members_by(self.deadline.get(), config, wanted)
    }

    /// The same, for a caller that can't wait as long for a listing.
    pub fn members_by<'a>(
        &'a self,
        deadline: Deadline,
        config: &'a Config,
        wanted: impl Fn(&Discovery) -> bool,
    ) -> impl Stream<Item = Member> + 'a {
        let candidates = |discovery: &Discovery, names: Vec<String>| -> Vec<Member> {
            let is_unlisted = |it: &Cluster| !config.clusters.iter().any(|listed| listed.is(it));
            let all = names.into_iter().map(|name| discovery.candidate(name));
            all.filter(is_unlisted).map(Ok).collect()
        };
        let discoveries: Vec<_> = config.discoveries.iter().filter(|it| wanted(it)).collect();
        let mut known: Vec<_> = config.clusters.iter().cloned().map(Ok).collect();
        for discovery in &discoveries {
            let names = self.listings.known(discovery).unwrap_or_default();
            known.extend(candidates(discovery, names));
        }
        let news = stream::iter(discoveries).map(move |discovery| async move {
            let now = self.clock.now();
            match self
                .listings
                .news(discovery, &self.aws, now, deadline)
                .await
            {
                Ok(names) => candidates(discovery, names),
                Err(failure) => vec![Err((discovery.anywhere(), failure))],
            }
        });
        stream::iter(known).chain(news.buffer_unordered(CONCURRENCY).flat_map(stream::iter))
    }

    /// Whether this process has ever seen the discovery's whole list.
    pub fn has_listed(&self, discovery: &Discovery) -> bool {
        self.listings.has(discovery)
    }

    /// How many clusters the discovery has, if each has been seen to lack the selector's tags.
    pub(crate) fn all_lack(
        &self,
        config: &Config,
        discovery: &Discovery,
        selector: &Selector,
    ) -> Option<usize> {
        let names = self.listings.known(discovery)?;
        let lacks_tags = |name: &String| {
            let candidate = discovery.candidate(name.clone());
            let listed = config.clusters.iter().find(|it| it.is(&candidate));
            let remembered = self.remembered(listed.unwrap_or(&candidate));
            let sighting = remembered.sighting.borrow();
            sighting.as_ref().is_some_and(|seen| {
                let lacks = |(key, value)| seen.tags.get(key) != Some(value);
                selector.tags.iter().any(lacks)
            })
        };
        names.iter().all(lacks_tags).then_some(names.len())
    }

    /// Whether [`connect`](Self::connect) can do without a look-up.
    pub fn knows(&self, cluster: &Cluster) -> bool {
        self.remembered(cluster).settled().is_some()
    }

    /// What [`connect`](Self::connect) last gave, unless it failed. This makes no call.
    pub fn latest(&self, cluster: &Cluster) -> Option<Lookup<Rc<Connection>>> {
        let attempt = self.remembered(cluster).attempt.borrow().clone();
        attempt?.result.ok()
    }

    /// Remembers that the cluster has accepted our login, for the life of the process.
    pub fn note_login(&self, connection: &Connection) {
        self.logins.borrow_mut().insert(login_key(connection));
    }

    /// Whether the failure shows only that a cluster was tagged before it was set up for us. One
    /// that is named in the config, or that has let us in before, has a real fault.
    pub fn is_not_onboarded(&self, cluster: &Cluster, failure: &Failure) -> bool {
        let Some(Lookup::Active(connection)) = self.latest(cluster) else {
            return false;
        };
        failure.cause == Cause::LoginRefused
            && !cluster.listed
            && !self.logins.borrow().contains(&login_key(&connection))
    }

    /// Makes the cluster's client, unless a recent connection still works.
    pub async fn connect(&self, cluster: &Cluster) -> Result<Lookup<Rc<Connection>>> {
        let remembered = self.remembered(cluster);
        let _only_caller = remembered.connecting.lock().await;
        let previous = remembered.attempt.borrow().clone();
        let is_suspect = previous.as_ref().is_some_and(Attempt::is_suspect);
        if let Some(attempt) = previous
            && (attempt.round == self.round.get() || attempt.is_reusable(self.clock.now()))
        {
            return attempt.result;
        }
        // The SDK's futures take tens of kilobytes, and every cluster may be waiting here at once.
        let open = Box::pin(outlast(self.deadline.get(), async || {
            let sighting = self.sight(cluster, &remembered, is_suspect).await?;
            let now = self.clock.now();
            Connection::open(
                &self.transport,
                self.function,
                &self.aws,
                cluster,
                sighting,
                now,
            )
            .await
        }));
        let result = open.await;
        remembered.attempt.replace(Some(Attempt {
            round: self.round.get(),
            at: self.clock.now(),
            result: result.clone(),
        }));
        result
    }

    /// A new look-up, or the last one if a new one can't be had at once.
    async fn sight(
        &self,
        cluster: &Cluster,
        remembered: &Remembered,
        is_suspect: bool,
    ) -> Result<Sighting> {
        let Some(known) = remembered.settled() else {
            return self.look_up(cluster, remembered).await;
        };
        let recheck = self.look_up(cluster, remembered);
        let fresh = if is_suspect {
            // The known endpoint has just failed, so a new one is worth a whole call's wait.
            recheck.await
        } else if self.is_busy(cluster) && !self.must_try(&known) {
            return Ok(known);
        } else {
            let soon = self.deadline.get().capped(RECHECK_LIMIT);
            soon.bound(recheck).await
        };
        match fresh {
            Err(failure) if failure.is_transient() => {
                tracing::info!(%cluster, reason = %failure, "using the cluster as last seen");
                self.note_busy(cluster);
                Ok(known)
            }
            fresh => fresh,
        }
    }

    /// A function that is driven by events has no time of its own in which to [catch
    /// up](Self::catch_up), so an old sighting is worth a second of each event's.
    fn must_try(&self, known: &Sighting) -> bool {
        self.function != Function::TokenRefresher && known.at + OVERDUE_AFTER <= self.clock.now()
    }

    /// Looks up again, oldest first, the clusters that a busy EKS has long left as last seen. A new
    /// CA or a lost tag shows in no other way. No other work waits for this.
    pub async fn catch_up(&self, clusters: &[Cluster], deadline: Deadline) {
        let overdue = clusters.iter().filter_map(|cluster| {
            let seen_at = self.remembered(cluster).settled()?.at;
            Some((seen_at, cluster))
        });
        let mut overdue: Vec<_> = overdue.collect();
        overdue.retain(|(seen_at, _)| *seen_at + OVERDUE_AFTER <= self.clock.now());
        overdue.sort_by_key(|(seen_at, _)| *seen_at);
        let look_again = async |(_, cluster): (Timestamp, &Cluster)| {
            let remembered = self.remembered(cluster);
            // A failure that lasts is met, and reported, on a later `connect`.
            _ = outlast(deadline, async || self.look_up(cluster, &remembered).await).await;
        };
        stream::iter(overdue)
            .for_each_concurrent(OVERDUE_AT_ONCE, look_again)
            .await;
    }

    async fn look_up(&self, cluster: &Cluster, remembered: &Remembered) -> Result<Sighting> {
        let result = look_up(cluster, &self.aws, self.clock.now()).await;
        match &result {
            Err(failure) if failure.is_transient() => self.note_busy(cluster),
            // A cluster that has gone, or that we may no longer see, is no longer known.
            result => _ = remembered.sighting.replace(result.clone().ok()),
        }
        result
    }

    fn remembered(&self, cluster: &Cluster) -> Rc<Remembered> {
        let mut clusters = self.clusters.borrow_mut();
        clusters.entry(cluster.clone()).or_default().clone()
    }

    fn is_busy(&self, cluster: &Cluster) -> bool {
        let place = (cluster.region.clone(), cluster.role.clone());
        let until = self.busy_until.borrow().get(&place).copied();
        until.is_some_and(|until| self.clock.now() < until)
    }

    fn note_busy(&self, cluster: &Cluster) {
        let place = (cluster.region.clone(), cluster.role.clone());
        let until = self.clock.now() + BUSY_FOR;
        self.busy_until.borrow_mut().insert(place, until);
    }
}

fn login_key(connection: &Connection) -> (String, String) {
    let endpoint = &connection.endpoint;
    (endpoint.id.clone(), endpoint.server.url.clone())
}
