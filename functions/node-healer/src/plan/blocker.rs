//! Every reason not to switch off a silent machine, and what a person can do about it.

use jiff::Timestamp;
use steward_core::Outcome;
use steward_core::config::PodsStay;
use steward_core::marks::{REMOVER_ANNOTATION, unreadable};
use steward_nodes::journal::Entry;
use steward_nodes::node::{IGNORE_LABEL, REPAIR_VETO_ANNOTATION};

/// A time is when the blocker ends. [`entry`](Self::entry) explains each.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    Ignored,
    TooSoon(Timestamp),
    TooSoonForSilenceAlone(Timestamp),
    TooSoonForEbsCheck(Timestamp),
    /// A hold on the cluster or zone, which is reported once for all of its Nodes.
    Outage,
    AfterOutage(Timestamp),
    /// The same, once holds have delayed the Node for so long that a person should know.
    LongAfterOutage(Timestamp),
    EbsEvent,
    NotImpaired,
    /// These facts have yet to be read.
    NeedsChecks,
    NeedsInspection,
    Unread(String),
    ControlPlane,
    AutoMode,
    NotTagged,
    Vetoed,
    PodsWouldStay(PodsStay),
    ConfigInDoubt,
    UnreadableMark,
    LastMachine,
    AliveAs(String),
    JustLaunched(Timestamp),
    BareMetal,
    MayBeRebooting(Timestamp),
    ScheduledReboot(Timestamp),
    MayBeRecovering(Timestamp),
    LocalVolume(String),
    Protected,
    /// Earlier in this run, which has reported the failure.
    SwitchOffFailed,
    Reserved(Timestamp),
    MaxAtOnce(Vec<String>),
    MaxPerHour(Timestamp),
}

pub fn unless(applies: bool, blocker: Blocker) -> Result<(), Blocker> {
    if applies { Err(blocker) } else { Ok(()) }
}

impl Blocker {
    pub fn ends(&self) -> Option<Timestamp> {
        match self {
            Self::TooSoon(time)
            | Self::TooSoonForSilenceAlone(time)
            | Self::TooSoonForEbsCheck(time)
            | Self::AfterOutage(time)
            | Self::LongAfterOutage(time)
            | Self::JustLaunched(time)
            | Self::MayBeRebooting(time)
            | Self::ScheduledReboot(time)
            | Self::MayBeRecovering(time)
            | Self::Reserved(time)
            | Self::MaxPerHour(time) => Some(*time),
            _ => None,
        }
    }

