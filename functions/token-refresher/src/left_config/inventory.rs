//! The places at which this stack may have left a token, and which of them the config has.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use steward_access::Context;
use steward_access::deadline::Deadline;
use steward_access::endpoint::Lookup;
use steward_core::Result;
use steward_core::config::{Cluster, Discovery};

use crate::coverage;
use crate::place::{Key, Place};
use crate::plan::left_config::{Knowledge, REST};

const RELIST_AFTER_FAILURE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone)]
pub struct Entry {
    pub place: Place,
    pub known: Knowledge,
}

#[derive(Clone, Default)]
pub struct Inventory {
    entries: RefCell<HashMap<Key, Entry>>,
    /// The candidates of discoveries that no rule covers, which the refresh itself never lists.
    uncovered: RefCell<Vec<Cluster>>,
    next_listing: Cell<Timestamp>,
}

impl Inventory {
    pub fn copy_to_list_afresh(&self) -> Self {
        Self {
            next_listing: Cell::default(),
            ..self.clone()
        }
    }

    pub fn remember(&self, key: Key, entry: Entry) {
        self.entries.borrow_mut().insert(key, entry);
    }

    /// Brings the places up to date with the config, and returns those that it surely doesn't have.
    pub async fn unconfigured(
        &self,
        context: &Context<'_>,
        sources: &[Cluster],
        deadline: Deadline,
    ) -> Result<Vec<(Key, Entry)>> {
        let configured = async { Ok(configured(context, sources)) };
        let (configured, unknown) = deadline.bound(configured).await?;
        let own_account = match names_an_account(context, sources, &configured) {
            true => &*deadline.bound(context.fleet.aws.own_role()).await?.account,
            false => "",
        };
        self.list_uncovered(context, deadline).await;

        // The uncovered may date from an earlier config, so they go first and give way to the rest.
        let (uncovered, listed) = (self.uncovered.borrow(), &context.config.clusters);
        let clusters = uncovered.iter().chain(listed).chain(sources);
        let defaults = clusters.flat_map(|it| Place::defaults(&context.fleet.aws.home, it));
        let keyed = |place: Place| (place.key(own_account), place);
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
        let mut left = Vec::new();
        for (key, entry) in self.entries.borrow().iter() {
            if !in_config.contains(key) && !is_in_doubt(&entry.place.cluster) {
                left.push((key.clone(), entry.clone()));
            }
        }
        Ok(left)
    }

    /// A default place is always kept. Another is forgotten once it has nothing to report. What was
    /// known of a configured one is dropped, since runs write there.
    fn update(
        &self,
        defaults: HashMap<Key, Place>,
        configured: HashMap<Key, Place>,
        now: Timestamp,
    ) {
        let mut entries = self.entries.borrow_mut();
        entries.retain(|key, entry| defaults.contains_key(key) || !entry.known.is_resting(now));
        for (key, place) in defaults {
            let known = entries.get(&key).map(|it| it.known).unwrap_or_default();
            entries.insert(key, Entry { place, known });
        }
        for (key, place) in configured {
            let known = Knowledge::default();
            entries.insert(key, Entry { place, known });
        }
    }

    async fn list_uncovered(&self, context: &Context<'_>, deadline: Deadline) {
        let now = context.now();
        if now < self.next_listing.get() {
            return;
        }
        let (mut found, mut is_whole) = (Vec::new(), true);
        let is_uncovered = |it: &Discovery| !coverage::has_tokens(context, &it.anywhere());
        let members = context.fleet.members(&context.config, is_uncovered);
        let listing = async {
            let mut members = std::pin::pin!(members);
            while let Some(member) = members.next().await {
                is_whole &= member.is_ok();
                found.extend(member.ok().filter(|cluster| !cluster.listed));
            }
            Ok(())
        };
        let is_done = deadline.bound(listing).await.is_ok();
        let pause = match is_done && is_whole {
            true => REST,
            false => RELIST_AFTER_FAILURE,
        };
        self.next_listing.set(now + pause);
        self.uncovered.replace(found);
    }
}

/// Whether keys need the function's own account, which costs a call to learn.
fn names_an_account(context: &Context<'_>, sources: &[Cluster], configured: &[Place]) -> bool {
    let mut clusters = context.config.clusters.iter().chain(sources);
    configured.iter().flat_map(Place::accounts).next().is_some()
        || clusters.any(|cluster| cluster.account.is_some())
        || context.config.access_roles().next().is_some()
}

/// The config's places, and the clusters whose places can't be named just now: the rules that cover
/// a cluster depend on its tags. The run has already connected to each, so this makes no call.
fn configured<'a>(context: &Context<'_>, sources: &'a [Cluster]) -> (Vec<Place>, Vec<&'a Cluster>) {
    let (mut places, mut unknown) = (Vec::new(), Vec::new());
    for cluster in sources {
        match context.fleet.latest(cluster) {
            Some(Lookup::Active(source)) => {
                let account = &source.endpoint.account;
                let rules = coverage::rules(context, &source);
                let destinations = rules.flat_map(|rule| &rule.destinations);
                places.extend(destinations.map(|to| Place::new(cluster, account, to)));
            }
            Some(Lookup::Unselected) => {}
            Some(Lookup::Inactive(_)) | None => unknown.push(cluster),
        }
    }
    (places, unknown)
}
