//! The locations at which this stack may have left a token, and which of them the config has.
//!
//! The function may not list secrets. So it tracks the two default locations of every cluster, and
//! whatever this process has seen in the config.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use steward_access::Context;
use steward_access::fleet::endpoint::Lookup;
use steward_access::time::Deadline;
use steward_core::Result;
use steward_core::config::{Cluster, Config, Discovery, Store};

use crate::coverage;
use crate::location::{Location, LocationKey};
use crate::plan::left_config::{IDLE_INTERVAL, ReadHistory};

const RELIST_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(3);

pub struct TrackedLocation {
    pub location: Location,
    pub history: Cell<ReadHistory>,
}

pub type ByCluster = HashMap<Cluster, Vec<Rc<TrackedLocation>>>;

#[derive(Clone, Default)]
pub struct Inventory {
    tracked: RefCell<HashMap<LocationKey, Rc<TrackedLocation>>>,
    /// The candidates of discoveries that no rule covers, which the refresh itself never lists.
    uncovered: RefCell<Vec<Cluster>>,
    next_listing: Cell<Timestamp>,
}

impl Inventory {
    pub fn copy_to_list_again(&self) -> Self {
        Self {
            next_listing: Cell::default(),
            ..self.clone()
        }
    }

    /// Brings the locations up to date with the config, and returns those that it surely doesn't have.
    pub async fn unconfigured(
        &self,
        context: &Context<'_>,
        sources: &[Cluster],
        deadline: Deadline,
    ) -> Result<ByCluster> {
        deadline.check()?;
        let (configured, unknown) = configured(context, sources);
        let own_account = match names_an_account(&context.config) {
            true => &*deadline.bound(context.fleet.aws.own_role()).await?.account,
            false => "",
        };
        self.list_uncovered(context, deadline).await;

        // The uncovered may date from an earlier config, so they go first and give way to the rest.
        let (uncovered, listed) = (self.uncovered.borrow(), &context.config.clusters);
        let clusters = uncovered.iter().chain(listed).chain(sources);
        let defaults = clusters.flat_map(|it| Location::defaults(&context.fleet.aws.home, it));
        let keyed = |location: Location| (location.key(own_account), location);
        let defaults: HashMap<_, _> = defaults.map(keyed).collect();
        let configured: HashMap<_, _> = configured.into_iter().map(keyed).collect();
        let in_config: HashSet<_> = configured.keys().cloned().collect();
        self.update(defaults, configured, context.now());

        let unlisted: Vec<_> = coverage::unlisted(context).collect();
        let is_in_doubt = |cluster: &Cluster| {
            let is_same = |it: &&Cluster| it.name == cluster.name && it.region == cluster.region;
            let may_hide = |discovery: &&Discovery| discovery.region == cluster.region;
            let is_hidden = unlisted.iter().any(may_hide) && !listed.contains(cluster);
            is_hidden || unknown.iter().any(is_same)
        };
        let mut left = ByCluster::new();
        for (key, tracked) in self.tracked.borrow().iter() {
            let cluster = &tracked.location.cluster;
            if !in_config.contains(key) && !is_in_doubt(cluster) {
                let of_cluster = left.entry(cluster.clone()).or_default();
                of_cluster.push(tracked.clone());
            }
        }
        Ok(left)
    }

    /// A default location is always kept. Another is forgotten once it has nothing to report. A
    /// configured one's history is dropped, since runs write there.
    fn update(
        &self,
        defaults: HashMap<LocationKey, Location>,
        configured: HashMap<LocationKey, Location>,
        now: Timestamp,
    ) {
        let mut all = self.tracked.borrow_mut();
        all.retain(|key, it| defaults.contains_key(key) || !it.history.get().is_paused(now));
        for (key, location) in defaults {
            let history = all.get(&key).map(|it| it.history.clone());
            let history = history.unwrap_or_default();
            all.insert(key, TrackedLocation { location, history }.into());
        }
        for (key, location) in configured {
            let history = Cell::default();
            all.insert(key, TrackedLocation { location, history }.into());
        }
    }

    async fn list_uncovered(&self, context: &Context<'_>, deadline: Deadline) {
        let now = context.now();
        if now < self.next_listing.get() {
            return;
        }
        let is_uncovered = |it: &Cluster| !it.listed && !coverage::has_tokens(context, it);
        let (found, failures) = coverage::list(context, deadline, is_uncovered).await;
        let interval = match failures.is_empty() {
            true => IDLE_INTERVAL,
            false => RELIST_AFTER_FAILURE,
        };
        self.next_listing.set(now + interval);
        self.uncovered.replace(found);
    }
}

/// Whether keys need the function's own account, which costs a call to learn.
fn names_an_account(config: &Config) -> bool {
    let mut destinations = config.tokens.iter().flat_map(|rule| &rule.destinations);
    destinations.any(|to| matches!(&to.store, Store::SecretsManager(it) if it.role.is_some()))
        || config.clusters.iter().any(|it| it.account.is_some())
        || config.access_roles().next().is_some()
}

/// The config's locations, and the clusters whose locations can't be named just now: the rules that cover
/// a cluster depend on its tags. The run has already connected to each, so this makes no call.
fn configured<'a>(
    context: &Context<'_>,
    sources: &'a [Cluster],
) -> (Vec<Location>, Vec<&'a Cluster>) {
    let (mut locations, mut unknown) = (Vec::new(), Vec::new());
    for cluster in sources {
        match context.fleet.latest(cluster) {
            Some(Lookup::Active(source)) => {
                let account = &source.endpoint.account;
                let rules = coverage::rules(context, &source);
                let destinations = rules.flat_map(|rule| &rule.destinations);
                locations.extend(destinations.map(|to| Location::new(cluster, account, to)));
            }
            Some(Lookup::Unselected) => {}
            Some(Lookup::Inactive(_)) | None => unknown.push(cluster),
        }
    }
    (locations, unknown)
}