    /// `None` if the blocker is reported elsewhere.
    pub fn entry(&self) -> Option<Entry> {
        let waiting = |reason: &str| Entry::new(Outcome::Waiting, reason);
        let held = |reason: &str| Entry::new(Outcome::HeldBack, reason);
        Some(match self {
            Self::Outage | Self::SwitchOffFailed => return None,
            Self::Ignored => Entry::new(Outcome::Kept, format!("it has the label {IGNORE_LABEL}")),
            Self::TooSoon(time) => waiting(&format!(
                "waiting until {time:.0}, when the kubelet will have been silent for heal.silentFor"
            )),
            Self::TooSoonForSilenceAlone(time) => waiting(&format!(
                "waiting until {time:.0}, when the kubelet will have been silent for \
                 heal.silentAloneFor, or until EC2's instance or system check fails"
            )),
            Self::TooSoonForEbsCheck(time) => waiting(&format!(
                "waiting until {time:.0} for its EBS volumes to recover"
            )),
            Self::LongAfterOutage(time) => held(&format!(
                "other Nodes have just come back or keep doing so, so it has until {time:.0} to \
                 come back too. Find out why they fall silent, or stop the instance yourself"
            )),
            Self::EbsEvent => held(
                "several Nodes of its zone have stalled EBS volumes. In a zonal EBS event the \
                 writes resume, and no volume can move. See the AWS Health Dashboard",
            ),
            Self::AfterOutage(time) => waiting(&format!(
                "a hold on its cluster or zone has ended, so it has until {time:.0} to come back"
            )),
            Self::NotImpaired => waiting(
                "the Node is silent, but EC2's status checks have not failed. If they never do, \
                 only its kubelet or its network is down: inspect the machine, or set \
                 heal.silentAloneFor to 10m",
            ),
            Self::NeedsChecks | Self::NeedsInspection => waiting("other machines are read first"),
            Self::Reserved(_) => waiting("a run has begun to switch the machine off"),
            Self::Unread(why) => held(&format!("not every guard could be tested: {why}")),
            Self::ControlPlane => held(
                "it is a control-plane Node. Check that etcd keeps its quorum, and stop it \
                 yourself",
            ),
            Self::AutoMode => held(
                "EKS Auto Mode's instances can't be stopped. Delete the Node to have it replaced",
            ),
            Self::NotTagged => held(
                "the instance's tags don't name this cluster, so the Node's provider ID may be \
                 false. EKS's tag aws:eks:cluster-name is not enough, since it follows that ID. If \
                 the ID is true, tag the instance kubernetes.io/cluster/NAME",
            ),
            Self::Vetoed => held(&format!(
                "the Node has {REPAIR_VETO_ANNOTATION}. Remove that, or stop the instance yourself"
            )),
            Self::PodsWouldStay(PodsStay::CanHibernate) => held(
                "the instance can hibernate, so node-remover would leave its pods after a stop. \
                 Reboot it, or terminate it to free them",
            ),
            Self::PodsWouldStay(PodsStay::Ignored(why)) => held(&format!(
                "node-remover would leave its pods after a stop, because {why}. Reboot the \
                 instance, or terminate it to free them"
            )),
            Self::ConfigInDoubt => held(
                "the config has a fault or can't be read, so node-remover might not free its \
                 pods. Fix the config",
            ),
            Self::UnreadableMark => held(&format!(
                "node-remover would leave its pods: {}",
                unreadable(REMOVER_ANNOTATION)
            )),
            Self::LastMachine => held(
                "no other Node is Ready on a running machine, so node-remover would leave its \
                 pods after a stop. Add a Node, or reboot the instance",
            ),
            Self::ScheduledReboot(time) => held(&format!(
                "EC2 scheduled a reboot of the instance, which has until {time:.0} to finish. \
                 Wait, or stop it yourself"
            )),
            Self::MayBeRecovering(time) => held(&format!(
                "its host has failed and no group would replace it, so EC2's automatic recovery \
                 has until {time:.0}. Wait, or stop it yourself"
            )),
            Self::AliveAs(other) => held(&format!(
                "the instance also has the Node {other}, which is not silent. Delete the stale Node"
            )),
            Self::JustLaunched(time) => held(&format!(
                "the instance may be booting until {time:.0}. Read its console output"
            )),
            Self::BareMetal => held(
                "it is bare metal and only its instance check has failed, so it may be in a long \
                 reboot. Read its console output, and stop it yourself if it hangs",
            ),
            Self::MayBeRebooting(time) => held(&format!(
                "it is bare metal, and may be rebooting until {time:.0}. Read its console output"
            )),
            Self::LocalVolume(volume) => held(&format!(
                "it has the local volume {volume}, which a stop may erase. Try a reboot, or stop \
                 it yourself"
            )),
            Self::Protected => held(
                "the instance has stop or termination protection. Remove that, or stop it yourself",
            ),
            Self::MaxAtOnce(nodes) => held(&format!(
                "heal.maxAtOnce is reached until one of these is off: {}. Wait, or raise it",
                nodes.join(", ")
            )),
            Self::MaxPerHour(time) => held(&format!(
                "heal.maxPerHour is reached until {time:.0}. Find what the hung machines have in \
                 common, and stop this one yourself or raise the limit"
            )),
        })
    }
}
