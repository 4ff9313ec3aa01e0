//! What the cluster says: the ledger and the Nodes.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ListParams;
use steward_access::kube::Kube;
use steward_core::failure::found;
use steward_core::ledger::{self, Ledger};
use steward_core::rights::{GET_LEDGER, LIST_NODES};
use steward_core::{Cause, Failure, Result, marks};
use steward_nodes::lease::Lease;
use steward_nodes::node::{NodeFacts, Readiness};
use steward_nodes::{pages, wire};

use crate::facts::Member;

pub const PAGE_SIZE: u32 = 250;
const FIRST_READY_WITHIN: SignedDuration = SignedDuration::from_mins(10);

/// The ledger, and the version on which it may be replaced.
pub async fn ledger(kube: &Kube) -> Result<(Ledger, String)> {
    let api = kube.within::<ConfigMap>(ledger::NAMESPACE);
    let unusable = |why: &str| {
        let place = format!("the ConfigMap {}/{}", ledger::NAMESPACE, ledger::NAME);
        Failure::new(
            Cause::BadConfig,
            format!("nothing is switched off, since {place} {why}"),
        )
    };
    let object = found(kube.call(GET_LEDGER, api.get(ledger::NAME)).await)?
        .ok_or_else(|| unusable("is missing").with_fix("Apply infra/rbac/node-healer.yaml"))?;
    let ledger = match object.data.as_ref().and_then(|data| data.get(ledger::KEY)) {
        None => Ledger::default(),
        Some(text) => marks::load(text).ok_or_else(|| {
            unusable("is damaged or of a later format")
                .with_fix("Remove its key `ledger` to start the count again")
        })?,
    };
    Ok((ledger, object.resource_version().unwrap_or_default()))
}

pub async fn members(kube: &Kube, leases: &HashMap<String, Lease>) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for_each_node(kube, |node| members.extend(member(node, leases))).await?;
    Ok(members)
}

pub async fn for_each_node(kube: &Kube, mut visit: impl FnMut(NodeFacts)) -> Result<()> {
    let (api, params) = (
        kube.all::<wire::Node>(),
        ListParams::default().limit(PAGE_SIZE),
    );
    pages::for_each(kube, LIST_NODES, api, params, |node| visit((&node).into())).await?;
    Ok(())
}

fn member(node: NodeFacts, leases: &HashMap<String, Lease>) -> Option<Member> {
    let is_return = |time: &Timestamp| {
        node.readiness == Readiness::Ready && time.duration_since(node.created) > FIRST_READY_WITHIN
    };
    let unknown_since = node.readiness.unknown_since();
    Some(Member {
        back_since: node.readiness_changed.filter(is_return),
        instance: node.instance?,
        lease: leases.get(&node.name).copied(),
        unknown_since,
        name: node.name,
        uid: node.uid,
        zone: node.zone,
        labels: if unknown_since.is_some() {
            node.labels
        } else {
            BTreeMap::new()
        },
        is_ready: node.readiness == Readiness::Ready && node.marks.taints.is_empty(),
        is_ignored: node.ignored,
        is_vetoed: node.repair_vetoed,
        has_unreadable_mark: node.marks.unreadable,
        is_karpenters: node.karpenter,
        is_control_plane: node.control_plane,
        is_auto_mode: node.auto_mode,
    })
}
