//! A machine that is booting is as silent as one that hangs, and fails the same checks.

use jiff::{SignedDuration, Timestamp};
use steward_nodes::silence::GRACE;

use super::budget::later;
use super::restraint::Restraint::{self, *};
use super::restraint::unless;
use crate::facts::{Checks, Machine, Member, Reboot};

/// A first boot can be slow.
const BOOT_LASTS: SignedDuration = SignedDuration::from_mins(15);
/// Bare metal is slow to reboot, and AWS says that its system check may fail meanwhile too.
const METAL_REBOOT_LASTS: SignedDuration = SignedDuration::from_mins(30);
/// For a scheduled reboot or an automatic recovery, either of which may move it to another host.
const EC2_REBOOT_LASTS: SignedDuration = SignedDuration::from_mins(20);
/// For a scheduled event to which EC2 gives no end.
const USUAL_WINDOW: SignedDuration = SignedDuration::from_hours(2);

pub fn are_over(
    node: &Member,
    machine: &Machine,
    checks: &Checks,
    now: Timestamp,
) -> Result<(), Restraint> {
    let wait_until = |end: Timestamp, why: fn(Timestamp) -> Restraint| unless(now < end, why(end));
    let silent_since = node.unknown_since.unwrap_or(now);

    wait_until(later(machine.launched, BOOT_LASTS), JustLaunched)?;
    if machine.is_bare_metal {
        unless(checks.instance && !checks.system, BareMetal)?;
        wait_until(later(silent_since, METAL_REBOOT_LASTS), MayBeRebooting)?;
    }
    let reboots = checks.reboots.iter();
    if let Some(began) = reboots.filter_map(|it| began(it, silent_since, now)).max() {
        wait_until(later(began, EC2_REBOOT_LASTS), ScheduledReboot)?;
    }
    // A stop would end the recovery, and nothing would take the machine's place.
    let would_be_replaced = machine.is_in_group || node.is_karpenters;
    if checks.system && machine.can_recover && !would_be_replaced {
        wait_until(later(silent_since, EC2_REBOOT_LASTS), MayBeRecovering)?;
    }
    Ok(())
}

/// When the reboot began, if it can explain this silence. EC2 may begin at any time in the window.
fn began(reboot: &Reboot, silent_since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let window_ends = reboot
        .not_after
        .unwrap_or(later(reboot.not_before, USUAL_WINDOW));
    // A completed event stays listed for a week.
    let is_history = reboot.is_completed && silent_since > later(window_ends, 2 * GRACE);
    (reboot.not_before <= now && !is_history).then(|| reboot.not_before.max(silent_since))
}
