//! All of the refresher's policy, as pure functions of facts, the config and a time.
//!
//! `collision` and `namesake` say whether a target may have a token at all. `due` says when its
//! token is replaced, and `write` turns that into steps. `left_config` is about the destinations
//! that are no longer targets, and `argo_names` about those that Argo CD can't tell apart. `order`
//! says which clusters go first.

pub mod argo_names;
pub mod collision;
mod due;
pub mod left_config;
pub mod namesake;
pub mod order;
#[cfg(test)]
mod scene;
mod suspect;
mod write;

pub use suspect::Suspect;
pub use write::{DEFAULT_KEY_FIX, Facts, Step, steps, token_to_verify};
