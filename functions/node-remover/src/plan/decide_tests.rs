use proptest::prelude::*;
use steward_core::instance::Instance;
use steward_core::instance::State::*;
use steward_core::marks::{DrainerMark, Marks};
use steward_nodes::node::NodeFacts;

use super::decide::{Action, decide};
use super::scene::*;

#[test]
fn each_state_has_its_action() {
    use Action::*;
    assert_eq!(
        STATES.map(|state| ec2_says(state).action()),
        [Keep, Keep, Taint, Fence, MovePods, Remove]
    );
}

#[test]
fn the_setting_for_stopped_instances_never_deletes_karpenters_node_or_fences_a_hibernator() {
    use Action::*;
    let under_each = |scene: Scene| {
        WHEN_STOPPED.map(|when| scene.clone().with(|it| it.settings.stopped = when).action())
    };
    assert_eq!(under_each(ec2_says(Stopped)), [Fence, Remove, Keep]);
    assert_eq!(
        under_each(ec2_says(Stopped).with(|it| it.node.karpenter = true)),
        [Fence, Fence, Keep]
    );
    let hibernator =
        ec2_says(Stopped).with(|it| it.instance.as_mut().unwrap().can_hibernate = true);
    assert_eq!(under_each(hibernator), [Taint, Taint, Keep]);
}

#[test]
fn a_lease_holds_a_node_only_if_it_was_renewed_after_the_death() {
    let died_a_minute_ago = ec2_says(Terminated).event(Terminated, 60);
    assert_eq!(
        died_a_minute_ago.clone().renewed(61).action(),
        Action::Remove
    );
    assert_eq!(
        died_a_minute_ago.clone().renewed(57).action(),
        Action::Remove,
        "within clock skew"
    );
    assert_eq!(died_a_minute_ago.renewed(10).action(), Action::Hold);
}

#[test]
fn a_node_adopted_between_a_stop_and_the_termination_is_held() {
    let fenced = ec2_says(Stopped)
        .event(Stopped, 600)
        .renewed(601)
        .marked(599);
    let terminated = fenced
        .with(|it| it.instance.as_mut().unwrap().state = Terminated)
        .event(Terminated, 0);
    assert_eq!(terminated.action(), Action::Remove);
    assert_eq!(terminated.renewed(1).action(), Action::Hold);
}

#[test]
fn a_stopped_instances_adopted_node_stays_held_when_its_lease_lapses() {
    let fenced = ec2_says(Stopped)
        .event(Stopped, 600)
        .renewed(601)
        .marked(599);
    assert_eq!(fenced.sweep().renewed(60).action(), Action::Hold);
}

#[test]
fn a_node_adopted_during_a_slow_shutdown_is_held() {
    let run_by =
        |machine: &'static str| move |it: &mut Scene| it.node.machine = Some(machine.into());
    let tainted = ec2_says(ShuttingDown).with(run_by("one")).marked(600);
    let terminated = tainted
        .with(|it| it.instance = ec2_says(Terminated).instance)
        .event(Terminated, 0)
        .renewed(1);
    assert_eq!(terminated.action(), Action::Remove);
    assert_eq!(terminated.with(run_by("other")).action(), Action::Hold);
}

#[test]
fn a_stale_running_lifts_the_taint_but_keeps_what_is_known_of_the_stop() {
    let then = |state| move |it: &mut Scene| it.instance = ec2_says(state).instance;
    let restored = ec2_says(Stopped)
        .event(Stopped, 100)
        .renewed(101)
        .marked(99)
        .with(then(Running))
        .marked(50);
    assert_eq!(restored.node.marks.taints, [].into());
    assert_eq!(
        restored
            .clone()
            .with(then(Terminated))
            .event(Terminated, 0)
            .renewed(1)
            .action(),
        Action::Hold
    );
    assert_eq!(
        restored.event(Running, 1).marked(0).node.marks,
        Marks::default()
    );
}

#[test]
fn a_hold_gives_the_gap_and_names_the_clock_for_as_long_as_it_lasts() {
    let ahead = ec2_says(Terminated).event(Terminated, 1000).renewed(992);
    for scene in [ahead.clone(), ahead.marked(999).sweep()] {
        let reason = decide(&scene.evidence(NOW), &scene.settings).reason;
        assert!(
            reason.contains("renewed 8 s after") && reason.contains("clock"),
            "{reason}"
        );
    }
}

#[test]
fn a_node_stays_held_after_its_lease_lapses_and_ec2_forgets_it() {
    let held = ec2_says(Terminated)
        .event(Terminated, 2000)
        .renewed(1000)
        .marked(1000)
        .sweep();
    assert_eq!(held.action(), Action::Hold);
    assert_eq!(held.with(|it| it.instance = None).action(), Action::Hold);
}

