//! All of the refresher's policy, as pure functions of facts, the config and a time.
//!
//! `clashes` says whether a target may have a token at all. `due` says when its token is replaced,
//! and `write` turns that into steps. `left_config` is about the destinations that are no longer
//! targets, and `argo_names` about those that Argo CD can't tell apart.

pub mod argo_names;
pub mod clashes;
mod due;
pub mod left_config;
#[cfg(test)]
pub mod scene;
mod write;

pub use due::urgency;
pub use write::*;
