//! All of the healer's policy, as pure functions of facts, settings and a time.
//!
//! [`cluster()`] takes each silent Node through the `guards`, which weigh the `evidence`, consult
//! the `budget`, detect an `outage` or an `ebs` event, and wait for `reboots`. Whatever holds a Node
//! back is a `blocker`.

mod blocker;
mod budget;
mod cluster;
mod ebs;
mod evidence;
mod guards;
mod outage;
mod reboots;
mod step;

#[cfg(test)]
mod tests;

pub use budget::releases_slot;
pub use cluster::*;
pub use ebs::needs_ebs_checks;
pub use step::*;
