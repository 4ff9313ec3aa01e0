//! How many of a cluster's running Nodes are silent, and where.

use std::collections::BTreeMap;
use std::fmt;

use jiff::SignedDuration;

/// Kubernetes sets `Ready` to `Unknown` once a kubelet has been silent for at least this long.
pub const GRACE: SignedDuration = SignedDuration::from_secs(40);

/// The running Nodes of a cluster or a zone. It prints as "2 of 5".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCount {
    pub silent: usize,
    pub running: usize,
}

impl fmt::Display for NodeCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.silent, self.running)
    }
}

#[derive(Debug, Default)]
pub struct Tally<'a> {
    /// All zones together, and the Nodes that name no zone.
    pub cluster: NodeCount,
    zones: BTreeMap<&'a str, NodeCount>,
}

impl<'a> Tally<'a> {
    pub fn add(&mut self, zone: Option<&'a str>, is_silent: bool) {
        let zone = zone.map(|zone| self.zones.entry(zone).or_default());
        for count in zone.into_iter().chain([&mut self.cluster]) {
            count.running += 1;
            count.silent += usize::from(is_silent);
        }
    }

    /// The zones in which two or more Nodes are silent, and are most of those there. Machines
    /// rarely hang together, so such a zone is more likely cut off.
    pub fn dark_zones(&self) -> BTreeMap<&'a str, NodeCount> {
        let mut zones = self.zones.clone();
        zones.retain(|_, count| count.silent >= 2 && 2 * count.silent > count.running);
        zones
    }
}
