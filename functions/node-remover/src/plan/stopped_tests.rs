use steward_core::config::WhenStopped;
use steward_core::instance::State::*;
use steward_core::marks::PodScope::{self, *};
use steward_core::{Cause, Failure, Result};
use steward_nodes::node::Readiness;
use steward_nodes::pods::{Controller, Deletion, PodFacts};

use super::scene::*;
use super::{Fence, stopped};
use crate::facts::{ReplacementFacts, Replicas};

fn scope(scene: &Scene) -> PodScope {
    scene.fence().scope
}

fn reason_to_stay(
    pod: &PodFacts,
    scope: PodScope,
    replacement: Option<&Result<ReplacementFacts>>,
) -> Option<&'static str> {
    let fence = Fence {
        scope,
        ..ec2_says(Stopped).fence()
    };
    stopped::reason_to_stay(pod, &fence, replacement, NOW)
}

fn alone(scene: Scene) -> Scene {
    scene.with(|it| it.has_live_peer = false)
}

#[test]
fn the_scope_follows_from_the_other_nodes_and_from_a_hang_before_the_stop() {
    assert_eq!(scope(&ec2_says(Stopped)), Stateful);
    assert_eq!(scope(&stopped_after_a_hang()), Replaceable);
    assert_eq!(scope(&alone(ec2_says(Stopped))), Nothing);
    assert_eq!(scope(&alone(stopped_after_a_hang())), Nothing);
}

#[test]
fn a_node_that_fell_silent_during_a_slow_stop_had_not_hung() {
    let silent = |seconds| {
        move |it: &mut Scene| {
            it.node.readiness = Readiness::Silent {
                since: ago(seconds),
            }
        }
    };
    let stopping = ec2_says(Stopping).event(Stopping, 200).marked(199);
    let stopped = stopping.then(Stopped).event(Stopped, 0);
    assert_eq!(scope(&stopped.clone().with(silent(150))), Stateful);
    assert_eq!(scope(&stopped.with(silent(201))), Replaceable);
    let with_the_first_event_lost = ec2_says(Stopped).event(Stopped, 0);
    assert_eq!(
        scope(&with_the_first_event_lost.with(silent(201))),
        Stateful
    );
}

#[test]
fn a_node_that_has_been_silent_since_an_earlier_stop_had_not_hung() {
    let started_briefly =
        stopped_after_a_hang().with(|it| it.instance.as_mut().unwrap().launched = ago(30));
    assert_eq!(scope(&started_briefly), Stateful);
}

#[test]
fn the_scope_only_becomes_more_cautious_until_the_machine_has_run_again() {
    let with_a_peer = |it: &mut Scene| it.has_live_peer = true;
    let night = alone(ec2_says(Stopped).marked(600)).marked(300);
    let morning = night.with(with_a_peer);
    assert_eq!(scope(&morning), Nothing);
    let restarted = morning.with(|it| it.instance.as_mut().unwrap().launched = ago(100));
    assert_eq!(scope(&restarted), Stateful);

    let fenced = ec2_says(Stopped).marked(10);
    let hang = stopped_after_a_hang().with(|it| it.node.marks = fenced.node.marks);
    assert_eq!(scope(&hang), Stateful);
}

#[test]
fn a_termination_or_the_setting_delete_has_no_scope() {
    let night = alone(ec2_says(Stopped)).marked(300);
    assert_eq!(scope(&night.clone().then(Terminated)), Replaceable);
    let deleting = night.with(|it| it.settings.stopped = WhenStopped::Delete);
    assert_eq!(scope(&deleting), Replaceable);
    assert_eq!(
        scope(&deleting.with(|it| it.node.karpenter = true)),
        Replaceable
    );
}

fn replacement(has_destination: bool, not_ready: Option<&[&str]>) -> Result<ReplacementFacts> {
    let replicas = not_ready.map(|names| Replicas {
        not_ready: names.iter().map(ToString::to_string).collect(),
        ..Default::default()
    });
    Ok(ReplacementFacts {
        has_usable_claims: true,
        has_destination,
        replicas,
        are_webhooks_up: true,
    })
}

#[test]
fn a_healthy_machine_loses_only_the_pods_that_a_move_helps() {
    let db = with_volume(pod("db", Controller::StatefulSet("db".into())));
    let scratch = PodFacts {
        ephemeral_claims: vec!["db-scratch".into()],
        ..db.clone()
    };
    let cache = PodFacts {
        has_data_on_node: true,
        ..db.clone()
    };
    let (operated, web) = (
        with_volume(pod("db", Controller::Other)),
        pod("web", Controller::ReplicaSet),
    );
    let good = || replacement(true, Some(&[]));
    let refused = Err(Failure::new(Cause::MissingRbac, ""));
    for (pod, replacement, words) in [
        (&db, good(), None),
        (&cache, good(), None),
        (&operated, replacement(true, None), None),
        (&web, good(), Some("no persistent volume")),
        (&scratch, good(), Some("ephemeral volume")),
        (&db, replacement(false, None), Some("can reach its volumes")),
        (&db, replacement(true, Some(&["db-1"])), Some("not Ready")),
        (
            &db,
            replacement(true, None),
            Some("would not create it again"),
        ),
        (
            &db,
            good().map(|it| ReplacementFacts {
                are_webhooks_up: false,
                ..it
            }),
            Some("admission webhook"),
        ),
        (&db, refused, Some("a right is missing")),
    ] {
        let reason = reason_to_stay(pod, Stateful, Some(&replacement));
        assert_eq!(reason.is_some(), words.is_some(), "{reason:?}");
        assert!(
            reason.unwrap_or("").contains(words.unwrap_or("")),
            "{reason:?}"
        );
        assert!(reason_to_stay(pod, Nothing, Some(&replacement)).is_some());
        assert_eq!(reason_to_stay(pod, Replaceable, None), None);
    }
}

#[test]
fn a_pod_leaves_a_healthy_machine_only_in_the_first_minute() {
    let (db, replacement) = (
        with_volume(pod("db", Controller::Other)),
        replacement(true, None),
    );
    let goes = |fenced_ago| {
        let fence = ec2_says(Stopped).marked(fenced_ago).fence();
        stopped::reason_to_stay(&db, &fence, Some(&replacement), NOW).is_none()
    };
    assert!(goes(60) && !goes(61));
}

#[test]
fn a_deletion_that_has_begun_is_finished_in_every_scope() {
    let evicted = PodFacts {
        deletion: Deletion::Begun,
        ..pod("web", Controller::ReplicaSet)
    };
    for scope in [Nothing, Stateful, Replaceable] {
        assert_eq!(reason_to_stay(&evicted, scope, None), None);
    }
}
