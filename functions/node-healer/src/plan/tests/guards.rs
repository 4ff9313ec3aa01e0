//! Each guard by itself: a machine that would be switched off, and the one fact that saves it.

use std::time::Duration;

use jiff::SignedDuration;
use steward_core::config::{PodsStay, WhenStopped, WhenToHeal};
use steward_core::instance::State;
use steward_core::ledger::Hold;
use steward_core::{Cause, Failure, Outcome, Requeue};

use super::scene::{NOW, Scene, hung, verdict_if};
use super::world::time;
use crate::facts::Reboot;
use crate::plan::blocker::Blocker;
use crate::plan::{self, Method, Step, is_still_valid, releases_slot};

fn down<T>() -> steward_core::Result<T> {
    Err(Failure::new(Cause::Unavailable, "down"))
}

#[test]
fn a_hung_machine_gets_a_slot_then_a_recheck_and_is_then_stopped() {
    let steps = hung(&[0]).plan().steps;
    let [
        Step::WriteLedger(ledger),
        Step::Recheck(_),
        Step::SwitchOff(remediation),
    ] = &steps[..]
    else {
        panic!("{steps:?}");
    };
    assert_eq!(
        (remediation.method, &ledger.switch_offs[0].instance),
        (Method::Stop, &remediation.node.instance)
    );
    assert_eq!(
        verdict_if(|it| it.machine().can_stop = false),
        Ok(Method::Terminate)
    );
}

#[test]
fn each_fact_about_the_machine_holds_it_back_by_itself() {
    use Blocker::*;
    assert_eq!(verdict_if(|it| it.node().is_ignored = true), Err(Ignored));
    assert_eq!(verdict_if(|it| it.node().is_vetoed = true), Err(Vetoed));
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
        verdict_if(|it| it.facts.failed = [it.node().instance.clone()].into()),
        Err(SwitchOffFailed)
    );
}

#[test]
fn bare_metal_whose_host_has_failed_is_given_the_time_of_a_reboot() {
    let mut scene = hung(&[0]);
    (scene.machine().is_bare_metal, scene.checks().system) = (true, true);
    scene.node().unknown_since = Some(time(NOW - 1799));
    assert_eq!(scene.verdict(), Err(Blocker::MayBeRebooting(time(NOW + 1))));
    scene.node().unknown_since = Some(time(NOW - 1800));
    assert_eq!(scene.verdict(), Ok(Method::Stop));
}

#[test]
fn a_scheduled_reboot_gets_twenty_minutes_from_when_it_began() {
    let verdict = |opened_ago: i64, silent_for: i64, is_completed| {
        verdict_if(|it| {
            it.settings.when = WhenToHeal::Silent;
            it.node().unknown_since = Some(time(NOW - silent_for));
            let not_before = time(NOW - opened_ago);
            it.checks().reboots = vec![Reboot {
                not_before,
                not_after: None,
                is_completed,
            }];
        })
    };
    let for_more = |seconds| Err(Blocker::ScheduledReboot(time(NOW + seconds)));
    assert_eq!(verdict(250, 250, false), for_more(950));
    assert_eq!(verdict(1200, 1200, false), Ok(Method::Stop));
    // It began late in its window, or the machine hung before it.
    assert_eq!(verdict(3600, 250, false), for_more(950));
    assert_eq!(verdict(100, 3600, false), for_more(1100));
    // The host is back, and the operating system is booting.
    assert_eq!(verdict(250, 250, true), for_more(950));
    // Neither next week's reboot nor yesterday's explains the silence.
    assert_eq!(verdict(-7 * 86_400, 250, false), Ok(Method::Stop));
    assert_eq!(verdict(86_400, 250, true), Ok(Method::Stop));
}

#[test]
fn ec2_gets_twenty_minutes_to_recover_a_machine_that_nothing_would_replace() {
    let verdict = |change: fn(&mut Scene)| {
        verdict_if(|it| {
            (it.checks().system, it.machine().is_in_group) = (true, false);
            it.node().unknown_since = Some(time(NOW - 1199));
            change(it);
        })
    };
    assert_eq!(
        verdict(|_| {}),
        Err(Blocker::MayBeRecovering(time(NOW + 1)))
    );
    let no_reason_to_wait: [fn(&mut Scene); 5] = [
        |it| it.node().unknown_since = Some(time(NOW - 1200)),
        |it| it.checks().system = false,
        |it| it.machine().is_in_group = true,
        |it| it.node().is_karpenters = true,
        |it| it.machine().can_recover = false,
    ];
    assert_eq!(
        no_reason_to_wait.map(verdict),
        [const { Ok(Method::Stop) }; 5]
    );
}

