//! All of the drainer's policy, as pure functions from facts, settings and a time to a plan.
//!
//! An event, or what a `sweep` finds, becomes a `signal`. `decide` says what that means for a Node,
//! `cordon` gives the Node its marks, and `drain` moves its pods. `hook` covers a message and its hook.
//!
//! For an advisory notice, the table in `pods` says which pods move, given where they `fit`. `survey`
//! applies the table to a Node, and the `cap` limits the Nodes.

mod cap;
mod cordon;
mod decide;
mod drain;
mod facts;
pub mod fit;
pub mod hook;
mod pods;
mod signal;
mod step;
mod survey;
mod sweep;
#[cfg(test)]
mod testing;

pub use cap::{NodeCount, admit, needs_admission, needs_recount, recount};
pub use cordon::{after_sweep, cordon, moves_pods};
pub use decide::counts_against_cap;
pub use drain::{Drain, MAX_CORDON_WAIT, after_eviction, await_cordons, in_brief, pod_status};
pub use facts::{CapStatus, Facts};
pub use pods::is_movable;
pub use signal::{Notice, ScheduledEvent, Signal};
pub use step::{HookStep, NodeStep, eviction};
pub use survey::{Survey, newcomers, waiting_for};
pub use sweep::{last_pass, next_event, signal};
