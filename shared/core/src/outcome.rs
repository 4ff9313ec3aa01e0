//! Everything that a function can report. An outcome's log level, metrics and Kubernetes Event all
//! follow from one table here, so no caller chooses them.

use crate::failure::Cause;
use crate::metric::Metric::{self, *};

/// What was done or found. Several share a published name, and differ in what else they set off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    // Any function
    /// Something went wrong.
    Failed(Cause),
    /// A cluster could not be served.
    ClusterFailed(Cause),
    /// A cluster could not be asked, and another owned every instance in question.
    Unreachable,
    /// A cluster that only its tags select refuses our login.
    NotOnboarded,
    /// A cluster is being created or deleted.
    ClusterSkipped,
    /// A `tags` entry selects no cluster.
    NothingFound,
    /// The config is bad, and an earlier one is in use.
    ConfigKept,
    /// The config has a fault in a part that this function doesn't need.
    ConfigFault,
    /// A step of `check` passed.
    CheckPassed,
    /// Something could not be found out, as when `check` would need a write.
    NotVerified,

    // The Node functions
    /// The event is of a kind that this function doesn't handle.
    NotOurs,
    /// No cluster has a Node for the instance.
    NoNode,
    /// The Node is fine as it is.
    Kept,
    /// The Node is left as it is until a person decides.
    Stuck,
    /// The Node has been deleted, and nothing is left to do.
    Gone,
    /// Something that we have set going has yet to end.
    Waiting,
    /// Our marks were lifted.
    Restored,

    // node-remover
    /// A cluster's Nodes were compared with EC2.
    Swept,
    /// The Node names no EC2 instance.
    NodeSkipped,
    /// An event was given up on.
    LeftToSweep,
    /// The time at which a machine was first seen off was written down.
    Noted,
    /// New pods are now kept off a machine that is going down.
    Tainted,
    /// They already were.
    StillTainted,
    /// Another machine is using the Node, which is now marked so.
    Held,
    /// It already was.
    StillHeld,
    /// The Node got the out-of-service taint.
    Fenced,
    /// It already had it.
    StillFenced,
    /// A pod was failed, with the condition `DisruptionTarget`.
    PodDisrupted,
    /// A pod was force-deleted.
    PodDeleted,
    /// A pod stays on purpose: on a stopped machine, or through a drain ahead of time.
    PodLeft,
    /// It was left before.
    PodStillLeft,
    /// A pod that should go could not be deleted.
    PodKept,
    /// The work went on without a step that the cluster doesn't allow.
    RightMissing,
    /// A VolumeAttachment was deleted.
    VolumeFreed,
    /// Someone else deleted the Node before it was fenced.
    RaceLost,
    /// An empty Node was created, to free a deleted one's volumes.
    EmptyNodeCreated,
    /// It was deleted again.
    EmptyNodeDeleted,
    /// None was created, since another machine may use its name.
    NoEmptyNode,
    /// A machine has adopted one.
    AdoptedEmptyNode,
    /// A pod can't come back, since its volume was local to the dead machine.
    VolumeLost,
    /// Such a volume's claim was deleted.
    ClaimReleased,
    /// The Node was deleted.
    Removed,
    /// It was deleted though volumes had not detached in time.
    RemovedWithVolumes,
    /// It was deleted, and a finalizer keeps it for now.
    Finalizing,
    /// A finalizer has kept it for too long.
    FinalizerStuck,
    /// The Node has long been silent, while EC2 says that its machine runs.
    Silent,
    /// So have most of its zone's.
    ZoneDark,

    // node-healer
    /// A cluster has nothing to heal.
    Quiet,
    /// A guard keeps a machine from being switched off.
    HeldBack,
    /// EC2 was told to stop or terminate a hung machine.
    SwitchedOff,
    /// It has taken too long to do so.
    StillStopping,

    // node-drainer
    /// EC2 has scheduled an event for its instance, which is not due for a drain.
    Maintenance,
    /// A Node that still serves pods was put back into its load balancers.
    Included,
    /// The Node was cordoned for a drain.
    Cordoned,
    /// It was cordoned briefly, to keep other Nodes' pods from moving to it.
    CordonedOnStandby,
    /// A pod will still be on its Node when EC2 stops or retires the machine.
    PodMeetsStop,
    /// The cap keeps a Node from being drained, and its stop or retirement is near.
    NodeMeetsStop,
    /// A pod was evicted.
    PodEvicted,
    /// The Node's pods are gone and their volumes detached.
    Drained,
    /// The machine goes, or has gone, before its drain has ended.
    DrainTimedOut,
    /// A notice ran out while a cluster was down. Most such instances have no Node.
    NoticeLapsed,
    /// The lifecycle action had already ended.
    HookEnded,
    /// The lifecycle action was completed.
    HookCompleted,

    // token-refresher
    /// A token was published.
    Written,
    /// The published token is not due.
    Fresh,
    /// A secret is older than its `kmsKey` setting, which therefore doesn't apply.
    DefaultKey,
    /// A destination of ours is no longer in the config, so its token will lapse.
    LeftConfig,
    /// Two Secrets give one Argo CD the same name for a cluster.
    DuplicateName,

    // A dry run, in place of a change
    /// For [`Self::Restored`].
    WouldRestore,
    /// For [`Self::Noted`].
    WouldNote,
    /// For [`Self::Tainted`] and [`Self::CordonedOnStandby`].
    WouldTaint,
    /// For [`Self::Held`]. It needs a person all the same.
    WouldHold,
    /// For [`Self::Fenced`].
    WouldFence,
    /// For [`Self::PodDeleted`].
    WouldDeletePod,
    /// For [`Self::ClaimReleased`].
    WouldReleaseClaim,
    /// For [`Self::RaceLost`].
    WouldFree,
    /// For [`Self::Removed`], and the fence before it.
    WouldRemove,
    /// For [`Self::Cordoned`].
    WouldDrain,
    /// For [`Self::PodEvicted`].
    WouldEvictPod,
    /// For [`Self::SwitchedOff`].
    WouldSwitchOff,
    /// For [`Self::Written`].
    WouldWrite,
}

