//! Each guard by itself: a machine that would be switched off, and the one fact that saves it.

use std::time::Duration;

use jiff::SignedDuration;
use steward_core::config::{HealSettings, WhenToHeal};
use steward_core::instance::State;
use steward_core::ledger::{Hold, Ledger, SwitchOff};
use steward_core::{Cause, Failure, Outcome, Requeue};

use super::guards::Guards;
use super::world::{Host, Kind, World, time};
use super::{Method, Plan, Restraint, Step, plan, still_holds};
use crate::facts::{Checks, Facts, Inspection, Machine, Member};

const NOW: i64 = 300;

/// Ten machines in two zones, of which the first hung five minutes ago and has failed a check.
struct Scene {
    facts: Facts,
    settings: HealSettings,
}

fn hung(numbers: &[usize]) -> Scene {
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
        facts: world.facts(Ledger::default(), [].into()),
        settings: HealSettings::default(),
    }
}

impl Scene {
    fn node(&mut self) -> &mut Member {
        &mut self.facts.nodes[0]
    }

    fn machine(&mut self) -> &mut Machine {
        self.facts
            .machines
            .values_mut()
            .flatten()
            .flatten()
            .next()
            .unwrap()
    }

    fn checks(&mut self) -> &mut Checks {
        self.facts.checks.values_mut().flatten().next().unwrap()
    }

    fn inspection(&mut self) -> &mut Inspection {
        self.facts
            .inspections
            .values_mut()
            .flatten()
            .next()
            .unwrap()
    }

    /// A place that was taken for one of the machines.
    fn place(&mut self, number: usize, seconds_ago: i64, in_progress: bool) {
        let Member { name, instance, .. } = self.facts.nodes[number].clone();
        let entry = SwitchOff {
            instance,
            node: name,
            launched: time(-3600),
            at: time(NOW - seconds_ago),
            in_progress,
        };
        self.facts.ledger.switch_offs.push(entry);
    }

    fn verdict(&self) -> Result<Method, Restraint> {
        let guards = Guards::new(&self.facts, &self.settings, time(NOW));
        guards.pass(&self.facts.nodes[0]).map(|(_, method)| method)
    }

    fn plan(&self) -> Plan {
        plan(&self.facts, &self.settings, time(NOW))
    }

    fn outcomes(&self) -> Vec<Outcome> {
        let outcome = |step| match step {
            Step::Report(_, entry) => Some(entry.outcome),
            Step::SwitchOff(_) => Some(Outcome::SwitchedOff),
            Step::Record(_) | Step::LookAgain(_) => None,
        };
        self.plan().steps.into_iter().filter_map(outcome).collect()
    }
}

fn verdict_if(change: impl FnOnce(&mut Scene)) -> Result<Method, Restraint> {
    let mut scene = hung(&[0]);
    change(&mut scene);
    scene.verdict()
}

fn down<T>() -> steward_core::Result<T> {
    Err(Failure::new(Cause::Unavailable, "down"))
}

#[test]
fn a_hung_machine_gets_a_place_then_a_second_look_and_is_then_stopped() {
    let steps = hung(&[0]).plan().steps;
    let [
        Step::Record(ledger),
        Step::LookAgain(_),
        Step::SwitchOff(order),
    ] = &steps[..]
    else {
        panic!("{steps:?}");
    };
    assert_eq!(
        (order.method, &ledger.switch_offs[0].instance),
        (Method::Stop, &order.node.instance)
    );
    assert_eq!(
        verdict_if(|it| it.machine().can_stop = false),
        Ok(Method::Terminate)
    );
}

#[test]
fn each_fact_about_the_machine_holds_it_back_by_itself() {
    use Restraint::*;
    assert_eq!(verdict_if(|it| it.node().is_ignored = true), Err(Ignored));
    assert_eq!(
        verdict_if(|it| it.node().is_control_plane = true),
        Err(ControlPlane)
    );
    assert_eq!(
        verdict_if(|it| it.node().is_auto_mode = true),
        Err(AutoMode)
    );
    assert_eq!(
        verdict_if(|it| it.machine().is_managed = true),
        Err(AutoMode)
    );
    assert_eq!(
        verdict_if(|it| it.machine().is_tagged = false),
        Err(NotTagged)
    );
    assert_eq!(
        verdict_if(|it| it.machine().launched = time(NOW - 899)),
        Err(JustLaunched(time(NOW + 1)))
    );
    assert_eq!(
        verdict_if(|it| it.machine().is_bare_metal = true),
        Err(BareMetal)
    );
    assert_eq!(
        verdict_if(|it| it.inspection().is_protected = true),
        Err(Protected)
    );
    assert_eq!(
        verdict_if(|it| it.inspection().local_volume = Some("pv".into())),
        Err(LocalVolume("pv".into()))
    );
    assert_eq!(
        verdict_if(|it| it.facts.refused = [it.node().instance.clone()].into()),
        Err(Refused)
    );
}

