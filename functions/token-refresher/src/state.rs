//! What a process keeps from one run to the next.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use steward_access::Context;
use steward_access::fleet::CONCURRENCY;
use steward_access::fleet::visit::visit;
use steward_core::config::Cluster;

use crate::apply::Pacer;
use crate::left_config::Inventory;
use crate::store::VersionCache;
use crate::target::Target;
use crate::{coverage, observe};

/// This many clusters are described in seconds even under a rate limit, so their order doesn't matter.
const FEW_CLUSTERS: usize = 30;
/// Every token waits for the prefetch.
const PREFETCH_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct WarmState {
    pub versions: VersionCache,
    pub expiries: Expiries,
    pub pacer: Pacer,
    pub inventory: Inventory,
}

impl WarmState {
    /// A new process knows no expiry, and EKS may not let it describe every cluster in one run. So it
    /// first reads Secrets Manager, which needs no description.
    pub async fn prefetch_expiries(&self, context: &Context<'_>, fleet: &[Cluster]) {
        let (expiries, versions) = (&self.expiries, &self.versions);
        let is_new = |it: &&Cluster| !context.fleet.knows(it) && expiries.all(it).is_empty();
        let new: Vec<_> = fleet.iter().filter(is_new).collect();
        if new.len() <= FEW_CLUSTERS {
            return;
        }
        let deadline = context.deadline.capped(PREFETCH_TIMEOUT);
        let read = async |cluster: &Cluster| {
            let found = deadline.bound(observe::secret_expiry(context, versions, cluster));
            // A token that lapsed while no process ran may be easy to renew, so it stays unknown.
            if let Some((address, expires)) = found.await?.filter(|it| context.now() < it.1) {
                expiries.insert(cluster, address, Some(expires));
            }
            Ok(())
        };
        // A failure that matters is met again, and reported, when the target is reconciled.
        let reads = visit(coverage::members(new), |_| (), CONCURRENCY, &read);
        reads.count().await;
    }
}

/// When the token last seen at each destination expires. That orders the clusters, and keeps one
/// failed read from raising the alarm.
#[derive(Default)]
pub struct Expiries(RefCell<HashMap<Cluster, ClusterExpiries>>);

#[derive(Default)]
struct ClusterExpiries {
    /// A destination without a token counts as expired.
    by_address: HashMap<String, Timestamp>,
    has_seen_a_token: bool,
}

impl Expiries {
    pub fn record(&self, target: &Target<'_>, expires: Option<Timestamp>) {
        self.insert(target.source.cluster, target.address.clone(), expires);
    }

    fn insert(&self, cluster: &Cluster, address: String, expires: Option<Timestamp>) {
        let mut clusters = self.0.borrow_mut();
        let own = clusters.entry(cluster.clone()).or_default();
        own.by_address.insert(address, expires.unwrap_or_default());
        own.has_seen_a_token |= expires.is_some();
    }

    /// Even if that token has since lapsed, or left the config.
    pub fn has_seen_a_token(&self, cluster: &Cluster) -> bool {
        let clusters = self.0.borrow();
        clusters.get(cluster).is_some_and(|it| it.has_seen_a_token)
    }

    /// `None` if the destination has never been read.
    pub fn get(&self, target: &Target<'_>) -> Option<Timestamp> {
        let clusters = self.0.borrow();
        let own = clusters.get(target.source.cluster)?;
        own.by_address.get(&target.address).copied()
    }

    pub fn all(&self, cluster: &Cluster) -> Vec<Timestamp> {
        let clusters = self.0.borrow();
        let own = clusters.get(cluster).into_iter();
        own.flat_map(|it| it.by_address.values()).copied().collect()
    }

    pub fn retain(&self, cluster: &Cluster, is_configured: impl Fn(&str) -> bool) {
        if let Some(own) = self.0.borrow_mut().get_mut(cluster) {
            own.by_address.retain(|address, _| is_configured(address));
        }
    }
}
