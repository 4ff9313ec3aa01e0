//! Which pods are deleted while their machine shuts down. A terminating pod leaves its Services and
//! load balancers at once, and a ReplicaSet replaces it. Its containers may still be running, so each
//! deletion is graceful.
//!
//! `shutting-down` lasts about a minute, or ten on bare metal. If the kubelet is already gone,
//! Services would keep sending requests to its pods until the Node is NotReady. Pods are deleted
//! rather than evicted, since a PodDisruptionBudget can't keep the machine up.

use jiff::Timestamp;
use steward_core::config::NodeSettings;
use steward_core::marks::OwnTaint;
use steward_nodes::marks::taint;
use steward_nodes::pods::{Controller, Deletion, PodFacts};

use super::deletions::{after_a_recheck, is_urgent};
use super::injectors::{self, Departure};
use super::step::{Disruption, PodDeletion, PodPlans, Shutdown};
use crate::facts::Workloads;

pub fn shutting_down(
    shutdown: &Shutdown,
    workloads: &Workloads,
    settings: &NodeSettings,
    now: Timestamp,
) -> PodPlans {
    let moves = |pod: &PodFacts| can_move(pod, shutdown);
    let departure = Departure::from_marked_node(&shutdown.node);
    let awaited = injectors::awaited(departure, moves, &workloads.injectors, now);
    let pods = workloads.pods.iter();
    let (waiting, due): (Vec<_>, Vec<_>) = pods
        .filter(|pod| moves(pod) && pod.deletion == Deletion::NotAsked)
        .partition(|pod| injectors::must_wait(pod, &awaited));
    let (urgent, others): (Vec<_>, Vec<_>) = due.into_iter().partition(|pod| is_urgent(pod));

    let gracefully = |pod: &PodFacts| PodDeletion {
        pod: pod.clone(),
        releases: Vec::new(),
        disruption: Disruption::Skip,
        // With zero, the API server would delete the pod without waiting for its kubelet.
        grace_seconds: pod.grace_seconds.max(1).try_into().unwrap_or(u32::MAX),
        awaits_webhooks: now < shutdown.since + settings.volume_wait,
    };
    let delete = |pods: Vec<&PodFacts>| {
        let deletions = pods.into_iter().map(gracefully).collect();
        after_a_recheck(Vec::new(), deletions, &shutdown.reason).into()
    };
    PodPlans {
        urgent: delete(urgent),
        if_blocked: Vec::new().into(),
        others: delete(others),
        staying: injectors::wait(&awaited, &waiting, &shutdown.reason).into(),
    }
}

fn can_move(pod: &PodFacts, shutdown: &Shutdown) -> bool {
    let has_lasting_data =
        pod.persistent_claims().next().is_some() || pod.has_inline_network_storage;
    let is_replaced_safely = match pod.controller {
        Controller::None | Controller::Node | Controller::Job => false,
        // Its replacement waits until the kubelet, or `terminated`, confirms that it has stopped.
        Controller::StatefulSet(_) => true,
        // The replacement would be a second writer on a shared file system.
        Controller::ReplicaSet | Controller::Other => !has_lasting_data,
    };
    // A pod that arrived after the taint has the Node's name in its template.
    let would_return = pod.tolerates(&taint(OwnTaint::Unavailable)) || pod.created > shutdown.since;
    is_replaced_safely && pod.always_restarts && !pod.is_done() && !would_return
}

#[cfg(test)]
mod tests {
    use steward_core::instance::State::ShuttingDown;

    use super::*;
    use crate::plan::scene::*;
    use crate::plan::{DeadMachine, Step};

    /// The grace period with which the pod is deleted, if it is.
    fn grace(pod: PodFacts) -> Option<u32> {
        let scene = ec2_says(ShuttingDown).marked(10);
        let Some(DeadMachine::ShuttingDown(shutdown)) = scene.node_plan().1 else {
            panic!("its pods stay")
        };
        let workloads = Workloads {
            pods: vec![pod],
            ..Default::default()
        };
        let plans = shutting_down(&shutdown, &workloads, &scene.settings, NOW);
        match &[plans.urgent.steps, plans.others.steps].concat()[..] {
            [] => None,
            [Step::Recheck { .. }, Step::DeletePods { pods, .. }] => Some(pods[0].grace_seconds),
            steps => panic!("{steps:?}"),
        }
    }

    fn web(change: impl FnOnce(&mut PodFacts)) -> PodFacts {
        let mut web = pod("web", Controller::ReplicaSet);
        change(&mut web);
        web
    }

    #[test]
    fn only_a_pod_that_is_replaced_elsewhere_and_by_no_second_writer_moves() {
        let stateful = || pod("db", Controller::StatefulSet("db".into()));
        let ephemeral = with_volume(web(|it| it.ephemeral_claims = vec!["web".into()]));
        for pod in [
            web(|_| ()),
            with_volume(stateful()),
            pod("operated", Controller::Other),
            ephemeral,
        ] {
            assert!(grace(pod.clone()).is_some(), "{pod:?}");
        }
        for pod in [
            pod("bare", Controller::None),
            pod("agent", Controller::Node),
            pod("job", Controller::Job),
            with_volume(web(|_| ())),
            with_volume(pod("operated", Controller::Other)),
            web(|it| it.has_inline_network_storage = true),
            web(|it| it.always_restarts = false),
            web(|it| it.finished = true),
            web(|it| it.deletion = Deletion::Begun),
            web(|it| it.created = ago(9)),
            tolerating(stateful(), None, Some("NoSchedule")),
        ] {
            assert_eq!(grace(pod.clone()), None, "{pod:?}");
        }
    }

    #[test]
    fn the_grace_period_is_the_pods_own_but_never_zero() {
        let given = [-1, 0, 1, 600, i64::MAX].map(|own| grace(web(|it| it.grace_seconds = own)));
        assert_eq!(given, [1, 1, 1, 600, u32::MAX].map(Some));
    }
}
