use std::time::Duration;

use steward_core::instance::State::*;
use steward_core::marks::OwnTaint;

use super::Step;
use super::decide::Action;
use super::scene::*;
use crate::facts::Namesakes;

const ADDRESS: &str = "ip-10-0-0-1.ec2.internal";

/// The `shutting-down` event came a minute ago, and was handled this much later.
fn terminated_after_a_mark(name: &str, delay: i64) -> Scene {
    let going_down = ec2_says(ShuttingDown).event(ShuttingDown, 60).with(|it| {
        it.node.name = name.into();
        it.node.machine = Some("ec2-uuid".into());
        it.namesakes = Namesakes::Possible;
    });
    let marked = going_down.marked(60 - delay);
    marked.then(Terminated).event(Terminated, 0).renewed(1)
}

fn with_a_namesake() -> Scene {
    let terminated = ec2_says(Terminated).event(Terminated, 0);
    terminated.with(|it| it.namesakes = Namesakes::Possible)
}

#[test]
fn where_another_machine_may_have_the_name_nothing_goes_until_the_lease_is_quiet() {
    assert_eq!(with_a_namesake().renewed(15).action(), Action::Remove);
    let (plan, dead) = with_a_namesake().renewed(4).node_plan();
    let [Step::Mark { marks, .. }, Step::Requeue { after, .. }] = &plan.steps[..] else {
        panic!("{plan:?}")
    };
    let keeps_pods_off = [OwnTaint::Unavailable, OwnTaint::NotATemplate];
    assert_eq!(marks.taints, keeps_pods_off.into());
    assert_eq!((*after, dead), (Duration::from_secs(11), None));
}

#[test]
fn a_lease_that_goes_on_being_renewed_ends_the_wait_in_a_hold() {
    let noted = with_a_namesake()
        .event(Terminated, 12)
        .renewed(13)
        .marked(11);
    assert_eq!(noted.clone().renewed(10).action(), Action::Note);
    let held = noted.renewed(0).marked(0);
    assert_eq!(
        (held.action(), held.node.marks.taints),
        (Action::Hold, [].into())
    );
}

#[test]
fn a_lease_does_not_grow_quiet_while_ec2_is_asked() {
    let scene = with_a_namesake().renewed(16);
    let mut facts = scene.facts();
    facts.node_and_lease.read_at = ago(6);
    assert_eq!(super::node(&facts, &scene.settings, NOW).1, None);
}

#[test]
fn only_a_prompt_mark_on_a_node_named_after_its_address_saves_the_wait() {
    assert_eq!(
        terminated_after_a_mark(ADDRESS, 10).action(),
        Action::Remove
    );
    assert_eq!(terminated_after_a_mark(ADDRESS, 11).action(), Action::Note);
    assert_eq!(terminated_after_a_mark("fixed", 0).action(), Action::Note);
}

#[test]
fn a_fence_is_not_taken_back_when_a_later_search_fails() {
    let fenced = ec2_says(Terminated)
        .event(Terminated, 1)
        .renewed(2)
        .marked(1);
    let later = fenced.with(|it| it.namesakes = Namesakes::Possible);
    assert_eq!(later.action(), Action::Remove);
}
