//! The Lease that each kubelet renews, every ten seconds, under its Node's name.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::failure::found;
use steward_core::rights::{GET_LEASE, LEASE_NAMESPACE};

use crate::wire;

/// The kubelet's default.
const LEASE_SECONDS: i32 = 40;

/// A kubelet's heartbeat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    /// By the kubelet's own clock.
    pub renewed: Timestamp,
    /// How long Kubernetes waits for the next.
    pub duration: SignedDuration,
}

/// The Lease of this Node's name if it has ever been renewed, and the UIDs of the Nodes that own it.
pub async fn get(kube: &Kube, node: &str) -> Result<(Option<Lease>, Vec<String>)> {
    let api = kube.within::<wire::Lease>(LEASE_NAMESPACE);
    let object = found(kube.call(GET_LEASE, api.get(node)).await)?.unwrap_or_default();
    let owners = object
        .owner_references()
        .iter()
        .map(|owner| owner.uid.clone());
    Ok((heartbeat(&object), owners.collect()))
}

fn heartbeat(object: &wire::Lease) -> Option<Lease> {
    let seconds = object.spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
    Some(Lease {
        renewed: object.spec.renew_time?.0,
        duration: SignedDuration::from_secs(seconds.into()),
    })
}
