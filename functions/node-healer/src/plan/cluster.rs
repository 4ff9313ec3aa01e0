//! One cluster's plan, and which facts it still needs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{HealSettings, WhenToHeal};
use steward_core::instance::{InstanceId, State};
use steward_core::ledger::Ledger;
use steward_core::{Outcome, Requeue};
use steward_nodes::journal::Entry;
use steward_nodes::silence::GRACE;

use super::budget::{self, later};
use super::guards::Guards;
use super::outage::{has_lapsed, is_silent};
use super::restraint::Restraint;
use super::step::{Method, Order, Plan, Step, Watch};
use crate::facts::{Checks, Facts, Member};

/// A kubelet renews its Lease every ten seconds, so one this old has missed a renewal.
const MISSED_RENEWAL: SignedDuration = SignedDuration::from_secs(12);
/// How often a Lease that has missed one is looked at, when it could be due before the next run.
const LEASE_PAUSE: Duration = Duration::from_secs(15);
/// The schedule.
const NEXT_RUN: SignedDuration = SignedDuration::from_mins(1);
/// A hang shows in the checks within minutes. A machine that has been silent for this long is
/// looked at once a minute, so that a dead kubelet doesn't keep the function running for ever.
const WATCH_FOR: SignedDuration = SignedDuration::from_mins(30);

/// Each costs EC2 two calls. More than a few wait only if those before them are all protected.
pub const MAX_INSPECTIONS: usize = 25;

pub fn plan(facts: &Facts, settings: &HealSettings, now: Timestamp) -> Plan {
    let guards = Guards::new(facts, settings, now);
    let mut plan = Plan {
        requeue: for_a_late_lease(facts, settings, now),
        ..Plan::default()
    };
    let (mut order, mut is_outage_in_the_way) = (None, false);
    for node in guards.suspects() {
        let restraint = match guards.pass(node) {
            Ok((machine, method)) => {
                order = order.or(Some((node, machine, method)));
                continue;
            }
            Err(restraint) => restraint,
        };
        is_outage_in_the_way |= restraint == Restraint::Outage;
        wait_on(&mut plan, node, &restraint, &guards);
        // It fell due while the facts of others were being read.
        let is_unread = matches!(
            restraint,
            Restraint::NeedsChecks | Restraint::NeedsInspection
        );
        if is_unread && facts.inspections.len() < MAX_INSPECTIONS {
            plan.requeue = Requeue::AT_ONCE;
        }
        let about = Some((node.name.clone(), node.instance.clone()));
        plan.steps
            .extend(restraint.entry().map(|entry| Step::Report(about, entry)));
    }
    if is_outage_in_the_way {
        let entries = guards.outages.entries(settings).into_iter();
        plan.steps
            .extend(entries.map(|entry| Step::Report(None, entry)));
    }
    let ledger = guards.ledger;
    plan.steps.extend(stuck(&ledger, now));

    if let Some((node, machine, method)) = order {
        let mut reserved = ledger.clone();
        budget::take_place(&mut reserved, (node, machine), now);
        let order = Box::new(Order {
            node: node.clone(),
            method,
            reason: reason(node, facts.checks.get(&node.instance), method),
            if_called_off: ledger,
        });
        plan.steps.extend([
            Step::Record(reserved),
            Step::LookAgain(order.clone()),
            Step::SwitchOff(order),
        ]);
    } else if ledger != facts.ledger {
        plan.steps.push(Step::Record(ledger));
    }
    plan
}

/// Arranges to come back when the restraint may have ended.
fn wait_on(plan: &mut Plan, node: &Member, restraint: &Restraint, guards: &Guards<'_>) {
    if let Some(end) = restraint.ends() {
        let delay = end.duration_since(guards.now).unsigned_abs();
        plan.requeue = plan.requeue.sooner(Requeue::After(delay));
    }
    let is_recent = node
        .unknown_since
        .is_some_and(|since| guards.now < later(since, WATCH_FOR));
    match restraint {
        Restraint::NotImpaired if is_recent => plan.watch.unimpaired.push(node.instance.clone()),
        Restraint::MaxAtOnce(_) if is_recent => {
            plan.watch.going_down = in_progress(&guards.ledger).collect()
        }
        _ => {}
    }
}

