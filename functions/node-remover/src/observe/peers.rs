//! Finds a Node that is Ready on a running machine. A Node stays Ready for most of a minute after
//! its machine has stopped, so EC2 is asked too.

use k8s_openapi::api::core::v1::Taint;
use kube::api::ListParams;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::instance::InstanceId;
use steward_core::rights::LIST_NODES;

use steward_nodes::node::{NodeFacts, Readiness};
use steward_nodes::placement::Labels;
use steward_nodes::pods::PodFacts;
use steward_nodes::wire::Node;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::dependencies::ReadContext;

const PAGE_SIZE: u32 = 100;
/// How many peers EC2 is asked about first. One of them is nearly always running, and EC2 takes a
/// second to describe hundreds.
const FIRST_BATCH: usize = 10;

pub struct Peer {
    pub name: String,
    pub labels: Labels,
    pub instance: InstanceId,
    zone: Option<String>,
    barriers: Vec<Taint>,
}

impl Peer {
    /// Whether its taints, its cordon and the pod's node selector allow the pod's replacement.
    pub fn is_open_to(&self, pod: &PodFacts) -> bool {
        self.name != pod.node && pod.accepts(&self.barriers, &self.labels)
    }
}

/// A cluster's Ready Nodes. They are listed only as far as a search needs, and shared by its
/// targets.
#[derive(Default)]
pub struct Peers(Mutex<Option<NodeList>>);

struct NodeList {
    began: Instant,
    ready: Vec<Peer>,
    /// `None` after the last page.
    next_page: Option<ListParams>,
}

impl Peers {
    /// Whether some suitable peer is running.
    pub async fn any(
        &self,
        cx: ReadContext<'_>,
        is_suitable: impl Fn(&Peer) -> bool,
    ) -> Result<bool> {
        let mut list = self.0.lock().await;
        list.take_if(|list| list.began < cx.since);
        let list = list.get_or_insert_with(NodeList::new);
        let since = list.began;
        let (mut searched, mut unanswered) = (0, None);
        loop {
            let unsearched = list.ready[searched..].iter();
            let suitable: Vec<_> = unsearched.filter(|peer| is_suitable(peer)).collect();
            let (first, rest) = suitable.split_at(suitable.len().min(FIRST_BATCH));
            for peers in [first, rest] {
                match any_is_running(ReadContext { since, ..cx }, peers).await {
                    Ok(true) => return Ok(true),
                    Ok(false) => {}
                    Err(failure) => unanswered = Some(failure),
                }
            }
            searched = list.ready.len();
            if !list.read_page(cx.kube).await? {
                return unanswered.map_or(Ok(false), Err);
            }
        }
    }
}

/// A failure counts only if no peer is running, since it may be limited to one disrupted zone.
async fn any_is_running(cx: ReadContext<'_>, peers: &[&Peer]) -> Result<bool> {
    for peer in peers {
        cx.instances.enqueue(&peer.instance, peer.zone.as_deref());
    }
    let mut result = Ok(false);
    for peer in peers {
        match cx.is_running(&peer.instance).await {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            Err(failure) => result = Err(failure),
        }
    }
    result
}

impl NodeList {
    fn new() -> Self {
        Self {
            began: Instant::now(),
            ready: Vec::new(),
            next_page: Some(ListParams::default().limit(PAGE_SIZE)),
        }
    }

    /// Returns false if there was no page left.
    async fn read_page(&mut self, kube: &Kube) -> Result<bool> {
        let Some(params) = &self.next_page else {
            return Ok(false);
        };
        let page = kube
            .call(LIST_NODES, kube.all::<Node>().list(params))
            .await?;
        let nodes = page.items.iter().map(NodeFacts::from);
        self.ready.extend(nodes.filter_map(peer));
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.next_page = token.map(|token| params.clone().continue_token(&token));
        Ok(true)
    }
}

/// A Node with one of our taints is going down, so EC2 need not be asked about it.
fn peer(node: NodeFacts) -> Option<Peer> {
    let is_up = node.readiness == Readiness::Ready && node.marks.taints.is_empty();
    Some(Peer {
        barriers: node.barriers(),
        instance: node.instance.filter(|_| is_up)?,
        name: node.name,
        labels: node.labels,
        zone: node.zone,
    })
}
