//! The resolved config, and which one a process uses while the current document has faults.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::cluster::{Cluster, Discovery, Overrides};
use super::faults::{Faults, Section};
use super::settings::{DrainSettings, HealSettings, NodeSettings, Settings, restrain};
use super::tokens::TokenRule;
use crate::function::Function;
use crate::names::Role;
use crate::{Failure, Result};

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
            restrain(&mut settings.nodes, &mut settings.drain, &mut settings.heal);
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

    pub(super) fn restrain(&mut self) {
        restrain(&mut self.nodes, &mut self.drain, &mut self.heal);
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

/// What is wrong with the current document, when the function can run anyway.
#[derive(Clone, Debug, PartialEq)]
pub enum ConfigProblem {
    /// The document is in use, since its faults are in sections that this function does not need.
    Tolerated(Failure),
    /// An earlier config is in use.
    Kept(Failure),
}

/// The config that a process uses: the current one, or else the last valid one.
#[derive(Clone, Debug)]
pub struct InUse {
    pub config: Rc<Config>,
    pub problem: Option<ConfigProblem>,
    /// Whether `config` came from a document with an unknown top-level key, and may lack a section.
    is_partial: bool,
}

impl InUse {
    /// Keeps this config, since the current document is unreadable or unusable.
    pub fn kept(mut self, failure: Failure) -> Self {
        Rc::make_mut(&mut self.config).are_node_settings_in_doubt = true;
        Self {
            problem: Some(ConfigProblem::Kept(failure)),
            ..self
        }
    }

    /// Chooses between the previous config and the one that was just read.
    pub fn next(
        previous: Option<Self>,
        (mut config, faults): (Config, Faults),
        function: Function,
    ) -> Result<Self> {
        let is_partial = faults.any_in(Section::Unknown);
        let Some(mut failure) = faults.failure() else {
            return Ok(Self {
                config: config.into(),
                problem: None,
                is_partial,
            });
        };
        let is_unusable = faults.stop(function);
        match previous {
            // A complete config has the clusters and tokens that a partial one may have lost.
            Some(mut kept) if is_unusable || (is_partial && !kept.is_partial) => {
                // The edit may have been meant to forbid something that the kept config allows.
                if is_partial {
                    Rc::make_mut(&mut kept.config).restrain();
                }
                Rc::make_mut(&mut kept.config).apply_dry_runs_of(config);
                if kept.config.nodes.restrained.is_some() {
                    failure.message +=
                        what_is_switched_off(function, &kept.config, kept.is_partial);
                }
                Ok(kept.kept(failure))
            }
            None if is_unusable => Err(failure),
            _ => {
                config.are_node_settings_in_doubt = faults.stop(Function::NodeRemover);
                if is_partial {
                    failure.message += what_is_switched_off(function, &config, is_partial);
                }
                Ok(Self {
                    config: config.into(),
                    problem: Some(ConfigProblem::Tolerated(failure)),
                    is_partial,
                })
            }
        }
    }
}

/// The last line of the report of an unknown top-level key.
fn what_is_switched_off(function: Function, config: &Config, is_partial: bool) -> &'static str {
    match (function, is_partial) {
        _ if config.is_dry_run_everywhere && function != Function::TokenRefresher => {
            "\nUntil it is fixed, every cluster is a dry run"
        }
        (Function::NodeRemover, _) => {
            "\nUntil it is fixed, the Nodes of stopped and forgotten instances are left alone"
        }
        (Function::NodeDrainer, true) => {
            "\nUntil it is fixed, nothing is drained for Karpenter, maintenance, rebalancing or \
             a hook that drain.hooks does not name"
        }
        (Function::NodeDrainer, false) => {
            "\nUntil it is fixed, nothing is drained for Karpenter, maintenance or rebalancing"
        }
        (Function::NodeHealer, _) => "\nUntil it is fixed, no machine is switched off",
        (Function::TokenRefresher, true) => {
            "\nUntil it is fixed, an entry of `tokens` without `to` is not published"
        }
        (Function::TokenRefresher, false) => "",
    }
}
