//! The pods and volumes of a terminated machine whose Node has been deleted, and the empty Node.
//!
//! Kubernetes' attach-detach controller remembers which volumes a deleted Node had in use, and
//! waits six minutes for a kubelet to release them. A new Node of that name replaces that memory.
//! So we create an empty one, and delete it at once.

use steward_core::Outcome;
use steward_core::config::NodeSettings;
use steward_core::marks::OwnTaint;
use steward_nodes::journal::Entry;
use steward_nodes::marks::taint;
use steward_nodes::node::{EMPTY_NODE_LABEL, IGNORE_LABEL, NodeFacts};
use steward_nodes::pods::{Controller, PodFacts};

use super::decide::ADOPTION_FIX;
use super::deletions::deletions;
use super::evidence::CLOCK_SKEW;
use super::pod_actions::{PodAction, pod_action};
use super::removal::MIN_DELAY;
use super::step::{NameUse, Orphans, PodPlans, Step};
use crate::facts::{Lease, UnusedName, Workloads};

pub fn orphaned(orphans: &Orphans, workloads: &Workloads, settings: &NodeSettings) -> PodPlans {
    // The attachments stay too: the `terminated` event, or the next sweep, finds this target by
    // them.
    if orphans.name == NameUse::Unknown {
        let reason = "the Node has been deleted, but its Lease has yet to show that no kubelet uses its name";
        return PodPlans {
            with_volumes: Vec::new().into(),
            others: Vec::new().into(),
            staying: vec![Step::report(Outcome::Kept, reason)].into(),
        };
    }
    let is_unused = orphans.name == NameUse::Unused;
    let to_delete = deletable_orphans(if is_unused { &workloads.pods } else { &[] });
    let attached: Vec<_> = orphans
        .attachments
        .iter()
        .filter(|attachment| !attachment.detaching)
        .collect();
    let (with_volumes, without): (Vec<&PodFacts>, Vec<&PodFacts>) =
        to_delete.iter().partition(|pod| !pod.claims.is_empty());

    // A fence leaves some pods for after the Node's deletion, so those show no lost race.
    let fence = taint(OwnTaint::OutOfService);
    let missed_a_pod = to_delete
        .iter()
        .any(|pod| pod.controller != Controller::Node && !pod.tolerates(&fence));
    let missed_a_volume = !attached.is_empty() && with_volumes.is_empty();
    let is_lost = !orphans.was_removed_by_us && (missed_a_pod || missed_a_volume);
    let reason = if is_lost {
        "the Node was deleted before it was fenced"
    } else {
        "EC2 says terminated, and the Node has gone"
    };

    // Pods first: Kubernetes would attach the volume of one that is still there again.
    let mut first = deletions(&with_volumes, workloads, reason, false, settings);
    first.extend(workloads.unused_name.as_ref().and_then(empty_node));
    first.extend(attached.iter().map(|&attachment| {
        let reason = format!("deleted the attachment of {}", attachment.volume);
        Step::DeleteAttachment {
            attachment: attachment.clone(),
            entry: Entry::new(Outcome::VolumeFreed, reason),
        }
    }));
    let others = deletions(&without, workloads, reason, false, settings);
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
        with_volumes: first.into(),
        others: others.into(),
        staying: staying.into(),
    }
}

/// A kubelet that started just then would adopt the empty Node, and the volumes of a machine that
/// runs under that name would be detached. So if another instance may use the name, the volumes are
/// left to detach more slowly.
fn empty_node(unused_name: &UnusedName) -> Option<Step> {
    if unused_name.attachments.iter().all(|it| it.detaching) {
        return None;
    }
    let why = match unused_name.other_instances.as_deref() {
        Ok([]) => return Some(Step::CreateEmptyNode),
        Ok([other, ..]) => format!("{other} is not terminated, and may use that name"),
        Err(failure) => format!("another instance may use that name, and {failure}"),
    };
    let reason = format!("its volumes may take a minute or more to move, since {why}");
    Some(Step::report(Outcome::NoEmptyNode, reason))
}

/// For an empty Node that is still there, after a crash or a change between its two writes.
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
    pods.iter()
        .filter(|pod| pod_action(pod, None) == PodAction::Delete)
        .collect()
}
