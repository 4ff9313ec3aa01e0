//! The whole config, once it is checked.

use super::cluster::{Cluster, Discovery};
use super::settings::{
    DrainSettings, HealSettings, NodeSettings, WhenKarpenter, WhenRebalance, WhenStopped,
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
    /// node-remover's settings.
    pub nodes: NodeSettings,
    /// node-drainer's settings.
    pub drain: DrainSettings,
    /// node-healer's settings.
    pub heal: HealSettings,
    /// What token-refresher publishes.
    pub tokens: Vec<TokenRule>,
}

impl Config {
    /// Every role through which clusters are reached.
    pub fn access_roles(&self) -> impl Iterator<Item = &Role> {
        let listed = self.clusters.iter().map(|cluster| &cluster.role);
        listed
            .chain(self.discoveries.iter().map(|discovery| &discovery.role))
            .flatten()
    }

    /// Switches off what a mistyped section could have forbidden, whatever the settings say.
    pub(super) fn restrain(&mut self) {
        self.nodes.stopped = WhenStopped::Ignore;
        self.nodes.max_unknown_deletions = 0;
        self.nodes.release_local_volumes.clear();
        self.nodes.restrained =
            Some("the config has an unknown top-level key, which may be a mistyped `nodes`");
        self.drain.karpenter = WhenKarpenter::Leave;
        self.drain.maintenance_lead = None;
        self.drain.rebalance = WhenRebalance::Ignore;
        self.drain.restrained =
            Some("the config has an unknown top-level key, which may be a mistyped `drain`");
        self.heal.when = WhenToHeal::Never;
        self.heal.restrained =
            Some("the config has an unknown top-level key, which may be a mistyped `heal`");
    }
}
