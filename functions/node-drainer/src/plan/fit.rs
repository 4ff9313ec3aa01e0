//! Asks placement where the replacements of a Node's pods could run.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use steward_nodes::placement::{NodeChange, Placement, Snapshot};
use steward_nodes::pods::{Controller, Deletion, PodFacts};
use steward_nodes::stateful_sets::Siblings;
use steward_nodes::webhooks::WebhookService;

use super::pods::{Fit, is_movable};
use super::signal::Notice;

/// By the pod's UID.
pub type Fits = HashMap<String, Fit>;

/// Whether a controller may yet create a replacement for this pod, on any Node. A ReplicaSet has
/// already replaced a pod that is terminating.
pub fn may_be_replaced(pod: &PodFacts) -> bool {
    match pod.controller {
        Controller::None | Controller::Node => false,
        Controller::ReplicaSet if pod.deletion != Deletion::NotAsked => false,
        _ => !pod.finished,
    }
}

/// Whether a decision depends on where this pod fits. Placement lists the whole cluster, so it
/// is not read for a Node of Jobs and bare pods, unless that Node `is_cordoned` and may strand them.
pub fn needs_fit(pod: &PodFacts, is_cordoned: bool, notice: &Notice, now: Timestamp) -> bool {
    let may_be_stopped = notice.stop().is_some() && !pod.claims.is_empty();
    may_be_replaced(pod) && (is_cordoned || may_be_stopped || is_movable(pod, notice, now))
}

/// What the replacements of a cluster's pods depend on, besides capacity.
#[derive(Default)]
pub struct Dependencies {
    pub webhooks: Vec<WebhookService>,
    /// By the UID of each movable pod of a StatefulSet. `None` if that would not create it again.
    pub siblings: HashMap<String, Option<Siblings>>,
}

/// Answers for one Node after another, so that no answer takes what an earlier one counts on.
pub struct Planner<'a> {
    snapshot: Snapshot,
    dependencies: Dependencies,
    due: &'a [String],
    /// Each Node so far, with the UIDs of its pods that are to move.
    moves: Vec<(String, Vec<String>)>,
    /// The StatefulSets of those pods, by namespace and name.
    moving_sets: HashSet<(String, String)>,
}

impl<'a> Planner<'a> {
    /// No pod is to move to the Nodes that are `due` for a drain.
    pub fn new(mut snapshot: Snapshot, dependencies: Dependencies, due: &'a [String]) -> Self {
        due.iter().for_each(|node| snapshot.cordon(node));
        Self {
            snapshot,
            dependencies,
            due,
            moves: Vec::new(),
            moving_sets: HashSet::new(),
        }
    }

    pub fn fits(&mut self, node: &str, pods: &[PodFacts], notice: &Notice, now: Timestamp) -> Fits {
        let mut found = Fits::new();
        let (mut moving, mut staying) = (Vec::new(), Vec::new());
        for pod in pods.iter().filter(|pod| may_be_replaced(pod)) {
            let uid = pod.uid.as_str();
            let obstacle = match self.tie(pod) {
                Some(tie) => Some(tie),
                None if !is_movable(pod, notice, now) => {
                    staying.push(uid);
                    continue;
                }
                None => self.obstacle(node, pod),
            };
            match obstacle {
                Some(obstacle) => _ = found.insert(uid.into(), obstacle),
                None => {
                    self.moving_sets.extend(stateful_set(pod));
                    moving.push(uid);
                }
            }
        }
        let together = moving.iter().zip(self.place(node, &moving));
        found.extend(together.map(|(uid, it)| (uid.to_string(), fit(it))));
        moving.retain(|uid| found[*uid] == Fit::OtherNode);
        // The owners of the others may replace them at any time, in the capacity that is left.
        let last = self.place(node, &[&staying[..], &moving].concat());
        let last = staying.iter().zip(last);
        found.extend(last.map(|(uid, it)| (uid.to_string(), fit(it))));

        moving.iter().for_each(|uid| self.snapshot.evict(uid));
        let moving: Vec<_> = moving.into_iter().map(String::from).collect();
        if !moving.is_empty() && !self.earlier_moves_still_fit() {
            let why = "it could take the capacity that another Node's pods are moving to";
            found.extend(
                moving
                    .into_iter()
                    .map(|uid| (uid, Fit::Undecided(why.into()))),
            );
        } else {
            self.moves.push((node.into(), moving));
        }
        found
    }

