//! What is observed, as plain values. Plans are made from these alone.

use std::collections::HashMap;

use jiff::Timestamp;
use steward_core::instance::{Instance, InstanceId, State};
use steward_core::names::Region;
use steward_core::{Failure, Result};
use steward_nodes::attachments::Attachment;
pub use steward_nodes::lease::Lease;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;
use steward_nodes::webhooks::WebhookService;

/// What is reconciled: an instance, and the name of a Node that it has or had.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub instance: InstanceId,
    pub node: String,
    /// `None` in a sweep.
    pub event: Option<StateEvent>,
    /// The time up to which its attachments must be known.
    pub as_of: Timestamp,
    /// If the machine is dead, the volumes that it had in use were attached before this time.
    pub dead_by: Timestamp,
}

/// A state-change event. It may be late, repeated or false, so only EC2's answer is acted on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StateEvent {
    pub state: State,
    pub time: Timestamp,
    /// When the event was first delivered.
    pub first_seen: Timestamp,
    /// The time of the latest `stopping` or `shutting-down` event of its batch.
    pub down_at: Option<Timestamp>,
}

impl StateEvent {
    pub fn is_termination(self) -> bool {
        self.state == State::Terminated
    }
}

/// Who has the target's Node name.
#[derive(Clone, Debug)]
pub enum Registration {
    /// The target's instance.
    Own(Box<NodeFacts>),
    /// Nobody: the Node has been deleted.
    Gone,
    /// An empty Node that the remover created.
    Empty {
        node: Box<NodeFacts>,
        /// The Lease names this Node as its owner, which only a kubelet would have done.
        has_lease: bool,
    },
    /// Another instance.
    Replaced,
    /// A Node that we must leave alone, since it is ignored or names no instance.
    Foreign,
}

/// What the cluster shows under the target's Node name.
#[derive(Clone, Debug)]
pub struct NodeAndLease {
    pub registration: Registration,
    pub lease: Option<Lease>,
    /// No later than the Lease was read. A plan may be made seconds after that.
    pub read_at: Timestamp,
}

impl NodeAndLease {
    /// The Node, if it still names the target's instance.
    pub fn own_node(&self) -> Option<&NodeFacts> {
        match &self.registration {
            Registration::Own(node) => Some(node),
            _ => None,
        }
    }
}

/// Whether a sweep can trust EC2 when EC2 doesn't know an instance. Credentials for the wrong
/// account would give the same answer.
#[derive(Clone, Debug)]
pub struct Visibility {
    pub region: Region,
    pub knows_some_instances: bool,
    /// EC2 doesn't know the instance of some Node that is long established and Ready.
    pub misses_a_ready_node: bool,
    /// This sweep has room for the Node within `nodes.maxUnknownDeletions`.
    pub is_within_limit: bool,
}

/// All that is known of a target before its pods are listed.
#[derive(Clone, Debug)]
pub struct Facts {
    pub namesakes: Namesakes,
    pub node_and_lease: NodeAndLease,
    /// `None` if EC2 doesn't know the instance.
    pub instance: Option<Instance>,
    pub event: Option<StateEvent>,
    /// Only a sweep reads enough of the cluster to have this.
    pub visibility: Option<Visibility>,
    /// If the Node has been deleted, the EBS attachments that still name it and the instance.
    pub orphaned_attachments: Vec<Attachment>,
    /// An earlier attempt of this invocation has deleted the Node.
    pub was_removed: bool,
    /// Another Node is Ready, on a machine that EC2 says is running. Read only if this machine is
    /// stopped.
    pub has_live_peer: bool,
    /// A webhook for new pods that is down, and has a backend on the Node. Read only for a healthy
    /// machine that was stopped, and has yet to be fenced.
    pub stopped_webhook: Option<String>,
}

/// Whether another machine could have taken a Node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namesakes {
    /// The name is the instance's ID, or an address that EC2 says no other instance has.
    RuledOut,
    /// Another instance has the address, the search was not needed, or the Node has a custom name.
    Possible,
    /// The search failed.
    Unknown,
}

/// What runs on a machine that is off or shutting down.
#[derive(Clone, Debug, Default)]
pub struct Workloads {
    /// The pods that are bound to its Node's name.
    pub pods: Vec<PodFacts>,
    /// Read only once the machine is terminated.
    pub local_data: Vec<LocalData>,
    /// For the pods that are missing from `local_data`.
    pub local_data_failures: Vec<Failure>,
    /// By pod UID. Read only for the pods that might leave a healthy machine that was stopped.
    pub replacements: HashMap<String, Result<ReplacementFacts>>,
    /// The mutating webhooks that fail open. Read only if the machine is shutting down, or all of a
    /// fenced Node's pods are to be deleted.
    pub injectors: Vec<WebhookService>,
    pub injectors_failure: Option<Failure>,
    /// Read only if the Node has been deleted, and no kubelet uses its name.
    pub unused_name: Option<UnusedName>,
}

/// Whether the replacement of a pod with volumes could run.
#[derive(Clone, Debug)]
pub struct ReplacementFacts {
    /// Each of its claims is bound, and none is being deleted.
    pub has_usable_claims: bool,
    /// Some Ready Node on a running machine can reach all of the pod's volumes, and accepts the
    /// pod.
    pub has_destination: bool,
    /// Read only for a StatefulSet's pod that has a destination.
    pub replicas: Option<Replicas>,
    /// Each admission webhook for new pods has a Ready backend on a running machine.
    pub are_webhooks_up: bool,
}

/// One pod's volumes that only its machine could reach.
#[derive(Clone, Debug)]
pub struct LocalData {
    pub pod_uid: String,
    pub volumes: Vec<LocalVolume>,
    /// Read only if a volume's class may be released. The error is a missing right.
    pub replicas: Result<Option<Replicas>>,
}

#[derive(Clone, Debug, Default)]
pub struct LocalVolume {
    pub claim: String,
    pub claim_uid: String,
    /// The claim has been deleted, and waits only for its pod's deletion.
    pub is_released: bool,
    pub volume: String,
    pub class: String,
    /// The volume's `claimRef` has the claim's UID.
    pub names_its_claim: bool,
}

/// A pod's StatefulSet.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    /// How many other pods it should have.
    pub others: usize,
    /// The other pods that are missing, not Ready, or on a machine that is not running.
    pub not_ready: Vec<String>,
    /// The claims that the StatefulSet creates for this pod, and so would create again.
    pub own_claims: Vec<String>,
}

/// What still refers to a deleted Node's name.
#[derive(Clone, Debug)]
pub struct UnusedName {
    /// The attachments of any driver that still have the name.
    pub attachments: Vec<Attachment>,
    /// The other instances that are not known to be terminated, and that one of the attachments
    /// points to or that could register under the name.
    pub other_instances: Result<Vec<InstanceId>>,
}

/// A fenced Node's volumes, after its pods have been deleted.
#[derive(Clone, Debug)]
pub struct Volumes {
    /// The pods that are still there.
    pub staying: Vec<PodFacts>,
    pub attached: Vec<Attachment>,
    /// The volumes of the pods that are `staying`.
    pub in_use: Result<Vec<String>>,
    /// When this invocation last deleted one of its pods that had a claim.
    pub freed_at: Option<Timestamp>,
}
