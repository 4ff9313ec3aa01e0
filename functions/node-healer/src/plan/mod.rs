//! All of the healer's policy, as pure functions from facts, settings and a time.
//!
//! [`plan()`] takes each silent Node through the `guards`, which consult the `budget` and look for
//! an `outage`. Whatever holds a Node back is a [`Restraint`].

mod budget;
mod cluster;
mod guards;
mod outage;
mod restraint;
mod step;

#[cfg(test)]
mod guard_tests;
#[cfg(test)]
mod histories;
#[cfg(test)]
mod world;

pub use cluster::{
    MAX_INSPECTIONS, held_by, is_news, is_wanted, needs_machines, needs_nodes, plan, still_holds,
};
pub use restraint::Restraint;
pub use step::{Method, Order, Plan, Step, Watch};
