//! The pods of a terminated machine whose Node has been deleted, and an empty Node that was left.

use jiff::Timestamp;
use steward_core::Outcome;
use steward_core::config::NodeSettings;
use steward_core::marks::OwnTaint;
use steward_nodes::marks::taint;
use steward_nodes::node::{EMPTY_NODE_LABEL, IGNORE_LABEL, NodeFacts};
use steward_nodes::pods::{Controller, PodFacts};

use super::decide::ADOPTION_FIX;
use super::deletions::{ForceDeletes, is_urgent};
use super::evidence::CLOCK_SKEW;
use super::injectors::{self, Departure};
use super::orphaned_volumes::OrphanedVolumes;
use super::pod_actions::{PodAction, pod_action};
use super::removal::MIN_DELAY;
use super::step::{NameUse, Orphans, PodPlans, Step};
use crate::facts::{Lease, Workloads};

pub fn orphaned(
    orphans: &Orphans,
    workloads: &Workloads,
    settings: &NodeSettings,
    now: Timestamp,
) -> PodPlans {
    // The attachments stay too: the `terminated` event, or the next sweep, finds this target by
    // them.
    if orphans.name == NameUse::Unknown {
        let reason = "the Node has been deleted, but its Lease has yet to show that no kubelet uses its name";
        return PodPlans {
            urgent: Vec::new().into(),
            if_blocked: Vec::new().into(),
            others: Vec::new().into(),
            staying: vec![Step::report(Outcome::Kept, reason)].into(),
        };
    }
    let is_unused = orphans.name == NameUse::Unused;
    let to_delete = deletable_orphans(if is_unused { &workloads.pods } else { &[] });
    let frees_volumes = to_delete.iter().any(|pod| !pod.claims.is_empty());
    let volumes =
        OrphanedVolumes::plan(orphans, workloads.unused_name.as_ref(), frees_volumes, now);

    // A fence leaves some pods for after the Node's deletion, so those show no lost race.
    let fence = taint(OwnTaint::OutOfService);
    let missed_a_pod = to_delete
        .iter()
        .any(|pod| pod.controller != Controller::Node && !pod.tolerates(&fence));
    let missed_a_volume = !volumes.to_delete.is_empty() && !frees_volumes;
    let is_lost = !orphans.was_removed_by_us && (missed_a_pod || missed_a_volume);
    let reason = if is_lost {
        "the Node was deleted before it was fenced"
    } else {
        "EC2 says terminated, and the Node has gone"
    };

    let departure = to_delete.first().zip(orphans.awaits_injectors_since);
    let departure = departure.map(|(pod, since)| Departure::from_deleted_node(&pod.node, since));
    let awaited = injectors::awaited(departure, is_deletable, &workloads.injectors, now);
    let (waiting, due): (Vec<_>, Vec<_>) = to_delete
        .iter()
        .partition(|pod| injectors::must_wait(pod, &awaited));
    let (urgent, others): (Vec<&PodFacts>, Vec<_>) =
        due.into_iter().partition(|pod: &&PodFacts| is_urgent(pod));
    let deletes = ForceDeletes {
        workloads,
        settings,
        reason,
        may_start: false,
        awaits_webhooks: orphans.is_recent,
    };
    if !waiting.is_empty() {
        // The attachments stay until their pods are deleted. The empty Node doesn't wait: the injector
        // may need a volume, and once Kubernetes has collected the pods, this target may not be found.
        let mut first = deletes.of(&urgent);
        first.extend(volumes.empty_node);
        return PodPlans {
            urgent: first.into(),
            if_blocked: Vec::new().into(),
            others: deletes.of(&others).into(),
            staying: injectors::wait(&awaited, &waiting, reason).into(),
        };
    }
    // The empty Node frees only the volumes that no pod uses, so it needn't wait for every pod.
    let may_free_others = urgent.len() > 1 || !frees_volumes;
    let if_blocked = volumes.empty_node.clone().filter(|_| may_free_others);
    // Pods first: Kubernetes would attach the volume of one that is still there again.
    let mut first = deletes.of(&urgent);
    first.extend(volumes.steps());
    let others = deletes.of(&others);
    let mut staying = Vec::new();
    if is_lost {
        first.insert(0, Step::report(Outcome::RaceLost, reason));
    } else if first.is_empty() && others.is_empty() {
        let reason = "the Node has been deleted, and blocks no pod or volume";
        staying.push(Step::report(Outcome::Gone, reason));
    }
    // The race is not reported as lost if the pods turn out to be another machine's.
    if !to_delete.is_empty() {
        first.insert(0, Step::RECHECK);
    }
    PodPlans {
        urgent: first.into(),
        if_blocked: Vec::from_iter(if_blocked).into(),
        others: others.into(),
        staying: staying.into(),
    }
}

/// For an empty Node that is still there, after a crash or a change between its two writes.
/// An event finds it only through the attachments. Once those are gone, it is left to the sweep.
pub fn existing_empty_node(node: &NodeFacts, has_lease: bool, lease: Option<Lease>) -> Vec<Step> {
    if node.ignored {
        let reason = format!("the Node has the label {IGNORE_LABEL}");
        vec![Step::report(Outcome::Kept, reason)]
    } else if !is_untouched(node, has_lease, lease) {
        let reason = format!(
            "a machine has adopted this Node, which has the label {EMPTY_NODE_LABEL} and takes \
             no pods. {ADOPTION_FIX}"
        );
        vec![Step::report(Outcome::AdoptedEmptyNode, reason)]
    } else {
        // The volumes that it was created for may still need freeing.
        let (uid, version) = (node.uid.clone(), node.version.clone());
        vec![
            Step::DeleteEmptyNode { uid, version },
            Step::requeue(MIN_DELAY),
        ]
    }
}

/// A kubelet whose Node is deleted never registers again, so an empty Node is kept on any sign of a
/// kubelet.
pub fn is_untouched(node: &NodeFacts, has_lease: bool, lease: Option<Lease>) -> bool {
    let is_renewed = lease.is_some_and(|lease| lease.renewed > node.created + CLOCK_SKEW);
    !(node.has_kubelet || has_lease || is_renewed)
}

/// The pods to delete, of those that are left under a deleted Node's name.
pub fn deletable_orphans(pods: &[PodFacts]) -> Vec<&PodFacts> {
    pods.iter().filter(|pod| is_deletable(pod)).collect()
}

fn is_deletable(pod: &PodFacts) -> bool {
    pod_action(pod, None) == PodAction::Delete
}
