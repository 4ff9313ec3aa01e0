//! The way from a silent Node to its switch-off, past every guard. docs/heal.md has it as a table.

use jiff::Timestamp;
use steward_core::config::{HealSettings, WhenToHeal};
use steward_core::instance::State;
use steward_core::ledger::Ledger;
use steward_core::{Failure, Result};
use steward_nodes::silence::GRACE;

use super::budget::{self, later};
use super::outage::{Outages, is_silent, lately_back};
use super::reboots;
use super::restraint::Restraint::{self, *};
use super::restraint::unless;
use super::step::Method;
use crate::facts::{Facts, Machine, Member};

pub struct Guards<'a> {
    facts: &'a Facts,
    settings: &'a HealSettings,
    pub now: Timestamp,
    pub outages: Outages<'a>,
    recent_outages: Outages<'a>,
    /// The facts' ledger, brought up to date with the rest of them.
    pub ledger: Ledger,
}

impl<'a> Guards<'a> {
    pub fn new(facts: &'a Facts, settings: &'a HealSettings, now: Timestamp) -> Self {
        let (mut ledger, outages) = (facts.ledger.clone(), Outages::find(facts, settings, now));
        budget::bring_up_to_date(&mut ledger, facts, now);
        reboots::record_failed_hosts(&mut ledger, facts, now);
        outages.record(&mut ledger, settings.silent_for, now);
        Self {
            facts,
            settings,
            now,
            outages,
            recent_outages: Outages::lately(facts, settings, now),
            ledger,
        }
    }

    /// The silent Nodes whose machines run, or may, with the longest silent first. One that has
    /// been tried before is last, so that it can't keep the others waiting.
    pub fn suspects(&self) -> Vec<&'a Member> {
        let may_run = |node: &&Member| match self.facts.machines.get(&node.instance) {
            Some(Ok(machine)) => machine
                .as_ref()
                .is_some_and(|it| it.state == State::Running),
            Some(Err(_)) => true,
            None => false,
        };
        let silent = self
            .facts
            .nodes
            .iter()
            .filter(|node| is_silent(node, self.now));
        let mut suspects: Vec<_> = silent.filter(may_run).collect();
        let places = &self.ledger.switch_offs;
        let was_tried = |node: &Member| places.iter().any(|it| it.instance == node.instance);
        suspects.sort_by_key(|node| (was_tried(node), node.unknown_since, &node.name));
        suspects
    }

    /// The cheap guards come first, so that the facts of the others are rarely needed.
    pub fn pass(&self, node: &Member) -> Result<(&'a Machine, Method), Restraint> {
        // Any Node of an instance speaks for it, whichever of them is the suspect.
        let nodes = self
            .facts
            .nodes
            .iter()
            .filter(|other| other.instance == node.instance);
        let nodes: Vec<_> = nodes.collect();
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
        unless(self.facts.refused.contains(&node.instance), Refused)?;
        budget::has_room(&self.ledger, (node, machine), self.settings, self.now)?;

        let inspection = self
            .facts
            .inspections
            .get(&node.instance)
            .ok_or(NeedsInspection)?;
        let inspection = inspection.as_ref().map_err(unread)?;
        if let Some(volume) = &inspection.local_volume {
            return Err(LocalVolume(volume.clone()));
        }
        unless(inspection.is_protected, Protected)?;
        unless(
            machine.can_stop && !inspection.has_healthy_peer,
            LastMachine,
        )?;
        Ok((
            machine,
            if machine.can_stop {
                Method::Stop
            } else {
                Method::Terminate
            },
        ))
    }

    fn has_waited(&self, node: &Member) -> Result<(), Restraint> {
        let (silent_for, now) = (self.settings.silent_for, self.now);
        let (Some(lease), Some(unknown_since)) = (node.lease, node.unknown_since) else {
            return Err(Unread("the Node has no Lease".into()));
        };
        let due = later(lease.renewed, silent_for).max(later(unknown_since, silent_for - GRACE));
        unless(now < due, TooSoon(due))?;

        let zone_hold = node
            .zone
            .as_ref()
            .and_then(|zone| self.ledger.zone_holds.get(zone));
        let holds = self.ledger.cluster_hold.iter().chain(zone_hold);
        let ends: Option<Vec<_>> = holds.map(|hold| hold.ended).collect();
        // When a partition heals, its kubelets don't all come back in the same second.
        match ends
            .ok_or(Outage)?
            .into_iter()
            .max()
            .map(|end| later(end, silent_for))
        {
            Some(due) if now < due => Err(AfterOutage(due)),
            _ if self.recent_outages.cover(node) => {
                let nodes = self.facts.nodes.iter();
                let last = nodes
                    .filter_map(|node| lately_back(node, self.settings, now))
                    .max();
                Err(AfterOutage(later(last.unwrap_or(now), silent_for)))
            }
            _ => Ok(()),
        }
    }

    /// A machine that is off is no better than one that hangs, unless node-remover frees its pods.
    fn remover_follows_up(&self, nodes: &[&Member], machine: &Machine) -> Result<(), Restraint> {
        let settings = self.facts.remover.as_ref().ok_or(ConfigInDoubt)?;
        unless(
            nodes.iter().any(|node| node.has_unreadable_mark),
            UnreadableMark,
        )?;
        match settings.pods_stay(machine.can_hibernate) {
            Some(why) if machine.can_stop => Err(PodsWouldStay(why)),
            _ => Ok(()),
        }
    }
}

fn unread(failure: &Failure) -> Restraint {
    Unread(failure.message.clone())
}
