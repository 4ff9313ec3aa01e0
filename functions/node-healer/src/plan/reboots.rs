//! A machine that is booting is as silent as one that hangs, and fails the same checks.

use jiff::{SignedDuration, Timestamp};
use steward_core::instance::InstanceId;
use steward_core::ledger::Ledger;
use steward_nodes::silence::GRACE;

use super::blocker::Blocker::{self, *};
use super::blocker::unless;
use super::budget::later;
use super::outage::silent_nodes;
use crate::facts::{Facts, Machine, NodeSummary, Reboot, StatusChecks};

/// A first boot can be slow.
const BOOT_LASTS: SignedDuration = SignedDuration::from_mins(15);
/// Bare metal is slow to reboot, and AWS says that its system check may fail meanwhile too.
const METAL_REBOOT_LASTS: SignedDuration = SignedDuration::from_mins(30);
/// For a scheduled reboot or an automatic recovery, either of which may move it to another host.
const EC2_REBOOT_LASTS: SignedDuration = SignedDuration::from_mins(20);
/// For a scheduled event to which EC2 gives no end.
const USUAL_WINDOW: SignedDuration = SignedDuration::from_hours(2);

pub fn are_over(
    node: &NodeSummary,
    machine: &Machine,
    checks: &StatusChecks,
    ledger: &Ledger,
    now: Timestamp,
) -> Result<(), Blocker> {
    let wait_until = |end: Timestamp, why: fn(Timestamp) -> Blocker| unless(now < end, why(end));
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
    if ledger.failed_hosts.contains(&node.instance) && machine.can_recover && !would_be_replaced {
        wait_until(later(silent_since, EC2_REBOOT_LASTS), MayBeRecovering)?;
    }
    Ok(())
}

/// Remembers a failed system check for as long as the machine's Node is silent.
pub fn record_failed_hosts(ledger: &mut Ledger, facts: &Facts, now: Timestamp) {
    let has_failed = |instance: &&InstanceId| {
        let checks = facts.checks.get(instance);
        matches!(checks, Some(Ok(it)) if it.system) || ledger.failed_hosts.contains(instance)
    };
    let silent = silent_nodes(facts, now).map(|node| &node.instance);
    ledger.failed_hosts = silent.filter(has_failed).cloned().collect();
}

/// When the reboot began, if it can explain this silence. EC2 may begin at any time in the window.
fn began(reboot: &Reboot, silent_since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let usual_end = later(reboot.not_before, USUAL_WINDOW);
    let window_ends = reboot.not_after.unwrap_or(usual_end);
    // A completed event stays listed for a week.
    let is_history = reboot.is_completed && silent_since > later(window_ends, 2 * GRACE);
    (reboot.not_before <= now && !is_history).then(|| reboot.not_before.max(silent_since))
}