#[test]
fn a_sweep_waits_for_the_lease_to_lapse_and_notices_if_it_never_does() {
    assert_eq!(
        ec2_says(Terminated).sweep().renewed(60).action(),
        Action::Remove
    );
    assert_eq!(
        ec2_says(Terminated).sweep().renewed(5).action(),
        Action::Note
    );
    let noted = ec2_says(Terminated).sweep().renewed(305).marked(300);
    assert_eq!(noted.action(), Action::Remove);
    assert_eq!(noted.renewed(5).action(), Action::Hold);
}

#[test]
fn an_unknown_instances_node_is_deleted_only_if_every_condition_holds() {
    let forgotten = ec2_says(None).sweep().renewed(HOUR);
    assert_eq!(forgotten.action(), Action::DeleteUnfenced);
    type Change = fn(&mut Scene);
    let changes: [(Change, Action); 10] = [
        (|it| it.visibility = None, Action::Keep),
        (|it| it.node.created = ago(14 * 60), Action::Keep),
        (
            |it| it.lease.as_mut().unwrap().renewed = ago(9 * 60),
            Action::Keep,
        ),
        (|it| it.node.ignored = true, Action::Keep),
        (|it| it.node.karpenter = true, Action::Escalate),
        (
            |it| it.node.zone = Some("us-west-2a".into()),
            Action::Escalate,
        ),
        (|it| it.node.zone = None, Action::Escalate),
        (
            |it| it.visibility.as_mut().unwrap().knows_some_instances = false,
            Action::Escalate,
        ),
        (
            |it| it.visibility.as_mut().unwrap().misses_a_ready_node = true,
            Action::Escalate,
        ),
        (
            |it| it.visibility.as_mut().unwrap().is_within_limit = false,
            Action::Escalate,
        ),
    ];
    for (position, (change, expected)) in changes.into_iter().enumerate() {
        assert_eq!(
            forgotten.clone().with(change).action(),
            expected,
            "change {position}"
        );
    }
}

#[test]
fn the_drainers_cordon_is_lifted_only_after_it_expires_or_the_instance_restarts() {
    let drained = |at, expires| {
        let mark = DrainerMark {
            at: ago(at),
            expires: ago(expires),
            uncordon: true,
            reason: String::new(),
            boot: None,
            advisory: None,
        };
        ec2_says(Running).with(|it| {
            it.node.marks = Marks {
                drainer: Some(mark),
                unschedulable: true,
                ..Default::default()
            }
        })
    };
    assert_eq!(drained(60, -60).action(), Action::Keep);
    assert_eq!(drained(60, 1).marked(0).node.marks, Marks::default());
    assert_eq!(
        drained(2 * HOUR, -60).marked(0).node.marks,
        Marks::default()
    );
}

prop_compose! {
    fn any_scene()(
        state in prop::option::of(prop::sample::select(&STATES[..])),
        event in prop::option::of((prop::sample::select(&STATES[..]), -60..2 * HOUR)),
        renewed in prop::option::of(prop_oneof![-10..60i64, 0..2 * HOUR]),
        stopped in prop::sample::select(&WHEN_STOPPED[..]),
        [sweep, karpenter, ignored, can_hibernate] in any::<[bool; 4]>(),
        created in 0..2 * HOUR,
    ) -> Scene {
        let mut scene = if sweep { ec2_says(state).sweep() } else { ec2_says(state) };
        scene = event.into_iter().fold(scene, |scene, (state, at)| scene.event(state, at));
        scene = renewed.into_iter().fold(scene, Scene::renewed);
        scene.node = NodeFacts { karpenter, ignored, created: ago(created), ..scene.node };
        scene.instance = scene.instance.map(|instance| Instance { can_hibernate, ..instance });
        scene.with(|it| it.settings.stopped = stopped)
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(20_000))]

    #[test]
    fn no_facts_lead_to_fencing_or_deleting_a_machine_that_may_be_on(earlier in any_scene(), scene in any_scene()) {
        let scene = scene.with(|it| it.node.marks = earlier.marked(300).node.marks);
        let state = scene.instance.map(|instance| instance.state);
        match scene.action() {
            Action::Fence => prop_assert_eq!(state, Some(Stopped)),
            Action::Remove => prop_assert!(state == Some(Terminated) || (state == Some(Stopped) && !scene.node.karpenter)),
            Action::DeleteUnfenced => prop_assert!(state.is_none() && !scene.node.karpenter),
            _ => return Ok(()),
        }
        prop_assert!(!scene.node.ignored);
    }
}
