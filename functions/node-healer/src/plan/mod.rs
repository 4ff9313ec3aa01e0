//! All of the healer's policy, as pure functions from facts, settings and a time.
//!
//! [`plan()`] takes each silent Node through the `guards`, which consult the `budget`, look for
//! an `outage` and wait for `reboots`. Whatever holds a Node back is a [`Restraint`].

mod budget;
mod cluster;
mod guards;
mod outage;
mod reboots;
mod restraint;
mod step;

#[cfg(test)]
mod guard_tests;
#[cfg(test)]
mod histories;
#[cfg(test)]
mod scene;
#[cfg(test)]
mod world;

pub use cluster::{
    MAX_INSPECTIONS, held_by, is_news, is_wanted, needs_machines, needs_nodes, plan, still_holds,
};
pub use restraint::Restraint;
pub use step::{Method, Order, Plan, Step, Watch};