/// What follows from an outcome.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// The published name: a report's `outcome`, and a log line's `message`.
    pub name: &'static str,
    /// Something outside the process was changed.
    pub changed: bool,
    /// A person must act.
    pub attention: bool,
    /// It is so on every run, and would only fill the log.
    pub routine: bool,
    /// The metrics that count it.
    pub metrics: &'static [Metric],
    /// The `reason` of the Event that it leaves on its Node.
    pub event: Option<&'static str>,
}

impl Outcome {
    /// Its row of the table.
    pub fn traits(self) -> Traits {
        match self {
            Self::Failed(cause) => failure(cause),
            Self::ClusterFailed(cause) => failure(cause).counts(&[ClustersUnreachable]),
            Self::Unreachable => attention("unreachable").counts(&[ClustersUnreachable]),
            Self::NotOnboarded => attention("not-onboarded").counts(&[ClustersNotOnboarded]),
            Self::ClusterSkipped => finding("skipped"),
            Self::NothingFound => finding("nothing-found"),
            Self::ConfigKept => attention("config-kept").counts(&[ConfigErrors]),
            Self::ConfigFault => attention("config-fault").counts(&[ConfigErrors]),
            Self::CheckPassed => finding("ok"),
            Self::NotVerified => finding("not-verified"),
            Self::NotOurs => finding("not-ours"),
            Self::NoNode => finding("no-node"),
            Self::Kept => finding("kept"),
            Self::Stuck => attention("kept").counts(&[NodesStuck]).event("Stuck"),
            Self::Gone => finding("gone"),
            Self::Waiting => finding("waiting"),
            Self::Restored => change("restored")
                .counts(&[NodesRestored])
                .event("Restored"),
            Self::Swept => finding("swept"),
            Self::NodeSkipped => routine("skipped"),
            Self::LeftToSweep => finding("left-to-sweep"),
            Self::Noted => change("noted").event("SeenDead"),
            Self::Tainted => change("cordoned")
                .counts(&[NodesCordoned])
                .event("Cordoned"),
            Self::StillTainted => finding("cordoned"),
            Self::Held => change("held")
                .needing_attention()
                .counts(&[NodesHeld])
                .event("Held"),
            Self::StillHeld => attention("held").counts(&[NodesHeld]),
            Self::Fenced => change("fenced").counts(&[NodesFenced]).event("Fenced"),
            Self::StillFenced => routine("fenced"),
            Self::PodDisrupted => change("pod-disrupted"),
            Self::PodDeleted => change("pod-deleted")
                .counts(&[PodsDeleted])
                .event("PodsDeleted"),
            Self::PodLeft => finding("pod-left").event("PodsLeft"),
            Self::PodStillLeft => routine("pod-left"),
            Self::PodKept => attention("pod-kept").counts(&[NodesStuck]).event("PodKept"),
            Self::RightMissing => attention("right-missing").event("RightMissing"),
            Self::VolumeFreed => change("volume-freed").event("VolumeFreed"),
            Self::EmptyNodeCreated => change("empty-node-created").event("EmptyNodeCreated"),
            Self::EmptyNodeDeleted => change("empty-node-deleted").event("EmptyNodeDeleted"),
            Self::NoEmptyNode => finding("no-empty-node"),
            Self::AdoptedEmptyNode => attention("held").counts(&[NodesHeld]).event("Held"),
            Self::VolumeLost => attention("volume-lost")
                .counts(&[NodesStuck])
                .event("VolumeLost"),
            Self::ClaimReleased => change("claim-released").event("ClaimReleased"),
            Self::RaceLost => finding("race-lost").counts(&[RacesLost]).event("RaceLost"),
            Self::Removed => change("removed").counts(&[NodesRemoved]).event("Removed"),
            Self::RemovedWithVolumes => change("removed")
                .needing_attention()
                .counts(&[NodesRemoved, NodesStuck])
                .event("Removed"),
            Self::Finalizing => change("waiting").counts(&[NodesRemoved]).event("Removed"),
            Self::FinalizerStuck => attention("waiting").counts(&[NodesStuck]).event("Stuck"),
            Self::Silent => attention("silent").counts(&[NodesSilent]),
            Self::ZoneDark => attention("zone-dark").counts(&[ZonesDark]),
            Self::Quiet => routine("quiet"),
            Self::HeldBack => attention("held-back").counts(&[HealsHeldBack]),
            Self::SwitchedOff => change("switched-off")
                .needing_attention()
                .counts(&[MachinesSwitchedOff])
                .event("SwitchedOff"),
            Self::StillStopping => attention("still-stopping").counts(&[MachinesStillStopping]),
            Self::Cordoned => change("cordoned")
                .counts(&[NodesCordoned])
                .event("Draining"),
            Self::CordonedOnStandby => change("cordoned").event("Cordoned"),
            Self::PodMeetsStop => attention("pod-left")
                .counts(&[DrainsTimedOut])
                .event("PodsLeft"),
            Self::NodeMeetsStop => attention("waiting")
                .counts(&[DrainsTimedOut])
                .event("DrainTimedOut"),
            Self::Maintenance => finding("maintenance"),
            Self::Included => change("included").event("Included"),
            Self::PodEvicted => change("pod-evicted")
                .counts(&[PodsEvicted])
                .event("PodsEvicted"),
            Self::Drained => finding("drained").counts(&[NodesDrained]).event("Drained"),
            Self::DrainTimedOut => attention("timed-out")
                .counts(&[DrainsTimedOut])
                .event("DrainTimedOut"),
            Self::NoticeLapsed => finding("timed-out"),
            Self::HookEnded => finding("ended"),
            Self::HookCompleted => change("completed"),
            Self::Written => change("written"),
            Self::Fresh => routine("fresh"),
            Self::DefaultKey => attention("default-key"),
            Self::LeftConfig => attention("left-config"),
            Self::DuplicateName => attention("duplicate-name"),
            Self::WouldRestore => finding("would-restore"),
            Self::WouldNote => finding("would-note"),
            Self::WouldTaint => finding("would-cordon"),
            Self::WouldHold => attention("would-hold").counts(&[NodesHeld]),
            Self::WouldFence => finding("would-fence"),
            Self::WouldDeletePod => finding("would-delete-pod"),
            Self::WouldReleaseClaim => finding("would-release-claim"),
            Self::WouldFree => finding("would-free"),
            Self::WouldRemove => finding("would-remove"),
            Self::WouldDrain => finding("would-drain"),
            Self::WouldEvictPod => finding("would-evict-pod"),
            Self::WouldSwitchOff => attention("would-switch-off"),
            Self::WouldWrite => finding("would-write"),
        }
    }

    /// Why it failed, if it is a failure.
    pub fn cause(self) -> Option<Cause> {
        match self {
            Self::Failed(cause) | Self::ClusterFailed(cause) => Some(cause),
            _ => None,
        }
    }
}

fn finding(name: &'static str) -> Traits {
    Traits {
        name,
        changed: false,
        attention: false,
        routine: false,
        metrics: &[],
        event: None,
    }
}

fn routine(name: &'static str) -> Traits {
    Traits {
        routine: true,
        ..finding(name)
    }
}

fn change(name: &'static str) -> Traits {
    Traits {
        changed: true,
        ..finding(name)
    }
}

fn attention(name: &'static str) -> Traits {
    finding(name).needing_attention()
}

fn failure(cause: Cause) -> Traits {
    Traits {
        attention: cause.needs_attention(),
        ..finding("failed")
    }
}

impl Traits {
    fn needing_attention(self) -> Self {
        Self {
            attention: true,
            ..self
        }
    }

    fn counts(self, metrics: &'static [Metric]) -> Self {
        Self { metrics, ..self }
    }

    fn event(self, reason: &'static str) -> Self {
        Self {
            event: Some(reason),
            ..self
        }
    }
}
