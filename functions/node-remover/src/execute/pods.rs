//! Deletes pods as Kubernetes' own pod collector does: each is first failed as disrupted.

use std::cell::RefCell;
use std::collections::HashSet;

use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use steward_access::kube::{Kube, unless_it_took_effect};
use steward_access::{Context, turn};
use steward_core::rights::{DELETE_POD, DISRUPT_POD};
use steward_core::{Cause, Failure, Outcome, Result};
use steward_nodes::journal::{Entry, Journal};
use steward_nodes::pods::{self, DISRUPTION_REASON, DISRUPTION_TARGET, Deletion, PodFacts};
use steward_nodes::wire::Pod;
use tokio::sync::Semaphore;

use super::objects::release_claim;
use super::proof::Proof;
use crate::plan::{Release, must_be_told};

/// For a whole cluster. It is as many calls as the client makes at once.
pub const PODS_AT_ONCE: usize = 16;

pub struct PodDeleter<'a> {
    pub context: &'a Context<'a>,
    pub kube: &'a Kube,
    pub journal: &'a Journal<'a>,
    pub proof: &'a Proof<'a>,
    pub turns: &'a Semaphore,
    /// Called when a pod gives up its turn, because some call about it is slow.
    pub on_slow: &'a dyn Fn(),
    pub releases: &'a [Release],
    pub reason: &'a str,
    /// Gets the UID of each pod that has gone.
    pub gone: &'a RefCell<HashSet<String>>,
}

impl PodDeleter<'_> {
    /// Tries every pod before it returns a failure.
    pub async fn delete_all(&self, pods: &[PodFacts]) -> Result<()> {
        // A write that the deadline cut off would go unrecorded, so none starts close to it.
        let last_start = self.context.deadline.for_starting();
        let deletions = stream::iter(pods).map(async |pod| {
            let turn = last_start
                .bound(async { Ok(self.turns.acquire().await) })
                .await?;
            let is_slow = async {
                tokio::time::sleep(turn::SLOW_AFTER).await;
                (self.on_slow)();
            };
            match turn::hold(turn, is_slow, self.disrupt_and_delete(pod)).await {
                // A webhook may refuse for ever, and must not hold back the other pods' volumes.
                Err(failure) if failure.cause == Cause::Rejected => {
                    self.record(
                        Outcome::PodKept,
                        pod,
                        &format!("{pod} is not deleted: {failure}"),
                    )
                    .await;
                    Ok(())
                }
                Err(failure) => Err(failure.prefixed(pod)),
                Ok(()) => {
                    self.gone.borrow_mut().insert(pod.uid.clone());
                    Ok(())
                }
            }
        });
        let mut results: Vec<_> = deletions.buffer_unordered(PODS_AT_ONCE).collect().await;
        // A pod that has only changed is looked at again, which must not hide a real failure.
        results.sort_by_key(|result| result.as_ref().is_err_and(Failure::is_outdated));
        results.into_iter().collect()
    }

    async fn disrupt_and_delete(&self, pod: &PodFacts) -> Result<()> {
        let api = self.kube.within::<Pod>(&pod.namespace);
        let params = pods::only_uid(&pod.uid).grace_period(0);
        let releases: Vec<_> = self
            .releases
            .iter()
            .filter(|release| release.pod_uid == pod.uid)
            .collect();
        if !pod.finished || !releases.is_empty() {
            // Neither failing a pod nor deleting its claim can be undone, so first learn whether a
            // webhook protects it.
            self.proof.ensure().await?;
            let trial = params.clone().dry_run();
            match self
                .kube
                .call(DELETE_POD, api.delete(&pod.name, &trial))
                .await
            {
                Err(failure) if failure.is_outdated() => return Ok(()),
                tried => tried?,
            };
        }
        // Claims first: once the pod has gone, nothing would lead a later run to them.
        for release in releases {
            self.proof.ensure().await?;
            self.journal
                .record(release_claim(self.kube, release).await?)
                .await;
        }
        let is_disrupted = !pod.finished && self.disrupt(pod).await?;
        let deleted = self
            .proof
            .call(DELETE_POD, || api.delete(&pod.name, &params))
            .await?;
        let is_gone = async || {
            let fresh = pods::read_again(self.kube, pod).await?;
            Ok(fresh.is_none_or(|fresh| fresh.deletion == Deletion::Finalizing))
        };
        match unless_it_took_effect(deleted.map(drop), is_gone).await {
            Err(failure) if !failure.is_outdated() => return Err(failure),
            Err(_) if !is_disrupted => {}
            // A StatefulSet's controller may be the first to delete a pod that we have failed.
            Ok(()) | Err(_) => self.record(Outcome::PodDeleted, pod, self.reason).await,
        }
        Ok(())
    }

    /// Returns false if the cluster doesn't allow it, and the pod can go without.
    async fn disrupt(&self, pod: &PodFacts) -> Result<bool> {
        let condition = json!({
            "type": DISRUPTION_TARGET,
            "status": "True",
            "reason": DISRUPTION_REASON,
            "message": format!("eks-steward: the pod's machine is off: {}", self.reason),
            "lastTransitionTime": format!("{:.0}", self.context.now()),
        });
        // The version makes the write fail if the pod has finished since it was listed.
        let patch = Patch::Strategic(json!({
            "metadata": { "uid": pod.uid, "resourceVersion": pod.version },
            "status": { "phase": "Failed", "conditions": [condition] },
        }));
        let (api, params) = (
            self.kube.within::<Pod>(&pod.namespace),
            PatchParams::default(),
        );
        let request = || api.patch_status(&pod.name, &params, &patch);
        let patched = self.proof.call(DISRUPT_POD, request).await?;
        let is_disrupted = async || {
            let fresh = pods::read_again(self.kube, pod).await?;
            Ok(fresh.is_some_and(|fresh| fresh.disrupted))
        };
        match unless_it_took_effect(patched.map(drop), is_disrupted).await {
            Ok(()) => {
                self.record(Outcome::PodDisrupted, pod, self.reason).await;
                Ok(true)
            }
            Err(refusal) if matches!(refusal.cause, Cause::MissingRbac | Cause::Rejected) => {
                let reason = format!("controllers can't be told of the disruption: {refusal}");
                self.journal
                    .record(Entry::new(Outcome::RightMissing, reason))
                    .await;
                if must_be_told(pod) {
                    let why = "its controller would count that as the pod's own failure";
                    return Err(Failure::new(
                        Cause::Rejected,
                        format!("{why}, since {refusal}"),
                    ));
                }
                Ok(false)
            }
            Err(failure) => Err(failure),
        }
    }

    async fn record(&self, outcome: Outcome, pod: &PodFacts, reason: &str) {
        self.journal
            .record(Entry::of_pod(outcome, pod, reason))
            .await;
    }
}
