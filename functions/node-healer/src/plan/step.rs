//! What a plan is made of.

use std::fmt;

use steward_core::Requeue;
use steward_core::instance::InstanceId;
use steward_core::ledger::Ledger;
use steward_nodes::journal::Entry;

use crate::facts::Member;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Taken in turn, up to the first that fails. A plan switches off one machine at most.
    pub steps: Vec<Step>,
    /// When time alone will have changed something.
    pub requeue: Requeue,
    /// What else would.
    pub watch: Watch,
}

/// What EC2 may be about to say. No event announces a failed status check, so it must be asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watch {
    /// These wait only for a status check to fail.
    pub unimpaired: Vec<InstanceId>,
    /// Another machine waits for one of these to be off.
    pub going_down: Vec<InstanceId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// About a Node and its instance, or with `None` about the cluster.
    Report(Option<(String, InstanceId)>, Entry),
    /// Replace the ledger, if nobody has since it was read.
    Record(Ledger),
    /// Go on only if everything, read afresh, still leads to this switch-off.
    LookAgain(Box<Order>),
    SwitchOff(Box<Order>),
}

/// The decision to switch one machine off.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub node: Member,
    pub method: Method,
    pub reason: String,
    /// The ledger as it was, to be recorded again if it is certain that EC2 did nothing.
    pub if_called_off: Ledger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Stop,
    /// Only for a machine that can't be stopped.
    Terminate,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stop => "stop",
            Self::Terminate => "terminate",
        })
    }
}

impl Watch {
    pub fn instances(&self) -> impl Iterator<Item = &InstanceId> {
        self.unimpaired.iter().chain(&self.going_down)
    }
}