#[test]
fn bare_metal_whose_host_has_failed_is_given_the_time_of_a_reboot() {
    let mut scene = hung(&[0]);
    (scene.machine().is_bare_metal, scene.checks().system) = (true, true);
    scene.node().unknown_since = Some(time(NOW - 1799));
    assert_eq!(
        scene.verdict(),
        Err(Restraint::MayBeRebooting(time(NOW + 1)))
    );
    scene.node().unknown_since = Some(time(NOW - 1800));
    assert_eq!(scene.verdict(), Ok(Method::Stop));
}

#[test]
fn nodes_that_have_just_come_back_show_a_hold_that_no_run_saw() {
    let after_returns = |seconds_ago| {
        verdict_if(|it| {
            it.facts.nodes[1..3]
                .iter_mut()
                .for_each(|node| node.back_since = Some(time(NOW - seconds_ago)))
        })
    };
    assert_eq!(
        after_returns(179),
        Err(Restraint::AfterOutage(time(NOW + 1)))
    );
    assert_eq!(after_returns(180), Ok(Method::Stop));
}

#[test]
fn only_the_setting_silent_does_without_a_failed_check() {
    let mut scene = hung(&[0]);
    scene.checks().instance = false;
    assert_eq!(scene.verdict(), Err(Restraint::NotImpaired));
    assert_eq!(
        scene.plan().watch.unimpaired,
        [scene.node().instance.clone()]
    );
    scene.settings.when = WhenToHeal::Silent;
    assert_eq!(scene.verdict(), Ok(Method::Stop));
}

#[test]
fn the_lease_and_kubernetes_must_both_have_seen_the_whole_silence() {
    let too_soon = Err(Restraint::TooSoon(time(NOW + 1)));
    assert_eq!(
        verdict_if(|it| it.node().lease.as_mut().unwrap().renewed = time(NOW - 179)),
        too_soon
    );
    let mut scene = hung(&[0]);
    scene.node().unknown_since = Some(time(NOW - 139));
    assert_eq!(scene.verdict(), too_soon);
    assert_eq!(scene.plan().requeue, Requeue::After(Duration::from_secs(1)));
    scene.node().unknown_since = None;
    assert_eq!(scene.outcomes(), []);
}

#[test]
fn an_instances_other_node_speaks_for_it() {
    let mut scene = hung(&[0]);
    scene.facts.nodes[1].instance = scene.node().instance.clone();
    assert_eq!(
        scene.verdict(),
        Err(Restraint::AliveAs("i-00000001".into()))
    );

    let mut scene = hung(&[0, 1]);
    scene.facts.nodes[1].instance = scene.node().instance.clone();
    scene.facts.nodes[1].unknown_since = Some(time(NOW));
    assert!(matches!(scene.verdict(), Err(Restraint::TooSoon(_))));
}

#[test]
fn whatever_cannot_be_read_holds_it_back() {
    let unread = Err(Restraint::Unread("down".into()));
    assert_eq!(
        verdict_if(|it| it.facts.machines.values_mut().for_each(|it| *it = down())),
        unread
    );
    assert_eq!(
        verdict_if(|it| it.facts.checks.values_mut().for_each(|it| *it = down())),
        unread
    );
    assert_eq!(
        verdict_if(|it| it
            .facts
            .inspections
            .values_mut()
            .for_each(|it| *it = down())),
        unread
    );
    assert_eq!(
        verdict_if(|it| it.facts.checks.clear()),
        Err(Restraint::NeedsChecks)
    );
    assert_eq!(
        verdict_if(|it| it.facts.inspections.clear()),
        Err(Restraint::NeedsInspection)
    );
    assert!(matches!(
        verdict_if(|it| it.node().lease = None),
        Err(Restraint::Unread(_))
    ));
}

#[test]
fn a_fifth_of_a_cluster_may_be_silent_and_one_node_beside_a_healthy_one() {
    assert_eq!(hung(&[0, 1]).verdict(), Ok(Method::Stop));
    assert_eq!(hung(&[0, 1, 2]).outcomes(), [Outcome::HeldBack]);
    assert_eq!(
        verdict_if(|it| it.facts.nodes.truncate(2)),
        Ok(Method::Stop)
    );
    assert_eq!(
        verdict_if(|it| it.facts.nodes.truncate(1)),
        Err(Restraint::Outage)
    );
}

