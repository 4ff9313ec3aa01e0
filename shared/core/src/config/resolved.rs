//! The whole config, once it is checked.

use std::collections::BTreeMap;

use super::cluster::{Cluster, Discovery};
use super::overrides::Overrides;
use super::settings::{
    DrainSettings, HealSettings, NodeSettings, Settings, WhenKarpenter, WhenRebalance, WhenStopped,
    WhenToHeal,
};
use super::tokens::TokenRule;
use crate::names::Role;

/// Everything that the variables and the document say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The clusters that are named.
    pub clusters: Vec<Cluster>,
    /// Where to look for more, by their tags.
    pub discoveries: Vec<Discovery>,
    /// The top-level `nodes`. A cluster's own are in its [`settings`](Self::settings).
    pub nodes: NodeSettings,
    /// The top-level `drain`.
    pub drain: DrainSettings,
    /// The top-level `heal`.
    pub heal: HealSettings,
    /// What token-refresher publishes.
    pub tokens: Vec<TokenRule>,
    /// What `clusters` entries set for their own clusters.
    pub overrides: Overrides,
    /// The same of later edits that had faults. Only their dry runs count.
    pub refused_overrides: Vec<Overrides>,
    /// The document has a `dryRun` at its top level, or in an entry whose cluster is in doubt. Both
    /// are faults, and are obeyed.
    pub is_all_dry: bool,
    /// The current document is unreadable, or has faults. node-remover may therefore be doing
    /// nothing, or be using other `nodes` settings than these.
    pub are_node_settings_in_doubt: bool,
}

impl Config {
    /// Every role through which clusters are reached.
    pub fn access_roles(&self) -> impl Iterator<Item = &Role> {
        let listed = self.clusters.iter().map(|cluster| &cluster.role);
        listed
            .chain(self.discoveries.iter().map(|discovery| &discovery.role))
            .flatten()
    }

    /// The settings of a cluster with these tags: the top level, and over it the cluster's entries.
    pub fn settings(&self, cluster: &Cluster, tags: &BTreeMap<String, String>) -> Settings {
        let mut settings = self.top_level();
        for keys in self.overrides.layers(cluster, tags) {
            settings = Settings {
                dry_run: keys.dry_run.unwrap_or(settings.dry_run),
                nodes: keys.nodes.over(settings.nodes),
                drain: keys.drain.over(settings.drain),
                heal: keys.heal.over(settings.heal),
            };
        }
        let mut refused = self.refused_overrides.iter();
        settings.dry_run |= self.is_all_dry || refused.any(|it| it.is_dry_run(cluster, tags));
        if self.nodes.restrained.is_some() {
            restrain(&mut settings.nodes, &mut settings.drain, &mut settings.heal);
        }
        settings
    }

    /// The settings that a cluster may have, for when its tags are unknown: those with the tags of
    /// each entry that could select it. Several entries together give no value that none gives
    /// alone, but for a shorter list.
    pub fn possible_settings(&self, cluster: &Cluster) -> Vec<Settings> {
        let no_tags = BTreeMap::new();
        let by_tags = cluster.selectors.iter().map(|selector| &selector.tags);
        let all = by_tags.chain(cluster.listed.then_some(&no_tags));
        all.map(|tags| self.settings(cluster, tags)).collect()
    }

    /// Whether every cluster has the top level's settings.
    pub fn is_uniform(&self) -> bool {
        self.overrides.entries.is_empty() && self.refused_overrides.is_empty() && !self.is_all_dry
    }

    /// The settings of a cluster that overrides nothing.
    pub fn top_level(&self) -> Settings {
        Settings {
            dry_run: self.is_all_dry,
            nodes: self.nodes.clone(),
            drain: self.drain.clone(),
            heal: self.heal.clone(),
        }
    }

    /// Switches off what a mistyped section could have forbidden, whatever the settings say.
    pub(super) fn restrain(&mut self) {
        restrain(&mut self.nodes, &mut self.drain, &mut self.heal);
    }

    /// Takes on the dry runs that an edit with faults asks for, until a good config replaces this.
    pub(super) fn heed_dry_runs_of(&mut self, edit: Self) {
        self.is_all_dry |= edit.is_all_dry;
        let is_known =
            edit.overrides == self.overrides || self.refused_overrides.contains(&edit.overrides);
        if !is_known {
            self.refused_overrides.push(edit.overrides);
        }
    }
}

fn restrain(nodes: &mut NodeSettings, drain: &mut DrainSettings, heal: &mut HealSettings) {
    nodes.stopped = WhenStopped::Ignore;
    nodes.max_unknown_deletions = 0;
    nodes.release_local_volumes.clear();
    nodes.restrained =
        Some("the config has an unknown top-level key, which may be a mistyped `nodes`");
    drain.karpenter = WhenKarpenter::Leave;
    drain.maintenance_lead = None;
    drain.rebalance = WhenRebalance::Ignore;
    drain.restrained =
        Some("the config has an unknown top-level key, which may be a mistyped `drain`");
    heal.when = WhenToHeal::Never;
    heal.restrained =
        Some("the config has an unknown top-level key, which may be a mistyped `heal`");
}
