//! Reads a cluster and its instances, as far as the plan needs. Nothing here writes or decides.

mod kubernetes;
mod local_volumes;
mod look;
mod machines;
mod ownership;

pub use kubernetes::ledger;
pub use look::{facts, has_news};
pub use machines::probe_checks;
