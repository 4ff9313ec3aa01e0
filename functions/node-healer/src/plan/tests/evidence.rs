//! A machine that passes EC2's instance and system checks.

use jiff::SignedDuration;
use steward_core::config::WhenToHeal;
use steward_core::ledger::Hold;
use steward_core::{Cause, Failure};

use super::scene::{NOW, Scene, hung, verdict_if};
use super::world::time;
use crate::plan::blocker::Blocker::*;
use crate::plan::guards::Guards;
use crate::plan::{self, Method, Step};

const TEN_MINUTES: Option<SignedDuration> = Some(SignedDuration::from_mins(10));

fn silent_alone(seconds: i64) -> Scene {
    let mut scene = hung(&[0]);
    scene.settings.silent_alone_for = TEN_MINUTES;
    scene.silent_alone(seconds);
    scene
}

fn ended(seconds_ago: i64) -> Hold {
    Hold {
        ended: Some(time(NOW - seconds_ago)),
    }
}

#[test]
fn silence_alone_is_enough_after_its_own_wait_and_a_failed_check_acts_sooner() {
    assert_eq!(silent_alone(600).verdict(), Ok(Method::Stop));

    let mut scene = silent_alone(599);
    assert_eq!(scene.verdict(), Err(TooSoonForSilenceAlone(time(NOW + 1))));
    let (_, awaited) = plan::cluster(&scene.facts, &scene.settings, time(NOW));
    assert_eq!(awaited.impaired, [scene.node().instance.clone()]);
    scene.checks().instance = true;
    assert_eq!(scene.verdict(), Ok(Method::Stop));
}

#[test]
fn no_evidence_shortens_silent_for() {
    let mut scene = silent_alone(1199);
    scene.fail_ebs(&[]);
    scene.settings.silent_for = SignedDuration::from_mins(20);
    assert_eq!(scene.verdict(), Err(TooSoon(time(NOW + 1))));
}

#[test]
fn after_a_hold_silence_alone_gets_its_whole_wait_again() {
    let changes: [fn(&mut Scene, i64); 3] = [
        |it, ago| it.facts.ledger.cluster_hold = Some(ended(ago)),
        |it, ago| it.facts.ledger.zone_holds = [("a/ebs".into(), ended(ago))].into(),
        |it, ago| {
            for node in &mut it.facts.nodes[1..3] {
                node.back_since = Some(time(NOW - ago));
            }
        },
    ];
    for change in changes {
        let verdicts = [599, 600].map(|ago| {
            let mut scene = silent_alone(900);
            change(&mut scene, ago);
            scene.verdict()
        });
        assert_eq!(
            verdicts,
            [Err(AfterOutage(time(NOW + 1))), Ok(Method::Stop)]
        );
    }
}

#[test]
fn a_failed_ebs_check_is_named_at_once_and_counts_after_fifteen_minutes() {
    let after = |seconds| {
        let mut scene = hung(&[0]);
        scene.silent_alone(seconds);
        scene.fail_ebs(&[]);
        scene
    };
    assert_eq!(after(899).verdict(), Err(TooSoonForEbsCheck(time(NOW + 1))));
    assert_eq!(after(900).verdict(), Ok(Method::Stop));
    for seconds in [50, 899, 900] {
        let reason = match after(seconds).plan().steps.pop() {
            Some(Step::Report(_, entry)) => entry.reason,
            Some(Step::SwitchOff(remediation)) => remediation.reason,
            other => panic!("{other:?}"),
        };
        assert!(reason.contains("attached-EBS check has failed"), "{reason}");
    }
}

#[test]
fn an_ebs_event_in_its_own_zone_holds_back_a_machine_with_no_other_failed_check() {
    let verdict = |neighbor, change: fn(&mut Scene)| {
        verdict_if(|it| {
            it.silent_alone(900);
            it.fail_ebs(&[neighbor]);
            change(it);
        })
    };
    assert_eq!(verdict(2, |_| {}), Err(EbsEvent));
    assert_eq!(
        verdict(2, |it| it.settings.silent_alone_for = TEN_MINUTES),
        Err(EbsEvent)
    );
    assert_eq!(verdict(1, |_| {}), Ok(Method::Stop));
    assert_eq!(
        verdict(2, |it| it.checks().instance = true),
        Ok(Method::Stop)
    );
    assert_eq!(
        verdict(2, |it| it.settings.when = WhenToHeal::Silent),
        Ok(Method::Stop)
    );
}

#[test]
fn a_neighbors_unread_ebs_check_holds_a_machine_back_and_ends_no_hold() {
    let mut scene = silent_alone(900);
    scene.fail_ebs(&[]);
    let neighbor = scene.facts.nodes[2].instance.clone();
    let down = Failure::new(Cause::Unavailable, "down");
    scene.facts.ebs_checks.insert(neighbor, Err(down));
    assert_eq!(scene.verdict(), Err(Unread("down".into())));

    scene.facts.ledger.zone_holds = [("a/ebs".into(), Hold { ended: None })].into();
    let guards = Guards::new(&scene.facts, &scene.settings, time(NOW));
    assert_eq!(guards.ledger, scene.facts.ledger);
}
