//! What is known about one Node of a batch.

use jiff::Timestamp;
use steward_core::config::DrainSettings;
use steward_core::instance::{Instance, InstanceId};
use steward_core::{Failure, Result};
use steward_nodes::ec2::Descriptions;
use steward_nodes::node::NodeFacts;

use super::decide::{Decision, decide};
use super::fit::Fits;
use super::signal::{Notice, Signal};
use super::survey::Survey;

pub struct Facts {
    pub signal: Signal,
    pub node: NodeFacts,
    pub instance_id: InstanceId,
    /// `None` if EC2 doesn't know it yet.
    pub instance: Option<Instance>,
    /// Only for an advisory drain.
    pub survey: Option<Survey>,
    pub fits: Fits,
    /// Why the instance or the survey could not be read.
    pub failure: Option<Failure>,
    /// An attempt has begun since the Node was read, and may have changed it.
    pub is_stale: bool,
    pub cap: CapStatus,
    /// Nothing recent shows that the notice's hook is waiting.
    pub is_hook_unconfirmed: bool,
    /// This sweep moves pods off some Node, and they should not land here.
    pub others_move: bool,
    /// An earlier pass of this sweep had pods to evict.
    pub has_evicted: bool,
    /// No further pass follows in this sweep.
    pub ends_sweep: bool,
    /// What lifts the standby cordon that this sweep has given the Node.
    pub after_sweep: Option<Signal>,
}

#[derive(Debug, PartialEq)]
pub enum CapStatus {
    NotAsked,
    /// The Node may be cordoned. It must then be counted again before any eviction.
    Admitted,
    Refused(String),
}

impl Facts {
    pub fn new(signal: Signal, node: NodeFacts, id: &InstanceId, described: &Descriptions) -> Self {
        Self {
            signal,
            node,
            instance_id: id.clone(),
            instance: described[id].clone().unwrap_or_default(),
            survey: None,
            fits: Fits::new(),
            failure: described[id].clone().err(),
            is_stale: false,
            cap: CapStatus::NotAsked,
            is_hook_unconfirmed: false,
            others_move: false,
            has_evicted: false,
            ends_sweep: false,
            after_sweep: None,
        }
    }

    /// Records a read's failure.
    pub fn unless_failed<T>(&mut self, read: Result<T>) -> Option<T> {
        read.map_err(|failure| self.failure = Some(failure)).ok()
    }

    /// The notice, if it is advisory and the Node may be drained for it.
    pub fn advisory(&self, settings: &DrainSettings, now: Timestamp) -> Option<&Notice> {
        let decision = decide(&self.signal, &self.node, self.instance, settings, now);
        let may_drain = self.failure.is_none() && matches!(decision, Decision::Drain(_));
        self.signal
            .notice()
            .filter(|it| may_drain && it.advisory.is_some())
    }
}
