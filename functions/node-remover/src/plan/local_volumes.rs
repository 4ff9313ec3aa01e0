//! What becomes of a pod whose volume only its dead machine could reach. Its replacement stays
//! Pending for as long as the claim exists, and deleting the claim loses the data for good.

use steward_core::config::NodeSettings;
use steward_core::{Cause, Failure, Outcome};
use steward_nodes::journal::Entry;
use steward_nodes::pods::{Controller, PodFacts};

use super::step::{Release, Step};
use crate::facts::{LocalData, Workloads};

/// For pods that wait for a Node, since they left this one before its machine was terminated.
pub fn stranded(workloads: &Workloads, settings: &NodeSettings) -> Vec<Step> {
    let pods: Vec<_> = workloads.pods.iter().collect();
    let (mut steps, releases) = losses(&pods, workloads, settings);
    steps.extend(releases.into_iter().map(Step::ReleaseClaim));
    steps
}

/// The steps that delete these pods, and release or name their local volumes.
pub fn deletions(
    pods: &[&PodFacts],
    workloads: &Workloads,
    reason: &str,
    settings: &NodeSettings,
) -> Vec<Step> {
    let (mut steps, releases) = losses(pods, workloads, settings);
    if !pods.is_empty() {
        let pods = pods.iter().copied().cloned().collect();
        steps.push(Step::DeletePods {
            pods,
            releases,
            reason: reason.into(),
        });
    }
    steps
}

/// A report for each local volume whose claim must stay, and a release for each of the others.
fn losses(
    pods: &[&PodFacts],
    workloads: &Workloads,
    settings: &NodeSettings,
) -> (Vec<Step>, Vec<Release>) {
    let (mut reports, mut releases) = (Vec::new(), Vec::new());
    // A pod without a controller has no replacement to be held back.
    let is_replaced =
        |pod: &&&PodFacts| !matches!(pod.controller, Controller::None | Controller::Node);
    for pod in pods.iter().filter(is_replaced) {
        let local = workloads
            .local_data
            .iter()
            .find(|local| local.pod_uid == pod.uid);
        let Some(local) = local else { continue };
        let rival = workloads
            .has_rival
            .then(|| "another instance may use the Node's name".into());
        let obstacle = obstacle(local, settings).or(rival);
        for volume in local.volumes.iter().filter(|volume| !volume.is_released) {
            let (namespace, claim, name) = (&pod.namespace, &volume.claim, &volume.volume);
            let lost = format!(
                "{pod} can't come back: its volume {name} was on this machine alone. To start it \
                 afresh without that data, run `kubectl delete pvc {claim} --namespace {namespace}`"
            );
            if let Some(why) = &obstacle {
                let reason = format!("{lost}. We didn't, since {why}");
                reports.push(Step::Report(Entry::of_pod(
                    Outcome::VolumeLost,
                    pod,
                    reason,
                )));
                continue;
            }
            let reason =
                format!("deleted the claim {claim}, whose volume {name} was on this machine alone");
            releases.push(Release {
                pod_uid: pod.uid.clone(),
                namespace: namespace.clone(),
                claim: claim.clone(),
                claim_uid: volume.claim_uid.clone(),
                entry: Entry::of_pod(Outcome::ClaimReleased, pod, reason),
                if_refused: Entry::of_pod(Outcome::VolumeLost, pod, lost),
            });
        }
    }
    (reports, releases)
}

/// Why a pod's claims may not be deleted. They go all or none: with one left it can't start anyway.
fn obstacle(local: &LocalData, settings: &NodeSettings) -> Option<String> {
    for volume in &local.volumes {
        if !settings.release_local_volumes.contains(&volume.class) {
            return Some(format!(
                "the StorageClass {:?} is not in nodes.releaseLocalVolumes",
                volume.class
            ));
        }
        if !volume.names_its_claim {
            return Some(format!(
                "the volume {} is bound to another claim",
                volume.volume
            ));
        }
    }
    let replicas = match &local.replicas {
        Err(failure) => return Some(failure.to_string()),
        Ok(None) => return Some("no StatefulSet would make it again".into()),
        Ok(Some(replicas)) => replicas,
    };
    let mut claims = local.volumes.iter().map(|volume| &volume.claim);
    if let Some(claim) = claims.find(|claim| !replicas.own_claims.contains(claim)) {
        return Some(format!(
            "its StatefulSet has no template for {claim}, and would not make that again"
        ));
    }
    if replicas.others == 0 {
        return Some("its StatefulSet has no other replica to rebuild it from".into());
    }
    let not_ready = replicas.not_ready.join(", ");
    (!not_ready.is_empty()).then(|| format!("other replicas are not Ready: {not_ready}"))
}

/// What a failure to look for local volumes comes to. It holds the pods back only if a claim might
/// have been released: once a pod has gone, nothing leads to its claim.
pub fn unread(failure: Failure, settings: &NodeSettings) -> Result<Step, Failure> {
    let outcome = match failure.cause {
        Cause::MissingRbac => Outcome::RightMissing,
        _ if settings.release_local_volumes.is_empty() => Outcome::NotVerified,
        _ => return Err(failure),
    };
    Ok(Step::report(
        outcome,
        format!("local volumes could not be looked for: {failure}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{LocalVolume, Replicas};

    fn releasable() -> (LocalData, NodeSettings) {
        let volume = LocalVolume {
            claim: "data-db-0".into(),
            class: "nvme".into(),
            names_its_claim: true,
            ..Default::default()
        };
        let replicas = Replicas {
            others: 2,
            not_ready: Vec::new(),
            own_claims: vec!["data-db-0".into()],
        };
        let local = LocalData {
            pod_uid: String::new(),
            volumes: vec![volume],
            replicas: Ok(Some(replicas)),
        };
        (
            local,
            NodeSettings {
                release_local_volumes: vec!["nvme".into()],
                ..Default::default()
            },
        )
    }

    #[test]
    fn a_claim_is_released_only_if_every_condition_holds() {
        let (local, settings) = releasable();
        assert_eq!(obstacle(&local, &settings), None);
        assert!(
            obstacle(&local, &NodeSettings::default())
                .unwrap()
                .contains("releaseLocalVolumes")
        );

        type Doubt = fn(&mut LocalData);
        let doubts: [(Doubt, &str); 6] = [
            (
                |it| {
                    it.replicas
                        .iter_mut()
                        .flatten()
                        .for_each(|set| set.others = 0)
                },
                "no other replica",
            ),
            (
                |it| it.volumes.push(LocalVolume::default()),
                "releaseLocalVolumes",
            ),
            (|it| it.volumes[0].names_its_claim = false, "another claim"),
            (|it| it.volumes[0].claim = "shared".into(), "no template"),
            (|it| it.replicas = Ok(None), "no StatefulSet"),
            (
                |it| {
                    it.replicas
                        .iter_mut()
                        .flatten()
                        .for_each(|set| set.not_ready.push("db-1".into()))
                },
                "db-1",
            ),
        ];
        for (doubt, words) in doubts {
            let mut doubted = local.clone();
            doubt(&mut doubted);
            assert!(
                obstacle(&doubted, &settings).unwrap().contains(words),
                "{words}"
            );
        }
    }
}
