//! The faults of a config, which functions each one stops, and which config to use meanwhile.

use std::fmt::Display;
use std::rc::Rc;

use super::Config;
use crate::function::Function;
use crate::text::truncate_middle;
use crate::{Cause, Failure};

/// The size limit of the list of faults, not counting the first of each section.
const MAX_LISTED_BYTES: usize = 4000;
const MAX_PATH_BYTES: usize = 100;
const MAX_REASON_BYTES: usize = 480;

/// The part of the config that a fault belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Section {
    /// `clusters`, the variables that every function reads, and the document as a whole.
    #[default]
    Common,
    Nodes,
    Drain,
    Tokens,
    Heal,
    /// An unknown top-level key, which may be any section mistyped.
    Unknown,
}

impl Section {
    pub fn of_top_level_key(key: &str) -> Self {
        match key {
            "clusters" => Self::Common,
            "nodes" => Self::Nodes,
            "drain" => Self::Drain,
            "heal" => Self::Heal,
            "tokens" => Self::Tokens,
            _ => Self::Unknown,
        }
    }

    /// A section's name inside a `clusters` entry concerns only that section's function.
    pub fn of_cluster_key(key: &str) -> Self {
        match key {
            "nodes" => Self::Nodes,
            "drain" => Self::Drain,
            "heal" => Self::Heal,
            _ => Self::Common,
        }
    }

    fn is_needed_by(self, function: Function) -> bool {
        let own = match function {
            Function::NodeRemover => Self::Nodes,
            Function::NodeDrainer => Self::Drain,
            Function::NodeHealer => Self::Heal,
            Function::TokenRefresher => Self::Tokens,
        };
        self == Self::Common || self == own
    }
}

struct ConfigFault {
    section: Section,
    /// Like `tokens[0].to`, or a variable's name.
    path: String,
    reason: String,
}

#[derive(Default)]
pub struct Faults {
    found: Vec<ConfigFault>,
    /// How many faults did not fit in `found`. Each is of a section that has a fault there.
    unlisted: usize,
    /// The section being read, to which new faults belong.
    pub section: Section,
}

impl Faults {
    pub fn add(&mut self, path: &str, reason: impl Display) {
        let line_bytes = |fault: &ConfigFault| fault.path.len() + fault.reason.len() + ": \n".len();
        let listed: usize = self.found.iter().map(line_bytes).sum();
        // A section's first fault is always kept: it may be the one that stops a function.
        if listed >= MAX_LISTED_BYTES && self.any_in(self.section) {
            self.unlisted += 1;
            return;
        }
        self.found.push(ConfigFault {
            section: self.section,
            path: truncate_middle(path, MAX_PATH_BYTES),
            // A reason starts with the user's text and ends with the fix.
            reason: truncate_middle(&reason.to_string(), MAX_REASON_BYTES),
        });
    }

    /// Records a fault and returns `None`, so that validation can continue.
    pub fn refuse<T>(&mut self, path: &str, reason: impl Display) -> Option<T> {
        self.add(path, reason);
        None
    }

    /// Records an error as a fault.
    pub fn check<T>(&mut self, path: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|reason| self.add(path, reason)).ok()
    }

    pub fn any_in(&self, section: Section) -> bool {
        self.paths_in(section).next().is_some()
    }

    pub fn paths_in(&self, section: Section) -> impl Iterator<Item = &str> {
        let faults = self.found.iter().filter(move |it| it.section == section);
        faults.map(|fault| &*fault.path)
    }

    /// Whether a fault is in a section that this function needs.
    pub fn stop(&self, function: Function) -> bool {
        let mut faults = self.found.iter();
        faults.any(|fault| fault.section.is_needed_by(function))
    }

    /// Each fault's path and reason, and a count of those that did not fit.
    pub fn listed(&self) -> Vec<(String, String)> {
        let pair = |fault: &ConfigFault| (fault.path.clone(), fault.reason.clone());
        let mut listed: Vec<_> = self.found.iter().map(pair).collect();
        if self.unlisted > 0 {
            let more = format!("and {} more; fix these to see them", self.unlisted);
            listed.push(("CONFIG".into(), more));
        }
        listed
    }

    /// A failure whose message has one fault on each line.
    pub fn failure(&self) -> Option<Failure> {
        let listed = self.listed().into_iter();
        let lines: Vec<_> = listed.map(|(path, why)| format!("{path}: {why}")).collect();
        (!lines.is_empty()).then(|| Failure::new(Cause::BadConfig, lines.join("\n")))
    }
}

/// What is wrong with the current document, when the function can run anyway.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// The document is in use, since its faults are in sections that this function does not need.
    Tolerated(Failure),
    /// An earlier config is in use.
    Kept(Failure),
}

/// The config that a process uses: the current one, or else the last valid one.
#[derive(Clone, Debug)]
pub struct InUse {
    pub config: Rc<Config>,
    pub trouble: Option<Trouble>,
    /// Whether `config` came from a document with an unknown top-level key, and may lack a section.
    is_partial: bool,
}

impl InUse {
    /// Keeps this config, since the current document is unreadable or unusable.
    pub fn kept(mut self, failure: Failure) -> Self {
        Rc::make_mut(&mut self.config).are_node_settings_in_doubt = true;
        Self {
            trouble: Some(Trouble::Kept(failure)),
            ..self
        }
    }

    /// Chooses between the previous config and the one that was just read.
    pub fn next(
        previous: Option<Self>,
        (mut config, faults): (Config, Faults),
        function: Function,
    ) -> Result<Self, Failure> {
        let is_partial = faults.any_in(Section::Unknown);
        let Some(mut failure) = faults.failure() else {
            return Ok(Self {
                config: config.into(),
                trouble: None,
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
                    trouble: Some(Trouble::Tolerated(failure)),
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