    fn place(&self, node: &str, uids: &[&str]) -> Vec<Placement> {
        self.snapshot.place(node, NodeChange::Cordoned, uids)
    }

    fn earlier_moves_still_fit(&self) -> bool {
        self.moves.iter().all(|(node, uids)| {
            let answers = self.place(node, &Vec::from_iter(uids.iter().map(String::as_str)));
            answers
                .iter()
                .all(|it| matches!(it, Placement::Fits { .. }))
        })
    }

    fn tie(&self, pod: &PodFacts) -> Option<Fit> {
        let volume = self.snapshot.local_volume(&pod.uid);
        let by_volume = volume.map(|name| Fit::LocalVolume(name.into()));
        by_volume.or_else(|| self.snapshot.tie_to_node(&pod.uid).map(Fit::SameNode))
    }

    /// What keeps a pod even if no other moves. Such a pod doesn't compete with the others.
    fn obstacle(&self, node: &str, pod: &PodFacts) -> Option<Fit> {
        let is_leaving = pod.deletion != Deletion::NotAsked;
        let alone = fit(self.place(node, &[&pod.uid]).remove(0));
        let blocked = self
            .webhook_obstacle(pod)
            .or_else(|| self.replica_obstacle(pod).map(Fit::Blocked));
        blocked
            .filter(|_| !is_leaving)
            .or((alone != Fit::OtherNode).then_some(alone))
    }

    /// While a webhook is down, replacements are refused or lose their sidecars.
    fn webhook_obstacle(&self, pod: &PodFacts) -> Option<Fit> {
        let stays_up = |it: &PodFacts| it.is_serving() && !self.due.contains(&it.node);
        let is_last_backend = |service: &&WebhookService| {
            service.backends.iter().any(|it| it.uid == pod.uid)
                && !service.backends.iter().any(stays_up)
        };
        let is_down =
            |service: &&WebhookService| !service.backends.iter().any(PodFacts::is_serving);
        let webhooks = || self.dependencies.webhooks.iter();
        let last = webhooks().find(is_last_backend);
        last.map(|it| Fit::LastBackend(it.name.clone()))
            .or_else(|| {
                let why = format!(
                    "the webhook {} has no Ready backend",
                    webhooks().find(is_down)?.name
                );
                Some(Fit::Blocked(why))
            })
    }

    /// A StatefulSet creates a pod only once those before it are Ready, and a quorum that loses two
    /// members may never be.
    fn replica_obstacle(&self, pod: &PodFacts) -> Option<String> {
        let set = stateful_set(pod)?;
        let Some(Some(siblings)) = self.dependencies.siblings.get(&pod.uid) else {
            return Some("its StatefulSet would not create it again".into());
        };
        let mut replicas = siblings.replicas.iter();
        match replicas.find(|(_, it)| !it.as_ref().is_some_and(PodFacts::is_serving)) {
            Some((name, _)) => Some(format!("the replica {name} is not Ready")),
            None => self
                .moving_sets
                .contains(&set)
                .then(|| "another replica moves first".into()),
        }
    }
}

fn stateful_set(pod: &PodFacts) -> Option<(String, String)> {
    match &pod.controller {
        Controller::StatefulSet(name) => Some((pod.namespace.clone(), name.clone())),
        _ => None,
    }
}

/// For a cluster that could not be listed.
pub fn unread(pods: &[PodFacts]) -> Fits {
    let unread = |pod: &PodFacts| (pod.uid.clone(), Fit::Unread);
    pods.iter().map(unread).collect()
}

fn fit(placement: Placement) -> Fit {
    match placement {
        Placement::Fits { .. } => Fit::OtherNode,
        Placement::Nowhere(why) => Fit::Nowhere(why.to_string()),
        Placement::Undecided(why) => Fit::Undecided(why.to_string()),
    }
}
