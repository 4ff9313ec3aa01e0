//! Asks placement where the replacements of a Node's pods could run.

use std::collections::HashMap;

use jiff::Timestamp;
use steward_nodes::placement::{NodeFate, Placement, Snapshot};
use steward_nodes::pods::{Controller, Deletion, PodFacts};
use steward_nodes::webhooks::WebhookService;

use super::kinds::Notice;
use super::pods::{Destination, is_movable};

/// By the pod's UID.
pub type Destinations = HashMap<String, Destination>;

/// Whether a controller may yet create a pod in this one's place, and on any Node. A ReplicaSet has
/// already replaced a pod that is terminating.
pub fn may_be_replaced(pod: &PodFacts) -> bool {
    match pod.controller {
        Controller::None | Controller::Node => false,
        Controller::ReplicaSet if pod.deletion != Deletion::NotAsked => false,
        _ => !pod.finished,
    }
}

/// Whether a decision depends on this pod's destination. Placement lists the whole cluster, so it
/// is not read for a Node of Jobs and bare pods, unless that Node `is_cordoned` and may strand them.
pub fn needs_destination(
    pod: &PodFacts,
    is_cordoned: bool,
    notice: &Notice,
    now: Timestamp,
) -> bool {
    let may_meet_a_stop = notice.stop().is_some() && !pod.claims.is_empty();
    may_be_replaced(pod) && (is_cordoned || may_meet_a_stop || is_movable(pod, notice, now))
}

/// In the `snapshot`, every Node that is due for a drain must be cordoned. The pods that can
/// move are evicted from it, so that the next Node's pods don't count on the same room.
pub fn destinations(
    snapshot: &mut Snapshot,
    node: &str,
    pods: &[PodFacts],
    last_backends: &Destinations,
    notice: &Notice,
    now: Timestamp,
) -> Destinations {
    let mut found = Destinations::new();
    let (mut moving, mut staying) = (Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| may_be_replaced(pod)) {
        match snapshot.pinned_volume(&pod.uid) {
            Some(name) => _ = found.insert(pod.uid.clone(), Destination::LocalVolume(name.into())),
            None if let Some(last) = last_backends.get(&pod.uid) => {
                _ = found.insert(pod.uid.clone(), last.clone())
            }
            None if is_movable(pod, notice, now) => moving.push(pod.uid.as_str()),
            None => staying.push(pod.uid.as_str()),
        }
    }
    let place = |uids: &[&str]| snapshot.place(node, NodeFate::Cordoned, uids).into_iter();
    let mut record = |uid: &str, placement| {
        let fits = matches!(placement, Placement::Fits { .. });
        found.insert(uid.into(), destination(placement));
        fits
    };
    // A pod that fits nowhere stays, so it doesn't compete with the others.
    let mut rivals = Vec::new();
    for (uid, placement) in moving.iter().zip(place(&moving)) {
        match placement {
            Placement::Nowhere(_) => _ = record(uid, placement),
            _ => rivals.push(*uid),
        }
    }
    let placed = rivals.iter().zip(place(&rivals));
    let evicted = placed.filter_map(|(uid, placement)| record(uid, placement).then_some(*uid));
    let evicted: Vec<_> = evicted.collect();
    // The owners of the others may replace them at any time, in the room that is left.
    let last = place(&[&staying[..], &evicted].concat());
    for (uid, placement) in staying.iter().zip(last) {
        record(uid, placement);
    }
    evicted.iter().for_each(|uid| snapshot.evict(uid));
    found
}

/// The backends of the webhooks that have no Ready one outside the Nodes that are `due`. While such a
/// pod moves, other replacements would be refused or lose their sidecars, and so might its own.
pub fn last_backends(webhooks: &[WebhookService], due: &[&str]) -> Destinations {
    let stays_up = |pod: &PodFacts| {
        pod.ready && pod.deletion == Deletion::NotAsked && !due.contains(&&*pod.node)
    };
    let at_risk = webhooks
        .iter()
        .filter(|it| !it.backends.iter().any(stays_up));
    let backends = at_risk.flat_map(|service| {
        let entry = |pod: &PodFacts| {
            (
                pod.uid.clone(),
                Destination::LastBackend(service.name.clone()),
            )
        };
        service.backends.iter().map(entry)
    });
    backends.collect()
}

/// For a cluster that could not be listed.
pub fn unread(pods: &[PodFacts]) -> Destinations {
    let unread = |pod: &PodFacts| (pod.uid.clone(), Destination::Unread);
    pods.iter().map(unread).collect()
}

fn destination(placement: Placement) -> Destination {
    match placement {
        Placement::Fits { .. } => Destination::OtherNode,
        Placement::Nowhere(why) => Destination::Nowhere(why.to_string()),
        Placement::Undecided(why) => Destination::Undecided(why.to_string()),
    }
}