/// With a short `silentFor`, a Node that is not silent yet can be due before the next run.
fn for_a_late_lease(facts: &Facts, settings: &HealSettings, now: Timestamp) -> Requeue {
    let could_be_due = |renewed| {
        let age = now.duration_since(renewed);
        // Kubernetes has had its time to agree after that, so the kubelet's clock is wrong.
        age > MISSED_RENEWAL && age + NEXT_RUN > settings.silent_for && age < 2 * GRACE
    };
    let unconfirmed = facts
        .nodes
        .iter()
        .filter(|node| node.unknown_since.is_none());
    let mut leases = unconfirmed
        .filter_map(|node| node.lease)
        .chain(facts.oldest_lease);
    if leases.any(|lease| could_be_due(lease.renewed)) {
        Requeue::After(LEASE_PAUSE)
    } else {
        Requeue::Done
    }
}

fn stuck(ledger: &Ledger, now: Timestamp) -> impl Iterator<Item = Step> {
    let stuck = ledger
        .switch_offs
        .iter()
        .filter(move |entry| budget::is_stuck(entry, now));
    stuck.map(|entry| {
        let reason = format!(
            "it was told to go down at {:.0}, and EC2 has yet to say that it is off. Until then \
             its volumes stay, and it counts against heal.maxAtOnce. Ask AWS Support",
            entry.at
        );
        let about = (entry.node.clone(), entry.instance.clone());
        Step::Report(Some(about), Entry::new(Outcome::StillStopping, reason))
    })
}

fn reason(node: &Member, checks: Option<&steward_core::Result<Checks>>, method: Method) -> String {
    let renewed = node.lease.map(|lease| lease.renewed).unwrap_or_default();
    let why = match checks {
        Some(Ok(Checks { system: true, .. })) => "EC2's system check has failed",
        Some(Ok(Checks { instance: true, .. })) => "EC2's instance check has failed",
        _ => "heal.when is silent",
    };
    let next = match method {
        Method::Stop => "Unless its group or Karpenter replaces it, start or terminate it yourself",
        Method::Terminate => "It is Spot or has an instance-store root, so it can't be stopped",
    };
    format!("{method}: its Lease has been silent since {renewed:.0}, and {why}. {next}")
}

fn in_progress(ledger: &Ledger) -> impl Iterator<Item = InstanceId> {
    let entries = ledger.switch_offs.iter().filter(|entry| entry.in_progress);
    entries.map(|entry| entry.instance.clone())
}

/// Whether the cluster is to be looked at at all.
pub fn is_wanted(settings: &HealSettings) -> bool {
    settings.when != WhenToHeal::Never
}

/// Whether the Nodes must be listed.
pub fn needs_nodes(facts: &Facts, now: Timestamp) -> bool {
    facts
        .oldest_lease
        .is_some_and(|lease| has_lapsed(lease, now))
}

/// The instances to ask EC2 about, each with its zone.
pub fn needs_machines(facts: &Facts, now: Timestamp) -> Vec<(InstanceId, Option<String>)> {
    let silent = facts.nodes.iter().filter(|node| is_silent(node, now));
    let silent = silent.map(|node| (node.instance.clone(), node.zone.clone()));
    in_progress(&facts.ledger)
        .map(|instance| (instance, None))
        .chain(silent)
        .collect()
}

/// The suspects that only this restraint holds back so far, longest silent first.
pub fn held_by<'a>(
    restraint: &Restraint,
    facts: &'a Facts,
    settings: &'a HealSettings,
    now: Timestamp,
) -> Vec<&'a Member> {
    let guards = Guards::new(facts, settings, now);
    let is_held = |node: &&Member| guards.pass(node).as_ref().err() == Some(restraint);
    guards.suspects().into_iter().filter(is_held).collect()
}

/// Judges a second look, whose facts have the ledger from before the order's place was taken. The
/// Node must be just as it was: a renewed Lease can still look old, if its kubelet's clock is
/// behind.
pub fn still_holds(order: &Order, fresh: &Facts, settings: &HealSettings, now: Timestamp) -> bool {
    let guards = Guards::new(fresh, settings, now);
    let is_it = |node: &&Member| **node == order.node;
    let node = guards.suspects().into_iter().find(is_it);
    node.is_some_and(|node| {
        guards
            .pass(node)
            .is_ok_and(|(_, method)| method == order.method)
    })
}

/// Whether a status is one that the watch was waiting for, or one that ends its point.
pub fn is_news(watch: &Watch, instance: &InstanceId, state: State, checks: &Checks) -> bool {
    if watch.going_down.contains(instance) {
        matches!(state, State::Stopped | State::Terminated)
    } else {
        checks.is_impaired() || state != State::Running
    }
}
