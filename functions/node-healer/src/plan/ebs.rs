//! Zonal EBS events. A kubelet whose root volume stalls is silent, but its machine continues when
//! EBS does, and no volume could move meanwhile. So an event is a hold on its zone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use steward_core::Failure;
use steward_core::instance::State;
use steward_core::ledger::Hold;

use super::outage::silent_nodes;
use crate::facts::{Facts, NodeSummary};

/// The key of the Node's zone in the ledger's `zone_holds`, for a hold of this kind.
pub fn hold_key(node: &NodeSummary) -> String {
    format!("{}/ebs", node.zone.as_deref().unwrap_or_default())
}

/// The Nodes whose attached-EBS checks would show an event. Ready Nodes count, since an event may
/// stall only their data volumes.
pub fn needs_ebs_checks(facts: &Facts, now: Timestamp) -> Vec<&NodeSummary> {
    let failing = silent_nodes(facts, now).filter(|node| fails_check(facts, node) == Ok(true));
    let zones: BTreeSet<_> = failing.map(|node| &node.zone).collect();
    let in_those_zones = |node: &&NodeSummary| zones.contains(&node.zone) && may_run(facts, node);
    facts.nodes.iter().filter(in_those_zones).collect()
}

/// The keys of the holds that are in force. A failed read ends no hold.
pub fn holds(facts: &Facts, now: Timestamp) -> BTreeSet<String> {
    let mut zones = BTreeMap::new();
    for node in silent_nodes(facts, now).filter(|node| may_run(facts, node)) {
        let key = hold_key(node);
        let was_in_force = facts.ledger.zone_holds.get(&key) == Some(&Hold { ended: None });
        let is_in_force: &mut bool = zones.entry(key).or_default();
        *is_in_force = *is_in_force || shows_event(facts, node).unwrap_or(was_in_force);
    }
    zones.retain(|_, is_in_force| *is_in_force);
    zones.into_keys().collect()
}

/// Whether this Node fails the check, and another of its zone does too.
pub fn shows_event(facts: &Facts, node: &NodeSummary) -> Result<bool, String> {
    if !fails_check(facts, node).map_err(|failure| failure.message.clone())? {
        return Ok(false);
    }
    let is_neighbor = |other: &&NodeSummary| {
        other.zone == node.zone && other.instance != node.instance && may_run(facts, other)
    };
    let mut answer = Ok(false);
    for neighbor in facts.nodes.iter().filter(is_neighbor) {
        match facts.ebs_checks.get(&neighbor.instance) {
            Some(Ok(true)) => return Ok(true),
            Some(Ok(false)) => {}
            Some(Err(failure)) => answer = Err(failure.message.clone()),
            None => answer = Err("its attached-EBS check has only just failed".into()),
        }
    }
    answer
}

/// False if the Node's checks were not needed.
pub fn fails_check<'a>(facts: &'a Facts, node: &NodeSummary) -> Result<bool, &'a Failure> {
    let instance = &node.instance;
    match (facts.machines.get(instance), facts.checks.get(instance)) {
        (Some(Err(failure)), _) | (_, Some(Err(failure))) => Err(failure),
        (_, Some(Ok(checks))) => Ok(checks.attached_ebs),
        (_, None) => Ok(false),
    }
}

/// An instance that EC2 has forgotten must be left out, or its ID would fail the whole call.
fn may_run(facts: &Facts, node: &NodeSummary) -> bool {
    match facts.machines.get(&node.instance) {
        Some(Ok(machine)) => machine
            .as_ref()
            .is_some_and(|it| it.state == State::Running),
        Some(Err(_)) | None => true,
    }
}