#[test]
fn a_machine_is_left_on_if_the_remover_would_leave_its_pods() {
    use Blocker::*;
    // For a machine that would be stopped, and for one that would be terminated.
    let verdicts = |change: fn(&mut Scene)| {
        [true, false].map(|can_stop| {
            verdict_if(|it| {
                it.machine().can_stop = can_stop;
                change(it);
            })
        })
    };
    let only_a_stop = |blocker| [Err(blocker), Ok(Method::Terminate)];
    assert_eq!(
        verdicts(|it| it.machine().can_hibernate = true),
        only_a_stop(PodsWouldStay(PodsStay::CanHibernate))
    );
    assert_eq!(
        verdicts(|it| it.facts.remover.as_mut().unwrap().stopped = WhenStopped::Ignore),
        only_a_stop(PodsWouldStay(PodsStay::Ignored("nodes.stopped is ignore")))
    );
    assert_eq!(
        verdicts(|it| it.inspection().has_healthy_peer = false),
        only_a_stop(LastMachine)
    );
    assert_eq!(
        verdicts(|it| it.facts.remover = None),
        [Err(ConfigInDoubt), Err(ConfigInDoubt)]
    );
    assert_eq!(
        verdicts(|it| it.node().has_unreadable_mark = true),
        [Err(UnreadableMark), Err(UnreadableMark)]
    );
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
    assert_eq!(after_returns(179), Err(Blocker::AfterOutage(time(NOW + 1))));
    assert_eq!(after_returns(180), Ok(Method::Stop));
}

#[test]
fn a_node_that_others_returns_have_long_delayed_needs_attention() {
    let after = |silent_for| {
        let mut scene = hung(&[0]);
        scene.silent_alone(silent_for);
        for node in &mut scene.facts.nodes[1..3] {
            node.back_since = Some(time(NOW));
        }
        scene.outcomes()
    };
    assert_eq!(
        [after(900), after(901)],
        [[Outcome::Waiting], [Outcome::HeldBack]]
    );
}

#[test]
fn by_default_only_the_setting_silent_does_without_a_failed_check() {
    let mut scene = hung(&[0]);
    scene.checks().instance = false;
    assert_eq!(scene.verdict(), Err(Blocker::NotImpaired));
    let (_, awaited) = plan::cluster(&scene.facts, &scene.settings, time(NOW));
    assert_eq!(awaited.impaired, [scene.node().instance.clone()]);
    scene.settings.when = WhenToHeal::Silent;
    assert_eq!(scene.verdict(), Ok(Method::Stop));
}

#[test]
fn the_lease_and_kubernetes_must_both_have_seen_the_whole_silence() {
    let too_soon = Err(Blocker::TooSoon(time(NOW + 1)));
    assert_eq!(
        verdict_if(|it| it.node().lease.as_mut().unwrap().renewed = time(NOW - 179)),
        too_soon
    );
    let mut scene = hung(&[0]);
    scene.node().unknown_since = Some(time(NOW - 139));
    assert_eq!(scene.verdict(), too_soon);
    assert_eq!(scene.plan().requeue, Requeue::After(Duration::from_secs(1)));
    scene.node().unknown_since = None;
    assert_eq!(scene.outcomes(), [Outcome::Quiet]);
}

#[test]
fn an_instances_other_node_speaks_for_it() {
    let mut scene = hung(&[0]);
    scene.facts.nodes[1].instance = scene.node().instance.clone();
    assert_eq!(scene.verdict(), Err(Blocker::AliveAs("i-00000001".into())));

    let mut scene = hung(&[0, 1]);
    scene.facts.nodes[1].instance = scene.node().instance.clone();
    scene.facts.nodes[1].unknown_since = Some(time(NOW));
    assert!(matches!(scene.verdict(), Err(Blocker::TooSoon(_))));
}

#[test]
fn whatever_cannot_be_read_holds_it_back() {
    let unread = Err(Blocker::Unread("down".into()));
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
        Err(Blocker::NeedsChecks)
    );
    assert_eq!(
        verdict_if(|it| it.facts.inspections.clear()),
        Err(Blocker::NeedsInspection)
    );
    assert!(matches!(
        verdict_if(|it| it.node().lease = None),
        Err(Blocker::Unread(_))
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
        Err(Blocker::Outage)
    );
}

