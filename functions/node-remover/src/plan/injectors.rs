//! A sidecar injector that died with the Node is replaced before the other pods are. Its webhook
//! fails open, so a pod that was created meanwhile would never get its sidecar.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::{Deletion, PodFacts};
use steward_nodes::webhooks::WebhookService;

use super::evidence::CLOCK_SKEW;
use super::step::Step;

/// Enough to pull an image and pass a readiness probe.
pub const MAX_WAIT: SignedDuration = SignedDuration::from_mins(1);
pub const POLL_INTERVAL: Duration = Duration::from_secs(3);

/// The Node that the pods are leaving, and since when.
pub struct Departure<'a> {
    node: &'a str,
    /// The wait counts from here.
    since: Timestamp,
    /// A backend that was created after this is a replacement.
    down_at: Timestamp,
}

impl<'a> Departure<'a> {
    pub fn from_marked_node(node: &'a NodeFacts) -> Option<Self> {
        let mark = node.marks.remover.as_ref()?;
        Some(Self {
            node: &node.name,
            since: mark.at,
            down_at: mark.down_at.unwrap_or(mark.at),
        })
    }

    /// The mark went with the Node, so a backend that was created up to [`MAX_WAIT`] before `since`
    /// counts as a replacement.
    pub fn from_deleted_node(node: &'a str, since: Timestamp) -> Self {
        Self {
            node,
            since,
            down_at: since - MAX_WAIT,
        }
    }
}

/// The injectors that have no Ready backend elsewhere, and are about to get one. `is_leaving` says
/// which pods leave the Node.
pub fn awaited<'a>(
    departure: Option<Departure<'_>>,
    is_leaving: impl Fn(&PodFacts) -> bool,
    injectors: &'a [WebhookService],
    now: Timestamp,
) -> Vec<&'a WebhookService> {
    let Some(departure) = departure.filter(|it| now < it.since + MAX_WAIT) else {
        return Vec::new();
    };
    let is_here = |pod: &PodFacts| pod.node == departure.node;
    let is_coming = |pod: &PodFacts| match is_here(pod) {
        true => is_leaving(pod),
        false => {
            pod.created + CLOCK_SKEW >= departure.down_at
                && !pod.unschedulable
                && pod.deletion == Deletion::NotAsked
        }
    };
    let is_awaited = |service: &&WebhookService| {
        let backends = || service.backends.iter();
        !backends().any(|pod| pod.is_serving() && !is_here(pod)) && backends().any(is_coming)
    };
    injectors.iter().filter(is_awaited).collect()
}

/// The injector's replacement may itself need a critical pod, such as DNS.
pub fn must_wait(pod: &PodFacts, awaited: &[&WebhookService]) -> bool {
    let mut backends = awaited.iter().flat_map(|service| &service.backends);
    !awaited.is_empty() && !pod.critical && !backends.any(|backend| backend.uid == pod.uid)
}

/// The steps for the pods that are `waiting`, and will be deleted for this `reason`.
pub fn wait(awaited: &[&WebhookService], waiting: &[&PodFacts], reason: &str) -> Vec<Step> {
    let Some(service) = awaited.first().filter(|_| !waiting.is_empty()) else {
        return Vec::new();
    };
    let why = format!(
        "waiting for a new backend of the webhook {}, so that pods get their sidecars",
        service.name
    );
    vec![
        Step::postpone(waiting, reason),
        Step::wait(POLL_INTERVAL, why),
    ]
}

#[cfg(test)]
mod tests {
    use steward_core::instance::State::Terminated;
    use steward_nodes::pods::Controller;

    use super::*;
    use crate::plan::pod_actions::{PodAction, pod_action};
    use crate::plan::scene::*;

    #[test]
    fn pods_wait_only_for_an_injector_that_is_on_its_way_to_another_node() {
        let backend = |node: &str, ready, age| PodFacts {
            node: node.into(),
            ready,
            created: ago(age),
            ..pod("injector", Controller::ReplicaSet)
        };
        let waits = |fenced_ago, backends| {
            let scene = ec2_says(Terminated).with(|it| it.node.name = "dead".into());
            let injectors = [WebhookService {
                name: String::new(),
                backends,
            }];
            let fence = scene.marked(fenced_ago).fence();
            let is_leaving = |pod: &PodFacts| pod_action(pod, Some(&fence)) == PodAction::Delete;
            let departure = Departure::from_marked_node(&fence.node);
            let awaited = awaited(departure, is_leaving, &injectors, NOW);
            assert!(!must_wait(&backend("dead", true, HOUR), &awaited));
            must_wait(&pod("db", Controller::Other), &awaited)
        };
        let dead = || backend("dead", true, HOUR);
        assert!(waits(0, vec![dead()]) && waits(59, vec![backend("other", false, 58)]));
        assert!(!waits(60, vec![backend("other", false, 59)]));
        assert!(!waits(0, vec![dead(), backend("other", true, HOUR)]));
        assert!(!waits(0, vec![backend("other", false, HOUR)]));
        let stranded = PodFacts {
            unschedulable: true,
            ..backend("", false, 5)
        };
        assert!(!waits(5, vec![stranded]) && !waits(0, vec![tolerating(dead(), None, None)]));
    }
}
