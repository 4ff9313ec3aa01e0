//! Which config a process works with, when the current one has faults.

use std::rc::Rc;

use super::faults::{Faults, Section};
use super::resolved::Config;
use crate::function::Function;
use crate::{Failure, Result};

/// What is wrong with the current config, when there is one to work with all the same.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// It is in use, since its faults are not in what this function needs.
    Tolerated(Failure),
    /// An earlier one is in use.
    Kept(Failure),
}

/// The config that a process works with.
#[derive(Clone, Debug)]
pub struct InUse {
    /// The current one, or the last that was good.
    pub config: Rc<Config>,
    /// What is wrong with the current one, if anything.
    pub trouble: Option<Trouble>,
    /// Whether it came from a document with an unknown top-level key, and so may lack a section.
    is_partial: bool,
}

impl InUse {
    /// What to go on with when the document could not be read again.
    pub fn kept(mut self, failure: Failure) -> Self {
        Rc::make_mut(&mut self.config).are_node_settings_in_doubt = true;
        Self {
            trouble: Some(Trouble::Kept(failure)),
            ..self
        }
    }

    /// What to work with, now that the document has been read again.
    pub fn next(
        previous: Option<Self>,
        (mut config, faults): (Config, Faults),
        function: Function,
    ) -> Result<Self> {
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
            // A whole config has the clusters and tokens that a partial one may have lost.
            Some(mut kept) if is_unusable || (is_partial && !kept.is_partial) => {
                // The edit may have been meant to forbid something that the kept config allows.
                if is_partial {
                    Rc::make_mut(&mut kept.config).restrain();
                }
                Rc::make_mut(&mut kept.config).heed_dry_runs_of(config);
                if kept.config.nodes.restrained.is_some() {
                    failure.message += restraints(function, &kept.config, kept.is_partial);
                }
                Ok(kept.kept(failure))
            }
            None if is_unusable => Err(failure),
            _ => {
                config.are_node_settings_in_doubt = faults.stop(Function::NodeRemover);
                if is_partial {
                    failure.message += restraints(function, &config, is_partial);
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

/// The last line of the report of an unknown top-level key: what is switched off.
fn restraints(function: Function, config: &Config, is_partial: bool) -> &'static str {
    match (function, is_partial) {
        _ if config.is_all_dry && function != Function::TokenRefresher => {
            "\nUntil it is fixed, every cluster is a dry run"
        }
        (Function::NodeRemover, _) => {
            "\nUntil it is fixed, the Nodes of stopped and forgotten instances are left"
        }
        (Function::NodeDrainer, true) => {
            "\nUntil it is fixed, Karpenter's Nodes are left, and so are maintenance, \
             rebalancing and any hook that drain.hooks does not name"
        }
        (Function::NodeDrainer, false) => {
            "\nUntil it is fixed, Karpenter's Nodes are left, and so are maintenance and \
             rebalancing"
        }
        (Function::NodeHealer, _) => "\nUntil it is fixed, no machine is switched off",
        (Function::TokenRefresher, true) => {
            "\nUntil it is fixed, an entry of `tokens` without `to` is not published"
        }
        (Function::TokenRefresher, false) => "",
    }
}
