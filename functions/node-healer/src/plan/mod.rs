//! All of the healer's policy, as pure functions of facts, settings and a time.
//!
//! [`cluster()`] takes each silent Node through the `guards`, which consult the `budget`, detect
//! an `outage` and wait for `reboots`. Whatever holds a Node back is a [`Blocker`].

mod blocker;
mod budget;
mod cluster;
mod guards;
mod outage;
mod reboots;
mod step;

#[cfg(test)]
mod tests;

pub use blocker::Blocker;
pub use budget::releases_slot;
pub use cluster::*;
pub use step::*;
