//! The one metric that names a cluster. It exists only while a cluster is in trouble, so a healthy
//! fleet pays nothing for it.

use crate::outcome::Outcome::{self, *};

/// The metric's name. Its dimensions are `Stack`, `Cluster` and `Trouble`.
pub const METRIC: &str = "ClusterTrouble";

/// The published value of `Trouble`, for an outcome that feeds one of the stack's alarms.
pub fn trouble(outcome: Outcome) -> Option<&'static str> {
    Some(match outcome {
        // The cause is left out, or a cluster that fails in changing ways would seem to recover.
        Failed(_) | ClusterFailed(_) | Unreachable => "failing",
        NotOnboarded => "not-onboarded",
        Held | StillHeld | AdoptedEmptyNode | WouldHold => "held",
        Stuck | PodKept | VolumeLost | RemovedWithVolumes | FinalizerStuck => "stuck",
        Silent => "silent",
        ZoneDark => "zone-dark",
        SwitchedOff => "switched-off",
        HeldBack => "held-back",
        StillStopping => "still-stopping",
        DrainTimedOut | PodMeetsStop | NodeMeetsStop => "timed-out",
        LeftConfig => "left-config",
        _ => return None,
    })
}
