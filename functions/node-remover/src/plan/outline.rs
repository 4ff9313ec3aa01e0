//! For tests: a few pods, and a plan's steps as short text.

use steward_core::Failure;
use steward_core::instance::InstanceId;
use steward_nodes::attachments::Attachment;
use steward_nodes::pods::{Controller, PodFacts};

use super::scene::*;
use super::step::{Orphans, PodPlans};
use super::{DeadMachine, NameUse, Step, removal};
use crate::facts::{UnusedName, Volumes, Workloads};

pub fn volume(name: &str) -> Attachment {
    Attachment {
        volume: name.into(),
        ..Default::default()
    }
}

pub fn web() -> PodFacts {
    pod("web", Controller::Other)
}

pub fn db() -> PodFacts {
    with_volume(pod("db", Controller::Other))
}

pub fn workloads(pods: Vec<PodFacts>) -> Workloads {
    Workloads {
        pods,
        ..Default::default()
    }
}

/// Each step in a word or two.
pub fn outline(steps: &[Step]) -> String {
    let names = |pods: &[PodFacts]| Vec::from_iter(pods.iter().map(|pod| &*pod.name)).join(" ");
    let describe = |step: &Step| match step {
        Step::Report(entry) => format!("{:?}", entry.outcome),
        Step::Requeue { after, .. } => format!("await {after:?}"),
        Step::Recheck { .. } => "recheck".into(),
        Step::Mark { entry, .. } => format!("mark {:?}", entry.outcome),
        Step::DeletePods { pods, .. } => format!(
            "delete {}",
            names(&Vec::from_iter(pods.iter().map(|it| it.pod.clone())))
        ),
        Step::Postpone { pods, .. } => format!("later {}", names(pods)),
        Step::Follow(_) => "follow".into(),
        Step::ReleaseClaim(release) => format!("release {}", release.claim),
        Step::CreateEmptyNode => "empty node".into(),
        Step::DeleteEmptyNode { .. } => "clear".into(),
        Step::DeleteAttachment { attachment, .. } => format!("detach {}", attachment.volume),
        Step::DeleteNode { entry, .. } => format!("remove {:?}", entry.outcome),
    };
    Vec::from_iter(steps.iter().map(describe)).join(", ")
}

/// The steps for the urgent pods, and then those for all the others.
pub fn both(plans: PodPlans) -> String {
    let rest = [plans.others.steps, plans.staying.steps].concat();
    format!("{} | {}", outline(&plans.urgent.steps), outline(&rest))
}

pub fn pod_steps(scene: &Scene, pods: Vec<PodFacts>) -> String {
    both(scene.pods(&workloads(pods)))
}

pub fn removal_steps(scene: &Scene, staying: &[PodFacts], attached: &[Attachment]) -> String {
    let in_use = Ok(staying.iter().flat_map(|pod| pod.claims.clone()).collect());
    let volumes = Volumes {
        attached: attached.to_vec(),
        staying: staying.to_vec(),
        in_use,
        freed_at: None,
    };
    outline(&removal(&scene.fence(), &volumes, &scene.settings, NOW).steps)
}

pub fn after_a_lost_race(
    name: NameUse,
    other_instances: Result<Vec<InstanceId>, Failure>,
    pods: Vec<PodFacts>,
) -> String {
    orphan_steps(name, other_instances, workloads(pods), volume("db"))
}

pub fn orphan_steps(
    name: NameUse,
    other_instances: Result<Vec<InstanceId>, Failure>,
    workloads: Workloads,
    attachment: Attachment,
) -> String {
    let orphans = Orphans {
        attachments: vec![attachment.clone()],
        name,
        was_removed_by_us: false,
        is_recent: true,
        awaits_injectors_since: Some(NOW),
    };
    let unused_name = UnusedName {
        attachments: vec![attachment],
        other_instances,
    };
    let workloads = Workloads {
        unused_name: Some(unused_name).filter(|_| name == NameUse::Unused),
        ..workloads
    };
    let dead = DeadMachine::Orphaned(orphans);
    both(super::pods(&dead, &workloads, &Default::default(), NOW).unwrap())
}
