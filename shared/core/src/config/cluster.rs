//! The entries of `clusters`: which clusters each one selects, and what it overrides for them.

use std::collections::BTreeMap;
use std::fmt;

use super::settings::{PartialSettings, Settings};
use crate::names::{Region, Role};

/// A cluster, and how to reach it. It prints as reports name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// Unique only in its account and region.
    pub name: String,
    pub region: Region,
    /// `None` for a cluster that is named without an ARN or a role.
    pub account: Option<String>,
    /// The role to assume for the cluster and its instances. `None` is the function's own.
    pub role: Option<Role>,
    /// For a self-managed cluster, the Secrets Manager secret that holds its kubeconfig.
    pub kubeconfig_secret: Option<String>,
    /// Listed by name in the config, and so managed whatever its tags.
    pub listed: bool,
    /// The groups of the entries that name the cluster.
    pub groups: Vec<String>,
    /// What the cluster's tags are matched against, once they are known.
    pub selectors: Vec<TagSelector>,
}

/// Clusters with the same region and role share AWS clients, calls and rate limits.
pub type RegionAndRole = (Region, Option<Role>);

impl Cluster {
    pub fn region_and_role(&self) -> RegionAndRole {
        (self.region.clone(), self.role.clone())
    }

    /// Whether both are the same cluster. Without a role, a cluster is in the function's own
    /// account.
    pub fn is(&self, other: &Self) -> bool {
        let same_account = match (&self.account, &other.account) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.role.is_none() && other.role.is_none(),
        };
        same_account && self.name == other.name && self.region == other.region
    }

    /// The groups that a cluster with these tags is in, or `None` if no entry selects it.
    pub fn groups_if_selected(&self, tags: &BTreeMap<String, String>) -> Option<Vec<String>> {
        let selects = |selector: &&TagSelector| selector.matches(tags);
        let selectors: Vec<_> = self.selectors.iter().filter(selects).collect();
        let groups = selectors
            .iter()
            .filter_map(|selector| selector.group.clone());
        (self.listed || !selectors.is_empty()).then(|| groups.chain(self.groups.clone()).collect())
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.account {
            Some(account) => write!(f, "{account}/{}/{}", self.region, self.name),
            None => write!(f, "{}/{}", self.region, self.name),
        }
    }
}

/// One `clusters` entry that has `tags`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TagSelector {
    /// A cluster must have all of these.
    pub tags: BTreeMap<String, String>,
    pub group: Option<String>,
}

impl TagSelector {
    pub fn matches(&self, tags: &BTreeMap<String, String>) -> bool {
        let has_tag = |(key, value): (&String, &String)| tags.get(key) == Some(value);
        self.tags.iter().all(has_tag)
    }
}

/// One region of one account, in which to search for tagged clusters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Discovery {
    pub region: Region,
    /// `None` is the function's own role and account.
    pub role: Option<Role>,
    /// A cluster is selected if any of these matches it.
    pub selectors: Vec<TagSelector>,
}

impl Discovery {
    /// A cluster that ListClusters returned here, whose tags are not known yet.
    pub fn candidate(&self, name: String) -> Cluster {
        Cluster {
            name,
            region: self.region.clone(),
            account: self.role.as_ref().map(|role| role.account.clone()),
            role: self.role.clone(),
            kubeconfig_secret: None,
            listed: false,
            groups: Vec::new(),
            selectors: self.selectors.clone(),
        }
    }

    /// A placeholder for any cluster that might be found here.
    pub fn anywhere(&self) -> Cluster {
        self.candidate("*".into())
    }
}

/// The entries of one document that override any setting.
///
/// They are kept out of [`Cluster`], which is the cache key of connections and indexes. So an edit
/// to a setting takes effect at once, and invalidates no cache.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub(super) entries: Vec<(EntryScope, PartialSettings)>,
    /// The stack's account, if `STACK` gives it.
    pub(super) home_account: Option<String>,
}

/// The clusters that an entry applies to.
#[derive(Clone, Debug, PartialEq)]
pub enum EntryScope {
    Named(Box<Cluster>),
    /// The entry's regions, each with only the entry's own selector.
    Tagged(Vec<Discovery>),
}

impl Overrides {
    /// Applies the entries that select the cluster by tags, and then those that name it, which win.
    pub(super) fn apply(
        &self,
        base: Settings,
        cluster: &Cluster,
        tags: &BTreeMap<String, String>,
    ) -> Settings {
        let with_tags = self.by_tags(cluster, tags).apply(base);
        self.by_name(cluster).apply(with_tags)
    }

    pub(super) fn is_dry_run(&self, cluster: &Cluster, tags: &BTreeMap<String, String>) -> bool {
        self.apply(Settings::default(), cluster, tags).dry_run
    }

    pub(super) fn by_name(&self, cluster: &Cluster) -> PartialSettings {
        self.merged(
            |scope| matches!(scope, EntryScope::Named(named) if self.is_same(named, cluster)),
        )
    }

    fn by_tags(&self, cluster: &Cluster, tags: &BTreeMap<String, String>) -> PartialSettings {
        let selects = |discovery: &Discovery| {
            discovery.selectors.iter().any(|it| it.matches(tags))
                && self.is_same(&discovery.candidate(cluster.name.clone()), cluster)
        };
        self.merged(|scope| matches!(scope, EntryScope::Tagged(all) if all.iter().any(selects)))
    }

    fn merged(&self, applies: impl Fn(&EntryScope) -> bool) -> PartialSettings {
        let entries = self.entries.iter().filter(|(scope, _)| applies(scope));
        let settings = entries.map(|(_, settings)| settings.clone());
        settings.fold(PartialSettings::default(), PartialSettings::merge)
    }

    /// A role in the stack's own account reaches the same clusters as no role. The functions then
    /// visit such a cluster twice, and a dry run must apply both times.
    fn is_same(&self, one: &Cluster, other: &Cluster) -> bool {
        let account = |it: &Cluster| it.account.clone().or(self.home_account.clone());
        let has_same_name = one.name == other.name && one.region == other.region;
        one.is(other) || (has_same_name && account(one) == account(other))
    }
}
