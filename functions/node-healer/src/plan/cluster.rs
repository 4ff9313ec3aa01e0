//! One cluster's plan, and which facts it still needs.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{Cluster, Config, HealSettings, WhenToHeal};
use steward_core::instance::InstanceId;
use steward_core::ledger::Ledger;
use steward_core::plan::Plan;
use steward_core::report::Subject;
use steward_core::{Outcome, Requeue};
use steward_nodes::ec2::InstanceZones;
use steward_nodes::journal::Entry;
use steward_nodes::silence::GRACE;

use super::blocker::Blocker;
use super::budget::{self, later};
use super::ebs;
use super::evidence::Evidence;
use super::guards::Guards;
use super::outage::{has_lapsed, silent_nodes};
use super::step::{AwaitedStatus, Method, Remediation, Step, subject};
use crate::facts::{Facts, NodeSummary};

/// A kubelet renews its Lease every ten seconds, so one this old has missed a renewal.
const MISSED_RENEWAL: SignedDuration = SignedDuration::from_secs(12);
/// How often such a Lease is read, when its Node could be due before the next run.
const LEASE_POLL_INTERVAL: Duration = Duration::from_secs(15);
const NEXT_RUN: SignedDuration = SignedDuration::from_mins(1);
/// A hang shows in the checks within minutes. A machine that has been silent for this long is read
/// only once a minute, so that a dead kubelet doesn't keep the function running for ever.
const POLL_STATUS_FOR: SignedDuration = SignedDuration::from_mins(30);

/// Each costs EC2 two calls. More than a few wait only if those before them are all protected.
pub const MAX_INSPECTIONS: usize = 25;

/// A plan switches off one machine at most.
pub fn cluster(
    facts: &Facts,
    settings: &HealSettings,
    now: Timestamp,
) -> (Plan<Step>, AwaitedStatus) {
    let guards = Guards::new(facts, settings, now);
    let (mut steps, mut awaited) = (Vec::new(), AwaitedStatus::default());
    let mut requeue = for_a_late_lease(facts, settings, now);
    let (mut chosen, mut is_blocked_by_outage) = (None, false);
    for node in guards.candidates() {
        let blocker = match guards.pass(node) {
            Ok((machine, method)) => {
                chosen = chosen.or(Some((node, machine, method)));
                continue;
            }
            Err(blocker) => blocker,
        };
        if let Some(end) = blocker.ends() {
            requeue = requeue.sooner(Requeue::After(end.duration_since(now).unsigned_abs()));
        }
        let poll_until = node.unknown_since.map(|it| later(it, POLL_STATUS_FOR));
        let is_polled = poll_until.is_some_and(|until| now < until);
        let may_inspect_more = facts.inspections.len() < MAX_INSPECTIONS;
        match blocker {
            Blocker::Outage => is_blocked_by_outage = true,
            Blocker::NotImpaired
            | Blocker::TooSoonForSilenceAlone(_)
            | Blocker::TooSoonForEbsCheck(_)
                if is_polled =>
            {
                awaited.impaired.push(node.instance.clone());
            }
            Blocker::MaxAtOnce(_) if is_polled => awaited.off = in_progress(&guards.ledger),
            // The Node fell due while the facts of others were being read.
            Blocker::NeedsChecks | Blocker::NeedsInspection if may_inspect_more => {
                requeue = Requeue::AT_ONCE;
            }
            _ => {}
        }
        if let Some(mut entry) = blocker.entry() {
            if ebs::fails_check(facts, node) == Ok(true) {
                entry.reason = format!("{}; {}", Evidence::EbsCheck, entry.reason);
            }
            steps.push(Step::Report(subject(&node.name, &node.instance), entry));
        }
    }
    let about_cluster = |entry| Step::Report(Subject::default(), entry);
    if is_blocked_by_outage {
        steps.extend(guards.outages.entries(settings).map(about_cluster));
    }
    let ledger = guards.ledger;
    steps.extend(stuck(&ledger, now));

    if let Some((node, machine, method)) = chosen {
        let mut reserved = ledger.clone();
        budget::reserve(&mut reserved, (node, machine), now);
        let remediation = Box::new(Remediation {
            node: node.clone(),
            method,
            reason: reason(node, facts, settings, method),
            released: ledger,
        });
        steps.push(Step::WriteLedger(reserved));
        steps.push(Step::Recheck(remediation.clone()));
        steps.push(Step::SwitchOff(remediation));
    } else if ledger != facts.ledger {
        steps.push(Step::WriteLedger(ledger));
    } else if steps.is_empty() {
        let reason = "no running machine's Node is silent";
        steps.push(about_cluster(Entry::new(Outcome::Quiet, reason)));
    }
    (Plan { steps, requeue }, awaited)
}

