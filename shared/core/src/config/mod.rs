//! The config as the functions use it: validated, typed, and with every default filled in.
//!
//! `parse` reads the text into a `document`, and [`resolve()`] turns the document and the
//! [`Environment`] into a [`Config`]. Neither stops at the first fault: `faults` collects them all,
//! and chooses the config to use meanwhile. Each setting of `nodes`, `drain` and `heal` is one row
//! in `settings`.

mod cluster;
mod document;
mod environment;
mod faults;
mod parse;
mod resolve;
mod resolve_tokens;
mod settings;
#[cfg(test)]
mod tests;
mod tokens;
mod values;

use std::collections::BTreeMap;

pub use self::cluster::{Cluster, Discovery, Overrides, Selector};
pub use self::document::schema;
pub use self::environment::Environment;
pub use self::faults::{InUse, Trouble};
pub use self::parse::MAX_BYTES;
pub use self::resolve::resolve;
pub use self::settings::{
    DrainSettings, HealSettings, MAX_DRAIN_DEADLINE, MAX_VOLUME_WAIT, NodeSettings, PodsStay,
    Settings, WhenKarpenter, WhenRebalance, WhenStopped, WhenToHeal,
};
pub use self::tokens::*;
use crate::names::Role;

/// The environment variables and the document, combined.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// The clusters that are listed by name.
    pub clusters: Vec<Cluster>,
    pub discoveries: Vec<Discovery>,
    /// The top-level sections. A cluster's own are in its [`settings`](Self::settings).
    pub nodes: NodeSettings,
    pub drain: DrainSettings,
    pub heal: HealSettings,
    pub tokens: Vec<TokenRule>,
    pub overrides: Overrides,
    /// The overrides of later edits that had faults. Only their `dryRun` is applied.
    pub rejected_overrides: Vec<Overrides>,
    /// The document has a `dryRun` at its top level, or in an entry whose cluster is unclear. Both
    /// are faults, and are applied anyway.
    pub is_dry_run_everywhere: bool,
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

    /// The settings of a cluster with these tags: the top level, with the cluster's overrides.
    pub fn settings(&self, cluster: &Cluster, tags: &BTreeMap<String, String>) -> Settings {
        let mut settings = self.overrides.apply(self.top_level(), cluster, tags);
        let asks_for_dry_run = |edit: &Overrides| edit.is_dry_run(cluster, tags);
        settings.dry_run |=
            self.is_dry_run_everywhere || self.rejected_overrides.iter().any(asks_for_dry_run);
        if self.nodes.restrained.is_some() {
            settings::restrain(&mut settings.nodes, &mut settings.drain, &mut settings.heal);
        }
        settings
    }

    /// The settings that a cluster may have while its tags are unknown: one result for each entry
    /// that could select it. Entries merge by min or max, so trying each alone covers every
    /// combination. Lists are the exception: they intersect.
    pub fn possible_settings(&self, cluster: &Cluster) -> Vec<Settings> {
        let no_tags = BTreeMap::new();
        let by_tags = cluster.selectors.iter().map(|selector| &selector.tags);
        let all = by_tags.chain(cluster.listed.then_some(&no_tags));
        all.map(|tags| self.settings(cluster, tags)).collect()
    }

    /// Whether every cluster has the top level's settings.
    pub fn is_uniform(&self) -> bool {
        self.overrides.entries.is_empty()
            && self.rejected_overrides.is_empty()
            && !self.is_dry_run_everywhere
    }

    /// The settings of a cluster that overrides nothing.
    pub fn top_level(&self) -> Settings {
        Settings {
            dry_run: self.is_dry_run_everywhere,
            nodes: self.nodes.clone(),
            drain: self.drain.clone(),
            heal: self.heal.clone(),
        }
    }

    fn restrain(&mut self) {
        settings::restrain(&mut self.nodes, &mut self.drain, &mut self.heal);
    }

    /// Applies the dry runs that a rejected edit asks for, until a valid config replaces this one.
    fn apply_dry_runs_of(&mut self, edit: Self) {
        self.is_dry_run_everywhere |= edit.is_dry_run_everywhere;
        let is_known =
            edit.overrides == self.overrides || self.rejected_overrides.contains(&edit.overrides);
        if !is_known {
            self.rejected_overrides.push(edit.overrides);
        }
    }
}
