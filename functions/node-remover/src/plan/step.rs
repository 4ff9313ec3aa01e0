//! What a plan is made of.

use std::time::Duration;

use jiff::Timestamp;
use steward_core::marks::{Marks, PodScope};
use steward_core::plan::{Effect, PlanStep};
use steward_core::{Cause, Failure, Outcome};
use steward_nodes::attachments::Attachment;
use steward_nodes::journal::Entry;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;

use crate::recovery::failover::Failover;

pub type Plan = steward_core::plan::Plan<Step>;

/// A write's `entry` is recorded once it has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Report(Entry),
    /// Reconcile again to see the result of the writes. A dry run makes none, and so skips this.
    Requeue {
        entry: Option<Entry>,
        after: Duration,
        /// The write that the wait leads to, which a dry run reports instead.
        then: Option<Entry>,
    },
    /// Continue only if the Node, its Lease and EC2 still lead to this plan. An earlier recheck of
    /// the same attempt is reused if it is younger than `max_age`.
    Recheck {
        max_age: Duration,
    },
    Mark {
        node: Box<NodeFacts>,
        marks: Box<Marks>,
        entry: Entry,
        effect: Effect,
    },
    DeletePods {
        pods: Vec<PodDeletion>,
        reason: String,
    },
    /// Have the machine's pods followed until they are back. Nothing waits for this.
    Follow(Box<Failover>),
    /// For a pod that is bound to no Node. Its StatefulSet then creates the claim again.
    ReleaseClaim(Release),
    /// A later attempt deletes these pods. The step does nothing, but a dry run names them.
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

#[derive(Clone, Debug, PartialEq)]
pub struct PodDeletion {
    pub pod: PodFacts,
    pub releases: Vec<Release>,
    pub disruption: Disruption,
    /// Zero for a force-delete.
    pub grace_seconds: u32,
    /// A webhook that can't be reached is waited for, and doesn't count as a refusal yet.
    pub awaits_webhooks: bool,
}

/// Whether a pod is failed, with the condition `DisruptionTarget`, before it is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    Skip,
    IfAllowed,
    /// If the cluster doesn't allow it, the pod stays.
    Required,
}

impl PodDeletion {
    /// Neither failing a pod nor deleting its claim can be undone, so a dry-run delete first shows
    /// whether a webhook protects the pod.
    pub fn needs_dry_run(&self) -> bool {
        self.disruption != Disruption::Skip || !self.releases.is_empty()
    }

    /// What to report if `failure` leaves the pod in place for good, and `None` if it is retried. A
    /// webhook may refuse forever, and must not keep the other pods' volumes attached.
    pub fn if_refused(&self, failure: &Failure) -> Option<Entry> {
        let is_overdue = failure.is_webhook_down && !self.awaits_webhooks;
        let outcome = if self.is_forced() {
            Outcome::PodKept
        } else {
            // The force-delete after the shutdown raises the alarm, if it is refused too.
            Outcome::PodLeft
        };
        let reason = format!("{} is not deleted: {failure}", self.pod);
        (failure.cause == Cause::Rejected || is_overdue)
            .then(|| Entry::of_pod(outcome, &self.pod, reason))
    }

    pub fn outcome(&self) -> Outcome {
        if self.is_forced() {
            Outcome::PodDeleted
        } else {
            Outcome::PodTerminating
        }
    }

    pub fn is_forced(&self) -> bool {
        self.grace_seconds == 0
    }
}

/// A local volume's claim that is to be deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub namespace: String,
    pub claim: String,
    pub claim_uid: String,
    pub entry: Entry,
    pub if_refused: Entry,
}

/// The plans for a dead machine's pods, in their order. While one asks to be requeued, the Node
/// stays.
#[derive(Clone, Debug, PartialEq)]
pub struct PodPlans {
    /// The pods with volumes, and the critical pods: a volume can't move without the CSI controller.
    pub urgent: Plan,
    /// What `urgent` can still do for the other pods, if a webhook that is down has blocked one of its own.
    pub if_blocked: Plan,
    pub others: Plan,
    /// Reports the pods that are not deleted, and prepares for those that are deleted later.
    pub staying: Plan,
}

/// The finding that a machine is off or is being terminated, without which no pod is deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum DeadMachine {
    /// Its containers may still be running, so no pod is force-deleted.
    ShuttingDown(Box<Shutdown>),
    /// Its Node has the out-of-service taint.
    Fenced(Box<Fence>),
    /// It is terminated, and its Node has been deleted.
    Orphaned(Orphans),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shutdown {
    /// With this attempt's marks.
    pub node: NodeFacts,
    pub since: Timestamp,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Orphans {
    pub attachments: Vec<Attachment>,
    pub name: NameUse,
    pub was_removed_by_us: bool,
    /// A webhook that is down, or a throttle, is still waited for.
    pub is_recent: bool,
    /// When the event was first delivered. A sweep counts from now, so only the age of the injector's
    /// replacement ends its wait. `None` if we deleted the Node, since the wait was over by then.
    pub awaits_injectors_since: Option<Timestamp>,
}

/// Whether another machine uses a deleted Node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameUse {
    Unused,
    /// The Lease is fresh, and may be another machine's.
    Unknown,
    /// There is a new Node, or the Lease was renewed after the death.
    Taken,
}

