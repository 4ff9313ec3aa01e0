//! All of the drainer's policy, as pure functions from facts, settings and a time to a [`Plan`].
//!
//! `kinds` turns an event, or what a `sweep` finds, into a [`Signal`]. `decide` says what that
//! means for a Node, `cordon` gives it its marks, and `drain` moves its pods. `notice` has the life
//! of a message and its hook, on the `terms` of the clusters that may own it.
//!
//! For an advisory notice, the table in `pods` says which pods move, given their `destinations`.
//! `survey` applies it to a Node, the `cap` limits the Nodes, and `ahead` has the steps.

mod ahead;
mod cap;
mod cordon;
mod decide;
pub mod destinations;
mod drain;
mod kinds;
pub mod notice;
mod pods;
mod step;
mod survey;
mod sweep;
mod terms;
#[cfg(test)]
mod testing;

pub use ahead::Ahead;
pub use cap::{admit, within_cap};
pub use cordon::{Situation, after_the_sweep, back_off, node};
pub use decide::must_go;
pub use drain::{Drain, evictions, hold_back, in_brief, overtaken, unproven, volumes};
pub use kinds::{Notice, Signal};
pub use pods::is_movable;
pub use step::{EVICTION_REASON, HookCall, NodeStep, NoticeStep, Plan, Step};
pub use survey::{Survey, waiting_for};
pub use sweep::{next_event, signal};
pub use terms::{Terms, terms};
