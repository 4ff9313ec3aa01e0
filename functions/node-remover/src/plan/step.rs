//! What a plan is made of.

use std::time::Duration;

use jiff::Timestamp;
use steward_core::dry_run::Effect;
use steward_core::marks::{Marks, PodScope};
use steward_core::{Outcome, Requeue};
use steward_nodes::attachments::Attachment;
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// When to look again whatever the steps do, since EC2 is about to say something new.
    pub requeue: Requeue,
}

/// A write's `entry` is recorded once it has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Report(Entry),
    /// Come back to see what the writes have led to. A dry run makes none, and so doesn't.
    Await {
        entry: Option<Entry>,
        after: Duration,
    },
    /// Go on only if the Node, its Lease and EC2 still lead to this plan.
    LookAgain,
    Mark {
        node: Box<NodeFacts>,
        marks: Box<Marks>,
        entry: Entry,
        effect: Effect,
        in_dry_run: Outcome,
    },
    /// The Node needs no write. A dry run still says what its marks are for.
    AlreadyMarked {
        entry: Entry,
        in_dry_run: Outcome,
    },
    DeletePods {
        pods: Vec<PodFacts>,
        releases: Vec<Release>,
        reason: String,
    },
    /// For a pod that is bound to no Node. Its StatefulSet then makes the claim again.
    ReleaseClaim(Release),
    /// These pods go in a later round. It does nothing, but a dry run names them.
    Postpone {
        pods: Vec<PodFacts>,
        reason: String,
    },
    /// Create an empty Node of the target's name, and delete it at once.
    CreateEmptyNode,
    DeleteEmptyNode {
        uid: String,
        version: String,
    },
    DeleteAttachment {
        attachment: Attachment,
        entry: Entry,
    },
    DeleteNode {
        uid: String,
        entry: Entry,
    },
}

/// A local volume's claim that is to be deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub pod_uid: String,
    pub namespace: String,
    pub claim: String,
    pub claim_uid: String,
    pub entry: Entry,
    pub if_refused: Entry,
}

/// The second stage's plan. Every target's first wave is taken before any target's second, so that
/// in an outage no volume waits behind pods that have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waves {
    pub first: Vec<Step>,
    pub second: Vec<Step>,
    /// Another round has pods to delete while the Node is there, so this one must not delete that.
    pub leaves_pods_to_delete: bool,
}

/// The first stage's finding that a machine is off, on which the later stages go on.
#[derive(Clone, Debug, PartialEq)]
pub enum Clearance {
    /// Its Node has the out-of-service taint.
    Fenced(Box<Fence>),
    /// It is terminated, and its Node has been deleted.
    Orphaned(Orphans),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Orphans {
    pub leftovers: Vec<Attachment>,
    pub name: NameUse,
    pub was_removed_by_us: bool,
}

/// Whether another machine uses the name of a Node that has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameUse {
    Vacant,
    /// Its Lease is fresh, and may be another machine's.
    InDoubt,
    /// There is a new Node, or the Lease was renewed after the death.
    Taken,
}

/// What becomes of a fenced Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// The machine is stopped, and keeps its Node.
    Stays,
    /// The machine is stopped, and its Node is to be deleted all the same.
    Removed,
    /// The machine is terminated, so its pods can be deleted after its Node too.
    Terminated,
    /// The same, but the Node has been deleted and a finalizer keeps it.
    Finalizing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fence {
    /// With this round's marks, but the version from before them.
    pub node: NodeFacts,
    pub outlook: Outlook,
    /// Narrower than `Replaceable` only if the Node stays.
    pub scope: PodScope,
    /// Whether this round has written the marks.
    pub is_new: bool,
    pub since: Timestamp,
    pub reason: String,
}

impl From<Vec<Step>> for Plan {
    fn from(steps: Vec<Step>) -> Self {
        Self {
            steps,
            requeue: Requeue::Done,
        }
    }
}

impl Clearance {
    pub fn fence(&self) -> Option<&Fence> {
        match self {
            Self::Fenced(fence) => Some(fence),
            Self::Orphaned(_) => None,
        }
    }

    pub fn is_terminated(&self) -> bool {
        match self {
            Self::Fenced(fence) => {
                matches!(fence.outlook, Outlook::Terminated | Outlook::Finalizing)
            }
            Self::Orphaned(_) => true,
        }
    }
}

impl Plan {
    pub fn deletes_node(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step, Step::DeleteNode { .. }))
    }
}

impl Step {
    pub fn report(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self::Report(Entry::new(outcome, reason))
    }

    /// Even a report counts as acting, since it may leave an Event.
    pub fn effect(&self) -> Effect {
        match self {
            Self::Mark { effect, .. } => *effect,
            _ => Effect::Acts,
        }
    }

    /// What a dry run reports in its place.
    pub fn in_dry_run(self) -> Vec<Entry> {
        match self {
            Self::Report(entry) if entry.outcome == Outcome::RaceLost => {
                vec![entry.with_outcome(Outcome::WouldFree)]
            }
            Self::Report(entry) => vec![entry],
            Self::Mark {
                entry, in_dry_run, ..
            }
            | Self::AlreadyMarked { entry, in_dry_run } => vec![entry.with_outcome(in_dry_run)],
            Self::DeleteNode { entry, .. } => vec![entry.with_outcome(Outcome::WouldRemove)],
            Self::DeletePods {
                pods,
                releases,
                reason,
            } => {
                let release =
                    |release: &Release| release.entry.with_outcome(Outcome::WouldReleaseClaim);
                releases
                    .iter()
                    .map(release)
                    .chain(would_delete(&pods, &reason))
                    .collect()
            }
            Self::ReleaseClaim(release) => {
                vec![release.entry.with_outcome(Outcome::WouldReleaseClaim)]
            }
            Self::Postpone { pods, reason } => would_delete(&pods, &reason),
            Self::DeleteEmptyNode { .. } => vec![Entry::new(
                Outcome::WouldRemove,
                "it is an empty Node of ours",
            )],
            Self::Await { .. }
            | Self::LookAgain
            | Self::CreateEmptyNode
            | Self::DeleteAttachment { .. } => Vec::new(),
        }
    }
}

fn would_delete(pods: &[PodFacts], reason: &str) -> Vec<Entry> {
    let entry = |pod| Entry::of_pod(Outcome::WouldDeletePod, pod, reason);
    pods.iter().map(entry).collect()
}
