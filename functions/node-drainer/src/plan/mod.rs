//! All of the drainer's policy, as pure functions from facts, settings and a time to a [`Plan`].
//!
//! `notice` has the whole life of a notice and its hook. `decide` says what a notice means for a
//! Node, and `drain` turns that into steps.

mod decide;
mod drain;
pub mod notice;
mod step;

pub use decide::must_go;
pub use drain::{Drain, evictions, hold_back, in_brief, node, overtaken, unproven, volumes};
pub use step::{EVICTION_REASON, HookCall, NodeStep, NoticeStep, Plan, Step};
