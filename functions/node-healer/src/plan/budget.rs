//! `maxAtOnce` and `maxPerHour`, as the ledger counts them.

use jiff::{SignedDuration, Timestamp};
use steward_core::config::HealSettings;
use steward_core::instance::State;
use steward_core::ledger::{Ledger, SwitchOff};

use super::restraint::Restraint;
use crate::facts::{Facts, Machine, Member};

/// Longer than an invocation, so a run that took a place has used it or died by then.
const RUN_LASTS: SignedDuration = SignedDuration::from_mins(2);
/// A place is dated before EC2 is called, so it counts for that much longer than the hour.
const COUNTS_FOR: SignedDuration = SignedDuration::from_mins(60 + RUN_LASTS.as_mins());
/// A machine that EC2 still calls running after this long was never told to stop.
const EC2_CATCHES_UP: SignedDuration = SignedDuration::from_mins(5);
/// A stop takes seconds. AWS says that on a dead host it can take over ten minutes.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// Notes which machines have finished going down, and forgets those that no longer count.
pub fn bring_up_to_date(ledger: &mut Ledger, facts: &Facts, now: Timestamp) {
    for entry in &mut ledger.switch_offs {
        let may_lag = now.duration_since(entry.at) < EC2_CATCHES_UP;
        entry.in_progress &= match facts.machines.get(&entry.instance) {
            None | Some(Err(_)) => true,
            Some(Ok(None)) => may_lag,
            Some(Ok(Some(machine))) if machine.launched > entry.launched => false,
            Some(Ok(Some(machine))) => match machine.state {
                State::Stopping | State::ShuttingDown => true,
                State::Stopped | State::Terminated => false,
                State::Pending | State::Running => may_lag,
            },
        };
    }
    ledger
        .switch_offs
        .retain(|entry| entry.in_progress || counts(entry, now));
}

fn counts(entry: &SwitchOff, now: Timestamp) -> bool {
    now.duration_since(entry.at) < COUNTS_FOR
}

pub fn is_stuck(entry: &SwitchOff, now: Timestamp) -> bool {
    entry.in_progress && now.duration_since(entry.at) > STUCK_AFTER
}

/// A machine keeps the place that an earlier run took for it, so a second try costs no other.
fn is_for(entry: &SwitchOff, node: &Member, machine: &Machine) -> bool {
    entry.instance == node.instance && entry.launched == machine.launched
}

pub fn has_room(
    ledger: &Ledger,
    (node, machine): (&Member, &Machine),
    settings: &HealSettings,
    now: Timestamp,
) -> Result<(), Restraint> {
    let entries = ledger.switch_offs.iter();
    let (own, others): (Vec<_>, Vec<_>) = entries.partition(|entry| is_for(entry, node, machine));
    if let Some(own) = own.iter().find(|own| own.in_progress) {
        return Err(Restraint::Taken(later(own.at, EC2_CATCHES_UP)));
    }
    let mut recent: Vec<_> = others.iter().filter(|entry| counts(entry, now)).collect();
    recent.sort_by_key(|entry| entry.at);
    if let Some(last_to_free_one) = recent.iter().rev().nth(settings.max_per_hour - 1) {
        return Err(Restraint::MaxPerHour(later(
            last_to_free_one.at,
            COUNTS_FOR,
        )));
    }
    let going_down = others.iter().filter(|entry| entry.in_progress);
    if going_down.clone().count() >= settings.max_at_once {
        return Err(Restraint::MaxAtOnce(
            going_down.map(|entry| entry.node.clone()).collect(),
        ));
    }
    Ok(())
}

pub fn take_place(ledger: &mut Ledger, (node, machine): (&Member, &Machine), now: Timestamp) {
    ledger
        .switch_offs
        .retain(|entry| !is_for(entry, node, machine));
    ledger.switch_offs.push(SwitchOff {
        instance: node.instance.clone(),
        node: node.name.clone(),
        launched: machine.launched,
        at: now,
        in_progress: true,
    });
}

/// Times come from the cluster, so one may be at the end of the calendar.
pub fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
