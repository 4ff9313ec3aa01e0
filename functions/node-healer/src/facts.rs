//! What is observed of one cluster, as plain values. Plans are made from these alone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use steward_core::Result;
use steward_core::config::NodeSettings;
use steward_core::instance::{InstanceId, State};
use steward_core::ledger::Ledger;
use steward_nodes::lease::Lease;

/// Filled in stages, each only as far as the plan then needs.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub ledger: Ledger,
    /// The Lease that has gone longest without a renewal.
    pub oldest_lease: Option<Lease>,
    /// The Nodes that name an instance. Empty while every Lease is fresh.
    pub nodes: Vec<NodeSummary>,
    /// Of the silent Nodes and the unfinished switch-offs. `Ok(None)` is unknown to EC2.
    pub machines: BTreeMap<InstanceId, Result<Option<Machine>>>,
    /// Of the silent machines, unless they are ignored or under a hold.
    pub checks: BTreeMap<InstanceId, Result<StatusChecks>>,
    /// Whether the attached-EBS check has failed, for each zone in which a silent machine's has.
    pub ebs_checks: BTreeMap<InstanceId, Result<bool>>,
    /// Of the machines that nothing else blocks.
    pub inspections: BTreeMap<InstanceId, Result<Inspection>>,
    /// The machines that this run has already failed to switch off.
    pub failed: BTreeSet<InstanceId>,
    /// node-remover's settings for this cluster, unless a fault of the config leaves them in doubt.
    pub remover: Option<NodeSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSummary {
    pub name: String,
    pub uid: String,
    pub instance: InstanceId,
    pub zone: Option<String>,
    /// Empty unless the Node is `Unknown`, which keeps a large cluster's facts small.
    pub labels: BTreeMap<String, String>,
    pub lease: Option<Lease>,
    /// When Kubernetes set its `Ready` condition to `Unknown`, if that is what it says.
    pub unknown_since: Option<Timestamp>,
    /// When its last silence ended, if it is Ready, by its kubelet's clock. A first boot doesn't count.
    pub back_since: Option<Timestamp>,
    /// It is Ready, and has none of node-remover's taints.
    pub is_ready: bool,
    pub is_ignored: bool,
    /// Someone has asked Karpenter not to repair it.
    pub is_vetoed: bool,
    pub has_unreadable_mark: bool,
    pub is_karpenters: bool,
    pub is_control_plane: bool,
    pub is_auto_mode: bool,
}

/// What `DescribeInstances` says.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub state: State,
    pub launched: Timestamp,
    /// Its tags name this very cluster.
    pub is_tagged: bool,
    /// It is not Spot, and its root volume is EBS.
    pub can_stop: bool,
    pub can_hibernate: bool,
    /// Auto Scaling would replace it.
    pub is_in_group: bool,
    /// EC2's automatic recovery has not been disabled.
    pub can_recover: bool,
    pub is_bare_metal: bool,
    /// An AWS service operates it, as EKS Auto Mode does.
    pub is_managed: bool,
}

/// Which of EC2's status checks say `impaired`, and the scheduled events that could explain that.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusChecks {
    /// The operating system doesn't answer.
    pub instance: bool,
    /// The host has failed.
    pub system: bool,
    /// An attached EBS volume can't complete I/O.
    pub attached_ebs: bool,
    pub reboots: Vec<Reboot>,
}

/// A reboot that EC2 has scheduled, and not cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reboot {
    pub not_before: Timestamp,
    /// The end of its window, if EC2 gives one.
    pub not_after: Option<Timestamp>,
    /// EC2 has done its part. The operating system may still be booting.
    pub is_completed: bool,
}

/// The facts of the last guards, which cost extra calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inspection {
    /// A claimed PersistentVolume that is pinned to its Node.
    pub local_volume: Option<String>,
    /// The instance has stop or termination protection.
    pub is_protected: bool,
    /// Another Node is Ready, on a machine that EC2 says is running.
    pub has_healthy_peer: bool,
}

impl NodeSummary {
    pub fn instance_and_zone(&self) -> (InstanceId, Option<String>) {
        (self.instance.clone(), self.zone.clone())
    }
}

impl StatusChecks {
    /// The attached-EBS check is left out, since it counts only after a longer wait.
    pub fn is_impaired(&self) -> bool {
        self.instance || self.system
    }
}
