//! The guards between a silent Node and its switch-off. docs/heal.md has them as a table.

use jiff::Timestamp;
use steward_core::config::{HealSettings, WhenToHeal};
use steward_core::instance::State;
use steward_core::ledger::Ledger;
use steward_core::{Failure, Result};
use steward_nodes::silence::GRACE;

use super::blocker::Blocker::{self, *};
use super::blocker::unless;
use super::budget::{self, later};
use super::outage::{Outages, is_silent, recently_back, silent_nodes};
use super::reboots;
use super::step::Method;
use crate::facts::{Facts, Machine, NodeSummary};

pub struct Guards<'a> {
    facts: &'a Facts,
    settings: &'a HealSettings,
    now: Timestamp,
    pub outages: Outages<'a>,
    recent_outages: Outages<'a>,
    /// The facts' ledger, brought up to date with the rest of them.
    pub ledger: Ledger,
}

impl<'a> Guards<'a> {
    pub fn new(facts: &'a Facts, settings: &'a HealSettings, now: Timestamp) -> Self {
        let (mut ledger, outages) = (facts.ledger.clone(), Outages::find(facts, settings, now));
        budget::update(&mut ledger, facts, now);
        reboots::record_failed_hosts(&mut ledger, facts, now);
        outages.record(&mut ledger, settings.silent_for, now);
        Self {
            facts,
            settings,
            now,
            outages,
            recent_outages: Outages::recent(facts, settings, now),
            ledger,
        }
    }

    /// The silent Nodes whose machines run, or may, with the longest silent first. A machine that
    /// already has a slot is last, so that it can't keep the others waiting.
    pub fn candidates(&self) -> Vec<&'a NodeSummary> {
        let may_run = |node: &&NodeSummary| match self.facts.machines.get(&node.instance) {
            Some(Ok(Some(machine))) => machine.state == State::Running,
            Some(Err(_)) => true,
            Some(Ok(None)) | None => false,
        };
        let mut candidates: Vec<_> = silent_nodes(self.facts, self.now).filter(may_run).collect();
        let slots = &self.ledger.switch_offs;
        let has_slot = |node: &NodeSummary| slots.iter().any(|it| it.instance == node.instance);
        candidates.sort_by_key(|node| (has_slot(node), node.unknown_since, &node.name));
        candidates
    }

    /// The cheap guards come first, so that the facts of the others are rarely needed.
    pub fn pass(&self, node: &NodeSummary) -> Result<(&'a Machine, Method), Blocker> {
        // Every Node of the instance must pass, whichever of them is the candidate.
        let all = self.facts.nodes.iter();
        let nodes: Vec<_> = all.filter(|it| it.instance == node.instance).collect();
        unless(nodes.iter().any(|node| node.is_ignored), Ignored)?;
        self.has_waited(node)?;
        let machine = match self.facts.machines.get(&node.instance) {
            Some(Ok(Some(machine))) => machine,
            Some(Err(failure)) => return Err(unread(failure)),
            _ => return Err(Unread("EC2 doesn't know the instance".into())),
        };
        // Even with `when: silent`, since they come with EC2's scheduled reboots.
        let checks = self.facts.checks.get(&node.instance).ok_or(NeedsChecks)?;
        let checks = checks.as_ref().map_err(unread)?;
        let needs_impaired = self.settings.when == WhenToHeal::Impaired;
        unless(needs_impaired && !checks.is_impaired(), NotImpaired)?;

        unless(!machine.is_tagged, NotTagged)?;
        for other in &nodes {
            unless(!is_silent(other, self.now), AliveAs(other.name.clone()))?;
            self.has_waited(other)?;
            unless(other.is_vetoed, Vetoed)?;
            unless(other.is_control_plane, ControlPlane)?;
            unless(other.is_auto_mode || machine.is_managed, AutoMode)?;
        }
        self.remover_follows_up(&nodes, machine)?;
        reboots::are_over(node, machine, checks, &self.ledger, self.now)?;
        unless(self.facts.failed.contains(&node.instance), SwitchOffFailed)?;
        budget::has_room(&self.ledger, (node, machine), self.settings, self.now)?;

        let inspection = self.facts.inspections.get(&node.instance);
        let inspection = inspection
            .ok_or(NeedsInspection)?
            .as_ref()
            .map_err(unread)?;
        if let Some(volume) = &inspection.local_volume {
            return Err(LocalVolume(volume.clone()));
        }
        unless(inspection.is_protected, Protected)?;
        if !machine.can_stop {
            return Ok((machine, Method::Terminate));
        }
        unless(!inspection.has_healthy_peer, LastMachine)?;
        Ok((machine, Method::Stop))
    }

    fn has_waited(&self, node: &NodeSummary) -> Result<(), Blocker> {
        let (silent_for, now) = (self.settings.silent_for, self.now);
        let (Some(lease), Some(unknown_since)) = (node.lease, node.unknown_since) else {
            return Err(Unread("the Node has no Lease".into()));
        };
        let due = later(lease.renewed, silent_for).max(later(unknown_since, silent_for - GRACE));
        unless(now < due, TooSoon(due))?;

        let zone_hold = node
            .zone
            .iter()
            .flat_map(|it| self.ledger.zone_holds.get(it));
        let holds = self.ledger.cluster_hold.iter().chain(zone_hold);
        let ends: Option<Vec<_>> = holds.map(|hold| hold.ended).collect();
        // When a partition heals, its kubelets don't all come back in the same second.
        if let Some(end) = ends.ok_or(Outage)?.into_iter().max() {
            let due = later(end, silent_for);
            unless(now < due, AfterOutage(due))?;
        }
        if self.recent_outages.cover(node) {
            let nodes = self.facts.nodes.iter();
            let returns = nodes.filter_map(|node| recently_back(node, self.settings, now));
            return Err(AfterOutage(later(returns.max().unwrap_or(now), silent_for)));
        }
        Ok(())
    }

    /// A machine that is off is no better than one that hangs, unless node-remover frees its pods.
    fn remover_follows_up(&self, nodes: &[&NodeSummary], machine: &Machine) -> Result<(), Blocker> {
        let settings = self.facts.remover.as_ref().ok_or(ConfigInDoubt)?;
        let has_unreadable_mark = nodes.iter().any(|node| node.has_unreadable_mark);
        unless(has_unreadable_mark, UnreadableMark)?;
        match settings.pods_stay(machine.can_hibernate) {
            Some(why) if machine.can_stop => Err(PodsWouldStay(why)),
            _ => Ok(()),
        }
    }
}

fn unread(failure: &Failure) -> Blocker {
    Unread(failure.message.clone())
}
