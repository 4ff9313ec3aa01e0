//! Reads what a cluster shows of a target. Nothing here writes or decides.

mod dependencies;
mod namesakes;
mod node;
mod peers;
mod storage;
mod workloads;

pub use dependencies::Webhooks;
pub use namesakes::AddressSearch;
pub use node::{attachments_of, leftovers, sighting, volumes};
pub use peers::Peers;
pub use storage::Storage;
pub use workloads::{Unscheduled, local_data, pods, prospects, storage, vacancy};
