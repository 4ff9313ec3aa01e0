//! The settings of the Node functions, and their defaults.
//!
//! Each choice lists its most cautious value first, and is compared in that order.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

/// What the Node functions do in one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Whether the config makes it a dry run there. The stack or a payload may do so too.
    pub dry_run: bool,
    /// node-remover's.
    pub nodes: NodeSettings,
    /// node-drainer's.
    pub drain: DrainSettings,
    /// node-healer's.
    pub heal: HealSettings,
}

/// The `nodes` section.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSettings {
    /// What to do with the Node of a stopped instance.
    pub stopped: WhenStopped,
    /// How long to wait for volumes to detach before deleting the Node anyway.
    pub volume_wait: SignedDuration,
    /// How many Nodes whose instance EC2 has forgotten one sweep may delete.
    pub max_unknown_deletions: usize,
    /// The StorageClasses whose claims may be deleted when their machine is terminated.
    pub release_local_volumes: Vec<String>,
    /// Why `stopped` is `Ignore` and `max_unknown_deletions` is 0, if the operator did not choose
    /// that.
    pub restrained: Option<&'static str>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            stopped: WhenStopped::Fence,
            volume_wait: SignedDuration::from_mins(2),
            max_unknown_deletions: 10,
            release_local_volumes: Vec::new(),
            restrained: None,
        }
    }
}

/// Why node-remover leaves every pod on the Node of a stopped instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodsStay {
    /// By a setting. The text says which.
    Ignored(&'static str),
    /// The instance may resume with its volumes mounted.
    CanHibernate,
}

impl NodeSettings {
    /// node-healer asks too, since it must not stop a machine whose pods would then stay.
    pub fn pods_stay(&self, can_hibernate: bool) -> Option<PodsStay> {
        if self.stopped == WhenStopped::Ignore {
            let why = self.restrained.unwrap_or("nodes.stopped is ignore");
            return Some(PodsStay::Ignored(why));
        }
        can_hibernate.then_some(PodsStay::CanHibernate)
    }
}

/// What to do with the Node of a stopped instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenStopped {
    /// Leave it alone.
    Ignore,
    /// Free its pods and volumes, and keep the Node for when the instance starts again.
    Fence,
    /// Free its pods and volumes, and delete the Node.
    Delete,
}

/// The `drain` section.
#[derive(Clone, Debug, PartialEq)]
pub struct DrainSettings {
    /// The names of the Auto Scaling hooks that are ours to complete.
    pub hooks: Vec<String>,
    /// How long after a hook fires it is completed, drained or not.
    pub deadline: SignedDuration,
    /// Whether to drain the Nodes of Karpenter and EKS Auto Mode.
    pub karpenter: WhenKarpenter,
    /// How long before a scheduled event its Node is drained. `None` is never.
    pub maintenance_lead: Option<SignedDuration>,
    /// What to do on a rebalance recommendation.
    pub rebalance: WhenRebalance,
    /// Why `karpenter` is `Leave` and `hooks` may lack the default, if the operator did not choose
    /// that.
    pub restrained: Option<&'static str>,
}

impl Default for DrainSettings {
    fn default() -> Self {
        let hooks = vec!["eks-steward-drain".to_owned()];
        Self {
            hooks,
            deadline: SignedDuration::from_mins(15),
            karpenter: WhenKarpenter::Leave,
            maintenance_lead: Some(SignedDuration::from_hours(2)),
            rebalance: WhenRebalance::Ignore,
            restrained: None,
        }
    }
}

/// Whether to drain the Nodes of Karpenter and EKS Auto Mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenKarpenter {
    /// Leave them to their owner, which drains them itself.
    Leave,
    /// Drain them like any other.
    Drain,
}

/// What to do when EC2 recommends rebalancing a Spot instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenRebalance {
    /// Nothing. Many such instances are never interrupted.
    Ignore,
    /// Drain its Node, and lift the cordon again if the machine stays.
    Drain,
}

/// The `heal` section.
#[derive(Clone, Debug, PartialEq)]
pub struct HealSettings {
    /// What, besides a silent Lease, it takes to switch a machine off.
    pub when: WhenToHeal,
    /// How long the Lease must have been silent.
    pub silent_for: SignedDuration,
    /// How many of a cluster's machines may be going down at a time. At least 1.
    pub max_at_once: usize,
    /// How many of them may be switched off in any hour. At least 1.
    pub max_per_hour: usize,
    /// None is switched off while more than this share of the running Nodes is silent.
    pub max_silent_percent: usize,
    /// Why `when` is `Never`, if the operator did not choose that.
    pub restrained: Option<&'static str>,
}

impl Default for HealSettings {
    fn default() -> Self {
        Self {
            when: WhenToHeal::Impaired,
            silent_for: SignedDuration::from_mins(3),
            max_at_once: 1,
            max_per_hour: 3,
            max_silent_percent: 20,
            restrained: None,
        }
    }
}

/// When a machine whose Lease is silent is switched off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenToHeal {
    /// Never.
    Never,
    /// Once EC2's instance or system check has failed too.
    Impaired,
    /// On the silence alone, though the machine may be alive and only cut off.
    Silent,
}

/// The longest `nodes.volumeWait`. The queue's receive count in template.yaml allows for it.
pub const MAX_VOLUME_WAIT: SignedDuration = SignedDuration::from_mins(5);
/// The longest `drain.deadline`. The queue's receive count in template.yaml allows for it.
pub const MAX_DRAIN_DEADLINE: SignedDuration = SignedDuration::from_hours(2);
