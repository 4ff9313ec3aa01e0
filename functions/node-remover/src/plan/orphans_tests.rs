use steward_core::instance::InstanceId;
use steward_core::instance::State::*;
use steward_core::{Cause, Failure};
use steward_nodes::attachments::Attachment;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::{Controller, PodFacts};
use steward_nodes::webhooks::WebhookService;

use super::outline::*;
use super::scene::*;
use super::{DeadMachine, NameUse, node};
use crate::facts::{Namesakes, Registration, Workloads};

#[test]
fn an_empty_node_is_made_only_if_nobody_else_may_use_the_name() {
    let plan = |name, other_instances| after_a_lost_race(name, other_instances, vec![db(), web()]);
    let (none, one) = (
        Ok(Vec::new()),
        Ok(Vec::from_iter(InstanceId::parse("i-0123abcd"))),
    );
    let unknown = Err(Failure::new(Cause::Unavailable, "internal error"));
    assert_eq!(
        plan(NameUse::Unused, none.clone()),
        "recheck, RaceLost, recheck, delete db, empty node, detach db | recheck, delete web"
    );
    for (name, other_instances) in [(NameUse::Unused, one), (NameUse::Unused, unknown)] {
        assert_eq!(
            plan(name, other_instances),
            "recheck, RaceLost, recheck, delete db, NoEmptyNode, detach db | recheck, delete web"
        );
    }
    assert_eq!(plan(NameUse::Unknown, none.clone()), " | Kept");
    assert_eq!(plan(NameUse::Taken, none), "RaceLost, detach db | ");
}

#[test]
fn pods_and_their_attachments_wait_for_an_injector_that_is_on_its_way() {
    let plan = |backend, pods| {
        let injectors = vec![WebhookService {
            name: String::new(),
            backends: vec![backend],
        }];
        let workloads = Workloads {
            injectors,
            ..workloads(pods)
        };
        orphan_steps(NameUse::Unused, Ok(Vec::new()), workloads, volume("db"))
    };
    let dead = || pod("injector", Controller::ReplicaSet);
    let starting = |age| PodFacts {
        node: "other".into(),
        ready: false,
        created: ago(age),
        ..dead()
    };
    assert_eq!(
        plan(dead(), vec![dead(), db()]),
        "empty node | recheck, delete injector, later db, await 3s"
    );
    assert_eq!(
        plan(starting(55), vec![db()]),
        "empty node | later db, await 3s"
    );
    assert!(plan(starting(HOUR), vec![db()]).ends_with("delete db, empty node, detach db | "));
    // The injector's own volume must move before it can be Ready.
    assert_eq!(
        plan(with_volume(dead()), vec![with_volume(dead()), db()]),
        "recheck, delete injector, empty node | later db, await 3s"
    );
}

#[test]
fn a_lease_that_outlives_the_death_shows_that_the_name_is_in_use() {
    let name = |scene: Scene| {
        let mut facts = scene.facts();
        facts.node_and_lease.registration = Registration::Gone;
        let Some(DeadMachine::Orphaned(orphans)) = node(&facts, &scene.settings, NOW).1 else {
            panic!()
        };
        orphans.name
    };
    let died = ec2_says(Terminated).event(Terminated, 20);
    assert_eq!(name(died.clone().renewed(21)), NameUse::Unused);
    let just_died = ec2_says(Terminated).event(Terminated, 0);
    assert_eq!(name(just_died.clone().renewed(1)), NameUse::Unused);
    let with_namesake = just_died.with(|it| it.namesakes = Namesakes::Possible);
    assert_eq!(name(with_namesake.clone().renewed(14)), NameUse::Unknown);
    assert_eq!(name(with_namesake.renewed(15)), NameUse::Unused);
    assert_eq!(name(died.clone().renewed(1)), NameUse::Taken);
    assert_eq!(name(died.clone().sweep().renewed(1)), NameUse::Unknown);
    assert_eq!(name(died.sweep().renewed(60)), NameUse::Unused);
}

#[test]
fn an_empty_node_that_was_left_is_cleared_unless_a_kubelet_has_touched_it() {
    let plan = |has_kubelet, has_lease, renewed_ago| {
        let scene = ec2_says(None).renewed(renewed_ago);
        let mut facts = scene.facts();
        let empty = NodeFacts {
            has_kubelet,
            created: ago(60),
            ..Default::default()
        };
        facts.node_and_lease.registration = Registration::Empty {
            node: empty.into(),
            has_lease,
        };
        outline(&node(&facts, &scene.settings, NOW).0.steps)
    };
    assert_eq!(plan(false, false, 70), "clear, await 200ms");
    for touched in [
        plan(true, false, 70),
        plan(false, true, 70),
        plan(false, false, 1),
    ] {
        assert_eq!(touched, "AdoptedEmptyNode");
    }
}

#[test]
fn an_attachment_is_not_deleted_while_kubernetes_may_be_waiting_for_the_attach() {
    let plan = |attaching, age, pods| {
        let attachment = Attachment {
            attaching,
            changed: ago(age),
            ..volume("db")
        };
        orphan_steps(NameUse::Unused, Ok(Vec::new()), workloads(pods), attachment)
    };
    assert!(plan(true, 1, vec![db()]).ends_with("delete db, empty node, await 3s | "));
    assert_eq!(plan(true, 119, vec![]), "await 3s | ");
    assert_eq!(plan(false, 7, vec![]), "empty node, await 3s | ");
    for settled in [plan(true, 120, vec![]), plan(false, 8, vec![])] {
        assert_eq!(settled, "RaceLost, empty node, detach db | ");
    }
}

#[test]
fn a_throttled_search_for_namesakes_is_repeated_before_the_volumes_take_the_slow_way() {
    let steps = after_a_lost_race(NameUse::Unused, Err(Failure::throttle("busy")), vec![db()]);
    assert!(steps.ends_with("delete db, await 3s | "), "{steps}");

    let died = ec2_says(Terminated).event(Terminated, 0).renewed(1);
    let wait = |namesakes| {
        outline(
            &died
                .clone()
                .with(|it| it.namesakes = namesakes)
                .node_plan()
                .0
                .steps,
        )
    };
    assert_eq!(wait(Namesakes::Unknown), "mark Noted, await 3s");
    assert_eq!(wait(Namesakes::Possible), "mark Noted, await 14s");
}
