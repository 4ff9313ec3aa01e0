//! What is observed, besides Nodes and pods, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use steward_nodes::node::{NodeFacts, Readiness};

/// Maintenance that EC2 has scheduled for an instance, and has neither finished nor cancelled.
#[derive(Clone, Debug, PartialEq)]
pub struct ScheduledEvent {
    /// Like `system-reboot`.
    pub code: String,
    pub not_before: Timestamp,
    /// It is a stop or a retirement, which no reboot ends.
    pub is_final: bool,
}

impl fmt::Display for ScheduledEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EC2's {} at {:.0}", self.code, self.not_before)
    }
}

/// A cluster's EC2 Nodes, counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headcount {
    pub nodes: usize,
    /// By the taints that a pod must tolerate to run there.
    pub schedulable: BTreeMap<BTreeSet<String>, usize>,
    /// Those that are cordoned for an advisory notice.
    pub advisory: usize,
}

impl Headcount {
    pub fn add(&mut self, node: &NodeFacts) {
        self.nodes += 1;
        if is_schedulable(node) {
            *self.schedulable.entry(node.barriers()).or_default() += 1;
        }
        self.advisory += usize::from(has_advisory_mark(node));
    }
}

pub fn is_schedulable(node: &NodeFacts) -> bool {
    let is_open = !node.marks.unschedulable && node.marks.taints.is_empty();
    is_open && node.readiness == Readiness::Ready && !node.control_plane
}

pub fn has_advisory_mark(node: &NodeFacts) -> bool {
    node.marks
        .drainer
        .as_ref()
        .is_some_and(|mark| mark.advisory.is_some())
}