#[test]
fn a_dark_zone_holds_back_its_own_machines_only() {
    let in_outage = |numbers| {
        let mut scene = hung(numbers);
        scene.settings.max_silent_percent = 100;
        scene.verdict() == Err(Restraint::Outage)
    };
    assert!(in_outage(&[0, 2, 4]));
    assert!(!in_outage(&[0, 2]) && !in_outage(&[0, 1, 3, 5]));
}

#[test]
fn the_wait_starts_again_when_a_hold_is_first_seen_to_be_over() {
    let again = Err(Restraint::AfterOutage(time(NOW + 180)));
    let (in_force, long_over) = (
        Hold { ended: None },
        Hold {
            ended: Some(time(NOW - 180)),
        },
    );
    assert_eq!(
        verdict_if(|it| it.facts.ledger.cluster_hold = Some(in_force)),
        again
    );
    assert_eq!(
        verdict_if(|it| it.facts.ledger.zone_holds = [("a".into(), in_force)].into()),
        again
    );
    assert_eq!(
        verdict_if(|it| it.facts.ledger.zone_holds = [("b".into(), in_force)].into()),
        Ok(Method::Stop)
    );
    assert_eq!(
        verdict_if(|it| it.facts.ledger.cluster_hold = Some(long_over)),
        Ok(Method::Stop)
    );
}

#[test]
fn the_budget_counts_places_whose_nodes_may_have_gone() {
    assert_eq!(
        verdict_if(|it| it.place(1, 30, true)),
        Err(Restraint::MaxAtOnce(vec!["i-00000001".into()]))
    );
    let three = |oldest| {
        verdict_if(|it| {
            [oldest, 20, 10]
                .into_iter()
                .zip(1..)
                .for_each(|(ago, number)| it.place(number, ago, false))
        })
    };
    assert_eq!(three(3719), Err(Restraint::MaxPerHour(time(NOW + 1))));
    assert_eq!(three(3720), Ok(Method::Stop));
}

#[test]
fn a_machine_that_was_tried_waits_for_ec2_to_catch_up_and_then_for_the_others() {
    assert_eq!(
        verdict_if(|it| it.place(0, 299, true)),
        Err(Restraint::Taken(time(NOW + 1)))
    );
    let next = |numbers| {
        let mut scene = hung(numbers);
        scene.place(0, 300, true);
        let Some(Step::SwitchOff(order)) = scene.plan().steps.pop() else {
            panic!()
        };
        assert_eq!(order.if_called_off.switch_offs.len(), 1);
        order.node.name
    };
    assert_eq!([next(&[0]), next(&[0, 1])], ["i-00000000", "i-00000001"]);
}

#[test]
fn a_machine_that_never_finishes_stopping_is_named() {
    let outcomes = |state| {
        let mut scene = hung(&[0]);
        scene.place(0, 601, true);
        scene.machine().state = state;
        scene.outcomes()
    };
    assert_eq!(outcomes(State::Stopping), [Outcome::StillStopping]);
    assert_eq!(outcomes(State::Stopped), []);
}

#[test]
fn a_second_look_fails_on_a_renewed_lease_or_another_node_of_the_name() {
    let Some(Step::SwitchOff(order)) = hung(&[0]).plan().steps.pop() else {
        panic!()
    };
    let holds_if = |change: fn(&mut Scene)| {
        let mut fresh = hung(&[0]);
        change(&mut fresh);
        still_holds(&order, &fresh.facts, &fresh.settings, time(NOW))
    };
    assert!(holds_if(|_| {}));
    assert!(!holds_if(
        |it| it.node().lease.as_mut().unwrap().renewed = time(1)
    ));
    assert!(!holds_if(|it| it.node().uid = "new".into()));
    assert!(!holds_if(|it| it.machine().can_stop = false));
}

#[test]
fn a_lease_that_is_only_late_is_watched_if_it_could_be_due_before_the_next_run() {
    let mut scene = hung(&[]);
    scene.facts.oldest_lease.as_mut().unwrap().renewed = time(NOW - 20);
    assert_eq!(scene.plan(), Plan::default());
    scene.settings.silent_for = SignedDuration::from_mins(1);
    assert_ne!(scene.plan().requeue, Requeue::Done);
}