/// What becomes of a fenced Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The machine is stopped, and keeps its Node.
    KeepStopped,
    /// The machine is stopped, and its Node is to be deleted all the same.
    DeleteStopped,
    /// The machine is terminated, so its pods can be deleted after its Node too.
    DeleteTerminated,
    /// The machine is terminated, and its Node has been deleted but a finalizer keeps it.
    Finalizing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fence {
    /// With this attempt's marks, but the version from before them.
    pub node: NodeFacts,
    pub disposition: Disposition,
    /// Narrower than `Replaceable` only if the Node stays.
    pub scope: PodScope,
    /// Whether this attempt has written the marks.
    pub is_new: bool,
    pub since: Timestamp,
    pub reason: String,
}

impl DeadMachine {
    pub fn fence(&self) -> Option<&Fence> {
        match self {
            Self::Fenced(fence) => Some(fence),
            Self::ShuttingDown(_) | Self::Orphaned(_) => None,
        }
    }

    /// `None` if it has been deleted.
    pub fn node(&self) -> Option<&NodeFacts> {
        match self {
            Self::ShuttingDown(shutdown) => Some(&shutdown.node),
            Self::Fenced(fence) => Some(&fence.node),
            Self::Orphaned(_) => None,
        }
    }

    pub fn is_terminated(&self) -> bool {
        matches!(self, Self::Orphaned(_)) || self.fence().is_some_and(Fence::is_terminated)
    }
}

impl Fence {
    pub fn is_terminated(&self) -> bool {
        matches!(
            self.disposition,
            Disposition::DeleteTerminated | Disposition::Finalizing
        )
    }
}

pub fn pods_deleted_by(plan: &Plan) -> impl Iterator<Item = &PodFacts> {
    let deletions = plan.steps.iter().flat_map(|step| match step {
        Step::DeletePods { pods, .. } => &pods[..],
        _ => &[],
    });
    deletions.map(|deletion| &deletion.pod)
}

impl Step {
    /// For a step that may follow another recheck closely.
    pub const RECHECK: Self = Self::Recheck {
        max_age: Duration::from_secs(1),
    };
    pub const RECHECK_NOW: Self = Self::Recheck {
        max_age: Duration::ZERO,
    };

    pub fn report(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self::Report(Entry::new(outcome, reason))
    }

    /// Reports a read that failed, and the `consequence`.
    pub fn failed_read(consequence: &str, failure: &Failure) -> Self {
        let outcome = match failure.cause {
            Cause::MissingRbac => Outcome::RightMissing,
            _ => Outcome::NotVerified,
        };
        Self::report(outcome, format!("{consequence}: {failure}"))
    }

    pub fn postpone(pods: &[&PodFacts], reason: &str) -> Self {
        Self::Postpone {
            pods: pods.iter().copied().cloned().collect(),
            reason: reason.into(),
        }
    }

    pub fn requeue(after: Duration) -> Self {
        Self::Requeue {
            entry: None,
            after,
            then: None,
        }
    }

    /// Requeues, and reports what is being waited for.
    pub fn wait(after: Duration, reason: String) -> Self {
        let entry = Some(Entry::new(Outcome::Waiting, reason));
        Self::Requeue {
            entry,
            after,
            then: None,
        }
    }
}

impl PlanStep for Step {
    type Entry = Entry;

    fn effect(&self) -> Effect {
        match self {
            Self::Mark { effect, .. } => *effect,
            _ => Effect::Acts,
        }
    }

    fn in_dry_run(self) -> Vec<Entry> {
        match self {
            Self::Report(entry) | Self::Mark { entry, .. } | Self::DeleteNode { entry, .. } => {
                vec![entry.in_dry_run()]
            }
            Self::DeletePods { pods, reason } => {
                let releases = pods.iter().flat_map(|it| &it.releases);
                let claims = releases.map(|it| it.entry.in_dry_run());
                claims
                    .chain(pods.iter().map(|it| would_delete(&it.pod, &reason)))
                    .collect()
            }
            Self::ReleaseClaim(release) => {
                vec![release.entry.in_dry_run()]
            }
            Self::Postpone { pods, reason } => {
                pods.iter().map(|pod| would_delete(pod, &reason)).collect()
            }
            Self::DeleteEmptyNode { .. } => vec![Entry::new(
                Outcome::EmptyNodeDeleted.in_dry_run(),
                "the remover created this empty Node",
            )],
            Self::Requeue { then, .. } => Vec::from_iter(then.map(|it| it.in_dry_run())),
            Self::Recheck { .. }
            | Self::Follow(_)
            | Self::CreateEmptyNode
            | Self::DeleteAttachment { .. } => Vec::new(),
        }
    }
}

fn would_delete(pod: &PodFacts, reason: &str) -> Entry {
    Entry::of_pod(Outcome::PodDeleted.in_dry_run(), pod, reason)
}
