//! The input and the result of [`Snapshot::place`](crate::Snapshot::place).

use std::fmt;

/// What happens to the Node whose pods need replacements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeChange {
    /// The Node is deleted, with all of its pods.
    Deleted,
    /// The Node takes no new pods. Its other pods stay, and still count for affinity and spread.
    Cordoned,
}

/// Whether a pod's replacement could be scheduled on another existing Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// It would be scheduled, in whatever order and wherever the scheduler placed the competing
    /// pods.
    Fits {
        /// One Node that can take it now. The scheduler may choose another.
        node: String,
    },
    /// No other Node can take it.
    Nowhere(Explanation),
    /// The result depends on a rule that is not modelled, or on the scheduler's choices.
    Undecided(Explanation),
}

/// A rule by which a Node can't take a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchedulingRule {
    /// The node affinity or zone labels of this PersistentVolume.
    Volume(String),
    /// The pod's node selector or required node affinity.
    NodeAffinity,
    /// The Node is not Ready, or is being deleted.
    NotReady,
    Cordon,
    /// A taint that the pod doesn't tolerate.
    Taint,
    /// This CSI driver is registered on the pod's Node, but not on the other.
    NoDriver(String),
    /// The Node's limit on this CSI driver's volumes.
    AttachLimit(String),
    /// The Node's limit on pods.
    PodLimit,
    /// The pod's request for this resource.
    Resource(String),
    /// A host port is in use.
    HostPort,
    /// Required anti-affinity, the pod's own or another's.
    AntiAffinity,
    /// Required pod affinity.
    PodAffinity,
    /// A `DoNotSchedule` topology spread constraint.
    Spread,
}

impl fmt::Display for SchedulingRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(name) => write!(f, "unable to mount volume {name}"),
            Self::NodeAffinity => f.write_str("excluded by its node selector or affinity"),
            Self::NotReady => f.write_str("not Ready"),
            Self::Cordon => f.write_str("cordoned"),
            Self::Taint => f.write_str("with a taint that it doesn't tolerate"),
            Self::NoDriver(name) => write!(f, "without the CSI driver {name}"),
            Self::AttachLimit(name) => write!(f, "at the attach limit of {name}"),
            Self::PodLimit => f.write_str("at the pod limit"),
            Self::Resource(name) => write!(f, "short of {name}"),
            Self::HostPort => f.write_str("with its host port in use"),
            Self::AntiAffinity => f.write_str("excluded by pod anti-affinity"),
            Self::PodAffinity => f.write_str("excluded by its pod affinity"),
            Self::Spread => f.write_str("excluded by its topology spread"),
        }
    }
}

/// Why a pod may not fit. It prints as a clause about the pod, in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    /// The cause, in a few words.
    pub reason: String,
    /// How many of the other Nodes each rule excludes. A Node counts for the first that it fails.
    pub ruled_out: Vec<(SchedulingRule, usize)>,
    /// The zones in which a new Node could take the pod. It is empty if a new Node would not help,
    /// or if the Nodes have no zone label.
    pub zones: Vec<String>,
    /// Whether an empty new Node, like one of today's, could take the pod.
    pub new_node_helps: bool,
}

/// A pod's claim whose data stays with the pod's Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalClaim<'a> {
    pub claim: &'a str,
    pub volume: &'a str,
    /// The volume's StorageClass.
    pub class: &'a str,
    /// No other Node can reach the volume. Otherwise the volume is a path on the Node's disk, and
    /// another Node would give the pod an empty folder.
    pub is_pinned: bool,
    /// The volume's `claimRef` has the claim's UID.
    pub is_named_by_volume: bool,
}

impl Explanation {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        if !self.ruled_out.is_empty() {
            let each = |(rule, count): &(SchedulingRule, usize)| format!("{count} {rule}");
            let rules: Vec<_> = self.ruled_out.iter().map(each).collect();
            write!(f, " ({})", rules.join(", "))?;
        }
        if !self.zones.is_empty() {
            write!(f, "; it needs a Node in {}", self.zones.join(" or "))?;
        }
        Ok(())
    }
}
