//! The writes that take one call each.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, Preconditions};
use serde_json::json;
use steward_access::kube::{Kube, unless_it_took_effect};
use steward_core::Result;
use steward_core::failure::found;
use steward_core::rights::{DELETE_ATTACHMENT, DELETE_CLAIM, DELETE_NODE};
use steward_nodes::attachments::{self, Attachment};
use steward_nodes::journal::Entry;
use steward_nodes::node::{self, EMPTY_NODE_LABEL, NodeFacts};
use steward_nodes::pods::only_uid;
use steward_nodes::wire::Node;

use crate::facts::Target;
use crate::plan::Release;

/// The version matters, since a kubelet that adopts a Node keeps its UID.
pub async fn delete_node(kube: &Kube, name: &str, uid: &str, version: &str) -> Result<()> {
    let (api, params) = (kube.all::<Node>(), as_observed(uid, version));
    let deleted = kube.call(DELETE_NODE, api.delete(name, &params)).await;
    let is_deleted = async || {
        let fresh = node::get(kube, name).await?;
        Ok(fresh.is_none_or(|fresh| fresh.deleted.is_some()))
    };
    unless_it_took_effect(deleted.map(drop), is_deleted).await
}

/// The Node has no capacity, provider ID or owner's labels, so no pod lands on it and no autoscaler
/// counts it. Fails with `Conflict` if another Node has taken the name.
pub async fn create_empty_node(kube: &Kube, target: &Target) -> Result<NodeFacts> {
    let empty = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": target.node, "labels": { EMPTY_NODE_LABEL: target.instance } },
        "spec": { "unschedulable": true },
    });
    match node::create(kube, &empty).await {
        // The reply may have been lost.
        Err(failure) if failure.is_transient() => {
            let fresh = node::get(kube, &target.node).await.unwrap_or_default();
            let is_empty_node = |node: &NodeFacts| node.empty_for.is_some() && !node.has_kubelet;
            fresh.filter(is_empty_node).ok_or(failure)
        }
        result => result,
    }
}

/// Returns what to record: that the claim is deleted, or that the cluster doesn't allow that.
pub async fn release_claim(kube: &Kube, release: &Release) -> Result<Entry> {
    match delete_claim(kube, &release.namespace, &release.claim, &release.claim_uid).await {
        Ok(()) => Ok(release.entry.clone()),
        Err(refusal) if refusal.is_denied_for_now() => {
            let mut entry = release.if_refused.clone();
            entry.reason += &format!(". We could not: {refusal}");
            Ok(entry)
        }
        Err(failure) => Err(failure),
    }
}

/// Kubernetes keeps the claim until its pod is deleted.
async fn delete_claim(kube: &Kube, namespace: &str, name: &str, uid: &str) -> Result<()> {
    let api = kube.within::<PersistentVolumeClaim>(namespace);
    let params = only_uid(uid);
    let deleted = kube.call(DELETE_CLAIM, api.delete(name, &params)).await;
    let is_deleted = async || {
        let fresh = attachments::claim(kube, namespace, name).await?;
        Ok(fresh.is_none_or(|fresh| fresh.metadata.deletion_timestamp.is_some()))
    };
    unless_it_took_effect(deleted.map(drop), is_deleted).await
}

/// Returns false if the attachment was already deleted. Its finalizer stays, for the attacher to
/// remove.
pub async fn delete_attachment(kube: &Kube, attachment: &Attachment) -> Result<bool> {
    // The version too: the attacher rewrites the instance ID when a new machine takes it over.
    let params = as_observed(&attachment.uid, &attachment.version);
    let api = kube.all::<VolumeAttachment>();
    let deleted = kube
        .call(DELETE_ATTACHMENT, api.delete(&attachment.name, &params))
        .await;
    let is_detaching = async || {
        let fresh = attachments::get(kube, &attachment.name).await?;
        Ok(fresh.is_none_or(|fresh| fresh.detaching))
    };
    let deleted = unless_it_took_effect(deleted.map(drop), is_detaching).await;
    Ok(found(deleted)?.is_some())
}

/// Deletes an object only if nothing has changed it since it was read.
fn as_observed(uid: &str, version: &str) -> DeleteParams {
    let observed = Preconditions {
        uid: Some(uid.into()),
        resource_version: Some(version.into()),
    };
    DeleteParams::default().preconditions(observed)
}