#[test]
fn a_dark_zone_holds_back_its_own_machines_only() {
    let in_outage = |numbers| {
        let mut scene = hung(numbers);
        scene.settings.max_silent_percent = 100;
        scene.verdict() == Err(Blocker::Outage)
    };
    assert!(in_outage(&[0, 2, 4]));
    assert!(!in_outage(&[0, 2]) && !in_outage(&[0, 1, 3, 5]));
}

#[test]
fn the_wait_starts_again_when_a_hold_is_first_seen_to_be_over() {
    let again = Err(Blocker::AfterOutage(time(NOW + 180)));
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
fn the_budget_counts_slots_whose_nodes_may_have_gone() {
    assert_eq!(
        verdict_if(|it| it.reserve(1, 30, true)),
        Err(Blocker::MaxAtOnce(vec!["i-00000001".into()]))
    );
    let three = |oldest| {
        verdict_if(|it| {
            [oldest, 20, 10]
                .into_iter()
                .zip(1..)
                .for_each(|(ago, number)| it.reserve(number, ago, false))
        })
    };
    assert_eq!(three(3719), Err(Blocker::MaxPerHour(time(NOW + 1))));
    assert_eq!(three(3720), Ok(Method::Stop));
}

#[test]
fn a_machine_that_was_tried_waits_for_ec2_to_catch_up_and_then_for_the_others() {
    assert_eq!(
        verdict_if(|it| it.reserve(0, 299, true)),
        Err(Blocker::Reserved(time(NOW + 1)))
    );
    let next = |numbers| {
        let mut scene = hung(numbers);
        scene.reserve(0, 300, true);
        let Some(Step::SwitchOff(remediation)) = scene.plan().steps.pop() else {
            panic!()
        };
        assert_eq!(remediation.released.switch_offs.len(), 1);
        remediation.node.name
    };
    assert_eq!([next(&[0]), next(&[0, 1])], ["i-00000000", "i-00000001"]);
}

#[test]
fn a_machine_that_never_finishes_stopping_is_named() {
    let outcomes = |state| {
        let mut scene = hung(&[0]);
        scene.reserve(0, 601, true);
        scene.machine().state = state;
        scene.outcomes()
    };
    assert_eq!(outcomes(State::Stopping), [Outcome::StillStopping]);
    assert_eq!(outcomes(State::Stopped), []);
}

#[test]
fn a_recheck_fails_on_a_renewed_lease_or_another_node_of_the_name() {
    let Some(Step::SwitchOff(remediation)) = hung(&[0]).plan().steps.pop() else {
        panic!()
    };
    let holds_if = |change: fn(&mut Scene)| {
        let mut fresh = hung(&[0]);
        change(&mut fresh);
        is_still_valid(&remediation, &fresh.facts, &fresh.settings, time(NOW))
    };
    assert!(holds_if(|_| {}));
    assert!(!holds_if(
        |it| it.node().lease.as_mut().unwrap().renewed = time(1)
    ));
    assert!(!holds_if(|it| it.node().uid = "new".into()));
    assert!(!holds_if(|it| it.machine().can_stop = false));
}

#[test]
fn a_lease_that_is_only_late_is_polled_if_it_could_be_due_before_the_next_run() {
    let mut scene = hung(&[]);
    scene.facts.oldest_lease.as_mut().unwrap().renewed = time(NOW - 20);
    assert_eq!(scene.outcomes(), [Outcome::Quiet]);
    assert_eq!(scene.plan().requeue, Requeue::Done);
    scene.settings.silent_for = SignedDuration::from_mins(1);
    assert_ne!(scene.plan().requeue, Requeue::Done);
}

#[test]
fn a_slot_is_released_only_if_ec2_certainly_did_nothing() {
    let releases = |cause| releases_slot(&Failure::new(cause, "no"));
    assert!(releases(Cause::Rejected) && releases(Cause::MissingIamRight));
    assert!(releases_slot(&Failure::throttle("no")));
    assert!(!releases(Cause::Unavailable) && !releases(Cause::OutOfTime));
}

#[test]
fn an_instance_with_two_silent_nodes_uses_one_inspection() {
    let mut scene = hung(&[0, 1]);
    scene.facts.nodes[1].instance = scene.node().instance.clone();
    scene.facts.inspections.clear();
    let Scene { facts, settings } = &scene;
    let blocked = plan::needs_inspection(facts, settings, time(NOW));
    assert_eq!(blocked.len(), 1);
}
