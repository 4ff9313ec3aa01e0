//! What shows that a silent machine hangs. The weaker the evidence, the longer the wait.

use std::collections::BTreeSet;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{HealSettings, WhenToHeal};

use super::blocker::Blocker;
use crate::facts::StatusChecks;

/// Stalled I/O resumes once EBS recovers, and the machine then continues with its memory intact.
const EBS_WAIT: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    SystemCheck,
    InstanceCheck,
    /// `heal.when` is `silent`.
    NotNeeded,
    /// `heal.silentAloneFor`, with its value.
    SilenceAlone(SignedDuration),
    EbsCheck,
}

impl Evidence {
    /// The evidence with the shortest wait. `None` if no wait would be enough.
    pub fn find(checks: &StatusChecks, settings: &HealSettings) -> Option<Self> {
        let found = [
            checks.system.then_some(Self::SystemCheck),
            checks.instance.then_some(Self::InstanceCheck),
            (settings.when == WhenToHeal::Silent).then_some(Self::NotNeeded),
            checks.attached_ebs.then_some(Self::EbsCheck),
            settings.silent_alone_for.map(Self::SilenceAlone),
        ];
        let found = found.into_iter().flatten();
        found.min_by_key(|evidence| evidence.wait(settings))
    }

    /// How long the Node must have been silent, and every hold over.
    pub fn wait(self, settings: &HealSettings) -> SignedDuration {
        match self {
            Self::SystemCheck | Self::InstanceCheck | Self::NotNeeded => settings.silent_for,
            Self::SilenceAlone(wait) => wait.max(settings.silent_for),
            Self::EbsCheck => EBS_WAIT.max(settings.silent_for),
        }
    }

    /// Whether a zonal EBS event holds the machine back.
    pub fn is_weak(self) -> bool {
        matches!(self, Self::SilenceAlone(_) | Self::EbsCheck)
    }

    pub fn too_soon(self) -> fn(Timestamp) -> Blocker {
        match self {
            Self::SystemCheck | Self::InstanceCheck | Self::NotNeeded => Blocker::TooSoon,
            Self::SilenceAlone(_) => Blocker::TooSoonForSilenceAlone,
            Self::EbsCheck => Blocker::TooSoonForEbsCheck,
        }
    }
}

/// Every wait that these settings can lead to.
pub fn waits(settings: &HealSettings) -> BTreeSet<SignedDuration> {
    let alone = settings.silent_alone_for.map(Evidence::SilenceAlone);
    let all = [Evidence::InstanceCheck, Evidence::EbsCheck];
    let all = all.into_iter().chain(alone);
    all.map(|evidence| evidence.wait(settings)).collect()
}

pub fn longest_wait(settings: &HealSettings) -> SignedDuration {
    waits(settings).pop_last().unwrap_or(settings.silent_for)
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SystemCheck => "EC2's system check has failed",
            Self::InstanceCheck => "EC2's instance check has failed",
            Self::NotNeeded => "heal.when is silent",
            Self::SilenceAlone(_) => "heal.silentAloneFor has passed",
            Self::EbsCheck => "EC2's attached-EBS check has failed",
        })
    }
}
