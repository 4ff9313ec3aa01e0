//! All of the remover's policy, as pure functions from facts, settings and a time to a [`Plan`].
//!
//! There is one for each stage of a round: [`node()`], then [`fenced`] or [`orphaned`], and
//! [`removal()`]. The first rests on the state table in `decide` and the guards in `adoption`. The
//! second rests on the table of pods in `fates`, which `stopped` narrows.

mod adoption;
mod decide;
mod evidence;
mod fates;
mod injectors;
mod local_volumes;
mod marks;
pub mod message;
mod node;
mod orphans;
mod pods;
mod removal;
mod silence;
mod step;
mod stopped;

#[cfg(test)]
mod adoption_tests;
#[cfg(test)]
mod decide_tests;
#[cfg(test)]
mod histories;
#[cfg(test)]
mod scene;
#[cfg(test)]
mod stage_tests;
#[cfg(test)]
mod stopped_tests;
#[cfg(test)]
mod world;

pub use adoption::address_to_search;
pub use decide::is_established;
pub use fates::must_be_told;
pub use injectors::unread_injectors;
pub use local_volumes::{stranded, unread};
pub use node::{needs_peers, needs_webhooks, node, proof_lasts};
pub use orphans::{held_back, is_untouched, orphaned};
pub use pods::{due, fenced, needs_prospects};
pub use removal::{is_urgent, removal};
pub use silence::{Pulse, silence};
pub use step::{Clearance, Fence, NameUse, Outlook, Plan, Release, Step, Waves};
