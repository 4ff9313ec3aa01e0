//! If a Node were gone, could a pod's replacement be scheduled on another, and if not, why?

#![warn(missing_docs)]

mod selector;
mod taints;
mod volume_affinity;

pub use selector::Labels;
pub use taints::tolerates;
pub use volume_affinity::{EBS_DRIVERS, VolumeAffinity};
