//! The starting point of the guards' tests: a machine that would be switched off.

use steward_core::Outcome;
use steward_core::config::HealSettings;
use steward_core::ledger::{Ledger, SwitchOff};
use steward_core::plan::Plan;

use super::world::{Host, Kind, World, time};
use crate::facts::{Facts, Inspection, Machine, NodeSummary, StatusChecks};
use crate::plan::blocker::Blocker;
use crate::plan::guards::Guards;
use crate::plan::{self, Method, Step};

pub const NOW: i64 = 300;

/// Ten machines in two zones, of which the first hung five minutes ago and has failed a check.
pub struct Scene {
    pub facts: Facts,
    pub settings: HealSettings,
}

pub fn hung(numbers: &[usize]) -> Scene {
    let mut world = World {
        grace: 50,
        ..World::default()
    };
    for number in 0..10 {
        let mut host = Host::new(number, Kind::Plain, number % 2, -3600);
        (host.is_hung, host.impaired) = (numbers.contains(&number), (0, i64::MAX, false));
        world.hosts.push(host);
    }
    world.wait(NOW);
    Scene {
        facts: world.facts(Ledger::default()),
        settings: HealSettings::default(),
    }
}

impl Scene {
    pub fn node(&mut self) -> &mut NodeSummary {
        &mut self.facts.nodes[0]
    }

    pub fn machine(&mut self) -> &mut Machine {
        self.facts
            .machines
            .values_mut()
            .flatten()
            .flatten()
            .next()
            .unwrap()
    }

    pub fn checks(&mut self) -> &mut StatusChecks {
        self.facts.checks.values_mut().flatten().next().unwrap()
    }

    pub fn inspection(&mut self) -> &mut Inspection {
        self.facts
            .inspections
            .values_mut()
            .flatten()
            .next()
            .unwrap()
    }

    /// Makes the first machine pass EC2's instance check, after so many seconds of silence.
    pub fn silent_alone(&mut self, seconds: i64) {
        self.checks().instance = false;
        self.node().lease.as_mut().unwrap().renewed = time(NOW - seconds);
        self.node().unknown_since = Some(time(NOW - seconds + 40));
    }

    /// Makes the first machine fail the attached-EBS check, and these others with it.
    pub fn fail_ebs(&mut self, others: &[usize]) {
        self.checks().attached_ebs = true;
        for (number, node) in self.facts.nodes.iter().enumerate() {
            let fails = number == 0 || others.contains(&number);
            self.facts
                .ebs_checks
                .insert(node.instance.clone(), Ok(fails));
        }
    }

    /// Reserves a slot for one of the machines.
    pub fn reserve(&mut self, number: usize, seconds_ago: i64, in_progress: bool) {
        let NodeSummary { name, instance, .. } = self.facts.nodes[number].clone();
        let entry = SwitchOff {
            instance,
            node: name,
            launched: time(-3600),
            at: time(NOW - seconds_ago),
            in_progress,
        };
        self.facts.ledger.switch_offs.push(entry);
    }

    pub fn verdict(&self) -> Result<Method, Blocker> {
        let guards = Guards::new(&self.facts, &self.settings, time(NOW));
        guards.pass(&self.facts.nodes[0]).map(|(_, method)| method)
    }

    pub fn plan(&self) -> Plan<Step> {
        plan::cluster(&self.facts, &self.settings, time(NOW)).0
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        let outcome = |step| match step {
            Step::Report(_, entry) => Some(entry.outcome),
            Step::SwitchOff(_) => Some(Outcome::SwitchedOff),
            Step::WriteLedger(_) | Step::Recheck(_) => None,
        };
        self.plan().steps.into_iter().filter_map(outcome).collect()
    }
}

pub fn verdict_if(change: impl FnOnce(&mut Scene)) -> Result<Method, Blocker> {
    let mut scene = hung(&[0]);
    change(&mut scene);
    scene.verdict()
}
