//! The Lease that each kubelet renews, every ten seconds, under its Node's name.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::ListParams;
use steward_access::kube::Kube;
use steward_core::Result;

use steward_core::rights::{GET_LEASE, LEASE_NAMESPACE, LIST_LEASES};

use crate::wire;

/// A Lease is about 700 bytes.
const PAGE_SIZE: u32 = 1000;
/// The kubelet's default.
const LEASE_SECONDS: i32 = 40;

/// A kubelet's heartbeat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    /// By the kubelet's clock or the API server's, whichever is later. A kubelet whose clock is
    /// behind would otherwise look dead.
    pub renewed: Timestamp,
    /// How long Kubernetes waits for the next renewal.
    pub duration: SignedDuration,
}

/// The Lease of this Node's name if it has ever been renewed, and the UIDs of the Nodes that own
/// it.
pub async fn get(kube: &Kube, node: &str) -> Result<(Option<Lease>, Vec<String>)> {
    let api = kube.within::<wire::NodeLease>(LEASE_NAMESPACE);
    let object = kube.get(GET_LEASE, api, node).await?.unwrap_or_default();
    let owners = object.owner_references().iter();
    let owners = owners.map(|owner| owner.uid.clone());
    Ok((heartbeat(&object), owners.collect()))
}

/// The Leases that have ever been renewed, by Node name.
pub async fn all(kube: &Kube) -> Result<HashMap<String, Lease>> {
    let api = kube.within::<wire::NodeLease>(LEASE_NAMESPACE);
    let params = ListParams::default().limit(PAGE_SIZE);
    let mut leases = HashMap::new();
    let visit = |object| leases.extend(heartbeat(&object).map(|lease| (object.name_any(), lease)));
    kube.for_each(LIST_LEASES, api, params, visit).await?;
    Ok(leases)
}

fn heartbeat(object: &wire::NodeLease) -> Option<Lease> {
    let seconds = object.spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
    let writes = object.managed_fields().iter();
    let written = writes.filter_map(|write| Some(write.time.as_ref()?.0));
    Some(Lease {
        renewed: written.fold(object.spec.renew_time?.0, Timestamp::max),
        duration: SignedDuration::from_secs(seconds.into()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_api_servers_record_of_a_renewal_makes_a_lease_younger() {
        let renewed = |fields| {
            let write = json!({"time": "2026-01-01T00:10:00Z", "fieldsV1": fields});
            let spec = json!({"renewTime": "2026-01-01T00:00:00.000000Z"});
            let lease = json!({"metadata": {"managedFields": [write]}, "spec": spec});
            let lease = heartbeat(&serde_json::from_value(lease).unwrap());
            lease.unwrap().renewed.to_string()
        };
        let renewal = json!({"f:spec": {"f:renewTime": {}}});
        assert_eq!(renewed(renewal), "2026-01-01T00:10:00Z");
        let label = json!({"f:metadata": {"f:labels": {".": {}, "f:team": {}}}});
        assert_eq!(renewed(label), "2026-01-01T00:00:00Z");
    }
}
