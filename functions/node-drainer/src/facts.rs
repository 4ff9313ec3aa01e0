//! What is observed, besides Nodes and pods, as plain values.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use steward_core::marks::{Advisory, DrainerMark};
use steward_nodes::node::NodeFacts;

/// Longer than an invocation, and shorter than any drain's cordon.
pub const STANDBY_LASTS: SignedDuration = SignedDuration::from_mins(3);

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
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Headcount {
    pub nodes: usize,
    /// Those that hold a place under the cap.
    pub advisory: usize,
}

impl Headcount {
    pub fn add(&mut self, node: &NodeFacts) {
        self.nodes += 1;
        self.advisory += usize::from(holds_a_place(node));
    }
}

/// Whether the Node is cordoned for an advisory drain of its own, which the cap counts.
pub fn holds_a_place(node: &NodeFacts) -> bool {
    let is_drained = |mark: &DrainerMark| mark.advisory.is_some() && !is_standby(mark);
    node.marks.unschedulable && node.marks.drainer.as_ref().is_some_and(is_drained)
}

/// Whether the mark is of a cordon that lasts only while a sweep moves other Nodes' pods.
pub fn is_standby(mark: &DrainerMark) -> bool {
    let lasts = mark.expires.duration_since(mark.at);
    mark.advisory == Some(Advisory::Maintenance) && lasts <= STANDBY_LASTS
}

pub fn has_advisory_mark(node: &NodeFacts) -> bool {
    node.marks
        .drainer
        .as_ref()
        .is_some_and(|mark| mark.advisory.is_some())
}