/// With a short `silentFor`, a Node that is not silent yet can be due before the next run.
fn for_a_late_lease(facts: &Facts, settings: &HealSettings, now: Timestamp) -> Requeue {
    let could_be_due = |renewed| {
        let age = now.duration_since(renewed);
        // Kubernetes has had its time to agree after that, so the kubelet's clock is wrong.
        age > MISSED_RENEWAL && age + NEXT_RUN > settings.silent_for && age < 2 * GRACE
    };
    let unconfirmed = facts.nodes.iter().filter(|it| it.unknown_since.is_none());
    let mut leases = unconfirmed
        .flat_map(|it| it.lease)
        .chain(facts.oldest_lease);
    if leases.any(|lease| could_be_due(lease.renewed)) {
        Requeue::After(LEASE_POLL_INTERVAL)
    } else {
        Requeue::Done
    }
}

fn stuck(ledger: &Ledger, now: Timestamp) -> impl Iterator<Item = Step> {
    budget::stuck(ledger, now).map(|slot| {
        let reason = format!(
            "the instance was switched off at {:.0}, and EC2 has yet to say that it is off. Until \
             then its volumes stay, and it counts against heal.maxAtOnce. Ask AWS Support",
            slot.at
        );
        let entry = Entry::new(Outcome::StillStopping, reason);
        Step::Report(subject(&slot.node, &slot.instance), entry)
    })
}

fn reason(node: &NodeSummary, facts: &Facts, settings: &HealSettings, method: Method) -> String {
    let renewed = node.lease.map(|lease| lease.renewed).unwrap_or_default();
    let checks = facts
        .checks
        .get(&node.instance)
        .into_iter()
        .flatten()
        .next();
    let evidence = checks.and_then(|checks| Evidence::find(checks, settings));
    let why = evidence.unwrap_or(Evidence::NotNeeded);
    let why = format!("its Lease has been silent since {renewed:.0}, and {why}");
    match method {
        Method::Stop => format!(
            "stop: {why}. Unless its group or Karpenter replaces it, start or terminate it yourself"
        ),
        Method::Terminate => format!(
            "terminate: {why}. It is Spot or has an instance-store root, so it can't be stopped"
        ),
    }
}

fn in_progress(ledger: &Ledger) -> Vec<InstanceId> {
    let slots = ledger.switch_offs.iter().filter(|slot| slot.in_progress);
    slots.map(|slot| slot.instance.clone()).collect()
}

pub fn is_enabled(settings: &HealSettings) -> bool {
    settings.when != WhenToHeal::Never
}

/// For a cluster whose tags are not known yet.
pub fn may_be_enabled(config: &Config, cluster: &Cluster) -> bool {
    let possible = config.possible_settings(cluster);
    possible.iter().any(|settings| is_enabled(&settings.heal))
}

pub fn needs_nodes(facts: &Facts, now: Timestamp) -> bool {
    facts.oldest_lease.is_some_and(|it| has_lapsed(it, now))
}

pub fn needs_machines(facts: &Facts, now: Timestamp) -> InstanceZones {
    let going_down = in_progress(&facts.ledger).into_iter().map(|id| (id, None));
    let silent = silent_nodes(facts, now).map(NodeSummary::instance_and_zone);
    going_down.chain(silent).collect()
}

/// Also the Nodes that are not due yet, so that a failed attached-EBS check is named at once.
pub fn needs_checks<'a>(
    facts: &'a Facts,
    settings: &'a HealSettings,
    now: Timestamp,
) -> Vec<&'a NodeSummary> {
    let needs = |blocker: Blocker| matches!(blocker, Blocker::NeedsChecks | Blocker::TooSoon(_));
    blocked_by(needs, facts, settings, now)
}

pub fn needs_inspection<'a>(
    facts: &'a Facts,
    settings: &'a HealSettings,
    now: Timestamp,
) -> Vec<&'a NodeSummary> {
    blocked_by(|it| it == Blocker::NeedsInspection, facts, settings, now)
}

/// One Node for each instance that has passed the guards before such a blocker, longest silent first.
fn blocked_by<'a>(
    is_wanted: fn(Blocker) -> bool,
    facts: &'a Facts,
    settings: &'a HealSettings,
    now: Timestamp,
) -> Vec<&'a NodeSummary> {
    let guards = Guards::new(facts, settings, now);
    let (mut nodes, mut seen) = (guards.candidates(), BTreeSet::new());
    nodes.retain(|it| guards.pass(it).is_err_and(is_wanted) && seen.insert(&it.instance));
    nodes
}

/// Judges a recheck, whose facts have the ledger from before the slot was reserved. The Node must
/// be unchanged: a renewed Lease can still seem old, if its kubelet's clock is behind.
pub fn is_still_valid(
    remediation: &Remediation,
    fresh: &Facts,
    settings: &HealSettings,
    now: Timestamp,
) -> bool {
    let (guards, node) = (Guards::new(fresh, settings, now), &remediation.node);
    let method = guards.pass(node).map(|(_, method)| method);
    guards.candidates().contains(&node) && method == Ok(remediation.method)
}
