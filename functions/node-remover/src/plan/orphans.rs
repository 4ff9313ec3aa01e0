//! The pods and volumes of a terminated machine whose Node has gone, and the empty Node.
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

use super::evidence::CLOCK_SKEW;
use super::local_volumes::deletions;
use super::pod_actions::{PodAction, pod_action};
use super::removal::FIRST_PAUSE;
use super::step::{NameUse, Orphans, PodPlans, Step};
use crate::facts::{Lease, Vacancy, Workloads};

pub fn orphaned(orphans: &Orphans, workloads: &Workloads, settings: &NodeSettings) -> PodPlans {
    // The attachments stay too: they lead the `terminated` event, or the next sweep, here.
    if orphans.name == NameUse::InDoubt {
        let reason = "the Node has been deleted, but its Lease has yet to show that no kubelet uses its name";
        return PodPlans {
            with_volumes: Vec::new().into(),
            others: Vec::new().into(),
            staying: vec![Step::report(Outcome::Kept, reason)].into(),
        };
    }
    let is_vacant = orphans.name == NameUse::Vacant;
    let doomed = held_back(if is_vacant { &workloads.pods } else { &[] });
    let attached: Vec<_> = orphans
        .leftovers
        .iter()
        .filter(|attachment| !attachment.is_detaching())
        .collect();
    let (with_volumes, without): (Vec<&PodFacts>, Vec<&PodFacts>) =
        doomed.iter().partition(|pod| !pod.claims.is_empty());

    // A fence leaves some pods for after the Node's deletion, so those show no lost race.
    let fence = taint(OwnTaint::OutOfService);
    let missed_a_pod = doomed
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
    first.extend(workloads.vacancy.as_ref().and_then(empty_node));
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
        let reason = "the Node has been deleted, and holds nothing back";
        staying.push(Step::report(Outcome::Gone, reason));
    }
    // The race is not reported as lost if the pods turn out to be another machine's.
    if !doomed.is_empty() {
        first.insert(0, Step::RECHECK);
    }
    PodPlans {
        with_volumes: first.into(),
        others: others.into(),
        staying: staying.into(),
    }
}

/// A kubelet that started just then would adopt the empty Node, and the volumes of one that runs
/// under that name would be detached. So any doubt about the name leaves the volumes to a slower
/// way.
fn empty_node(vacancy: &Vacancy) -> Option<Step> {
    if vacancy
        .attachments
        .iter()
        .all(|attachment| attachment.is_detaching())
    {
        return None;
    }
    let doubt = match vacancy.rivals.as_deref() {
        Ok([]) => return Some(Step::CreateEmptyNode),
        Ok([rival, ..]) => format!("{rival} is not terminated, and may use that name"),
        Err(failure) => format!("another instance may use that name, and {failure}"),
    };
    let reason = format!("its volumes may take a minute or more to move, since {doubt}");
    Some(Step::report(Outcome::NoEmptyNode, reason))
}

/// For an empty Node that is still there, after a crash or a change between its two writes.
pub fn left_empty(node: &NodeFacts, has_lease: bool, lease: Option<Lease>) -> Vec<Step> {
    if node.ignored {
        vec![Step::report(
            Outcome::Kept,
            format!("it has the label {IGNORE_LABEL}"),
        )]
    } else if !is_untouched(node, has_lease, lease) {
        let fix = "Delete the Node and restart that machine's kubelet";
        let reason = format!(
            "a machine has adopted this Node, which has the label {EMPTY_NODE_LABEL} and takes \
             no pods. {fix}"
        );
        vec![Step::report(Outcome::AdoptedEmptyNode, reason)]
    } else {
        // The volumes that it was made for may still need freeing.
        let (uid, version) = (node.uid.clone(), node.version.clone());
        vec![
            Step::DeleteEmptyNode { uid, version },
            Step::Await {
                entry: None,
                after: FIRST_PAUSE,
            },
        ]
    }
}

/// A kubelet whose Node is deleted never registers again, so any sign of one saves an empty Node.
pub fn is_untouched(node: &NodeFacts, has_lease: bool, lease: Option<Lease>) -> bool {
    let is_renewed = lease.is_some_and(|lease| lease.renewed > node.created + CLOCK_SKEW);
    !(node.has_kubelet || has_lease || is_renewed)
}

/// The pods that should go, of those that are left under a deleted Node's name.
pub fn held_back(pods: &[PodFacts]) -> Vec<&PodFacts> {
    pods.iter()
        .filter(|pod| pod_action(pod, None) == PodAction::Delete)
        .collect()
}
