//! The reads of one attempt, in the groups that the reconciler asks for.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use futures::future::{OptionFuture, join, join_all};
use jiff::Timestamp;
use steward_access::Context;
use steward_access::kube::Kube;
use steward_access::shared_read::{self, SharedRead};
use steward_core::config::NodeSettings;
use steward_core::marks::PodScope;
use steward_core::{Cause, Result};
use steward_nodes::attachments::volumes_used_by;
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::instances::Instances;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;
use steward_nodes::webhooks::WebhookService;

use super::allowance::Allowance;
use super::dependencies::{ReadContext, Webhooks};
use super::locate::Locator;
use super::node::{self, FirstRead};
use super::peers::Peers;
use super::storage::Storage;
use super::workloads;
use crate::facts::{Facts, Target, Visibility, Volumes, Workloads};
use crate::plan::{self, DeadMachine, Fence, NameUse};
use crate::recovery::outbox::Outbox;

/// What the reconciler reads after the Node itself. The histories test answers from its own world.
pub trait Observe {
    fn settings(&self) -> &NodeSettings;

    fn now(&self) -> Timestamp;

    /// The pods that are bound to the Node's name.
    async fn pods(&self) -> Result<Vec<PodFacts>>;

    /// The machine's pods, and what their plan needs.
    async fn workloads(&self, dead: &DeadMachine) -> Result<Workloads>;

    /// These pods, with their local volumes.
    async fn storage_of(&self, dead: &DeadMachine, pods: Vec<PodFacts>) -> Workloads;

    /// The pods that wait for a Node, with their volumes that were local to this one.
    async fn unscheduled(&self, fence: &Fence) -> Workloads;

    /// The volumes that are still attached to the Node, which had these `pods`.
    async fn volumes(&self, fence: &Fence, pods: Vec<PodFacts>) -> Result<Volumes>;
}

/// What started the reconcilers, with the state that only it has.
pub enum Trigger<'a> {
    Events(&'a Locator),
    Sweep(Visibility, Allowance<'a>),
}

/// What the targets of one cluster share.
pub struct ClusterReads<'a> {
    pub context: &'a Context<'a>,
    pub cluster: &'a IndexedCluster,
    pub instances: &'a Instances,
    pub outbox: &'a Outbox<'a>,
    trigger: Trigger<'a>,
    peers: Peers,
    webhooks: Webhooks,
    unscheduled: SharedRead<Rc<[Result<Storage>]>>,
}

impl<'a> ClusterReads<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        instances: &'a Instances,
        outbox: &'a Outbox<'a>,
        trigger: Trigger<'a>,
    ) -> Self {
        Self {
            context,
            cluster,
            instances,
            outbox,
            trigger,
            peers: Peers::default(),
            webhooks: Webhooks::default(),
            unscheduled: SharedRead::default(),
        }
    }
}

/// What a target's attempts in this invocation have done.
#[derive(Default)]
pub struct Progress {
    /// By UID, including any that someone else deleted first.
    pub deleted_pods: RefCell<HashSet<String>>,
    /// When the last pod with a claim was deleted.
    pub freed_at: Cell<Option<Timestamp>>,
    pub has_deleted_node: Cell<bool>,
}

pub struct Observer<'a> {
    pub reads: &'a ClusterReads<'a>,
    pub target: &'a Target,
    pub progress: &'a Progress,
    cx: ReadContext<'a>,
}

impl<'a> Observer<'a> {
    pub fn new(reads: &'a ClusterReads<'a>, target: &'a Target, progress: &'a Progress) -> Self {
        let cx = ReadContext {
            kube: reads.cluster.kube(),
            instances: reads.instances,
            since: shared_read::recently(),
        };
        Self {
            reads,
            target,
            progress,
            cx,
        }
    }

    pub fn kube(&self) -> &'a Kube {
        self.cx.kube
    }

    /// The Node and its Lease, and then EC2, whose answer ages fastest.
    pub async fn node(&self, first_read: Option<FirstRead>) -> Result<Facts> {
        let (reads, target, cx) = (self.reads, self.target, self.cx);
        let read = match first_read {
            Some(read) => read,
            None => FirstRead::new(cx.kube, target, self.now()).await?,
        };
        let node_and_lease = read.node_and_lease;
        let orphaned_attachments =
            node::orphaned_attachments(reads.cluster, target, &node_and_lease).await?;
        let was_removed = self.progress.has_deleted_node.get();
        let address = plan::address_to_search(target, &node_and_lease, was_removed);
        let search = match &reads.trigger {
            Trigger::Events(locator) => {
                address.map(|own| locator.namesakes.get(&reads.cluster.ec2, own, cx.since))
            }
            Trigger::Sweep(..) => None,
        };
        let zone = node_and_lease.own_node().and_then(|it| it.zone.as_deref());
        cx.instances.enqueue(&target.instance, zone);
        let instance = cx.instances.get(&target.instance, read.finished);
        let (instance, holders) = join(instance, OptionFuture::from(search)).await;
        let mut facts = Facts {
            node_and_lease,
            instance: instance?,
            namesakes: holders.unwrap_or_default().namesakes(target),
            event: target.event,
            visibility: None,
            orphaned_attachments,
            was_removed,
            has_live_peer: false,
            stopped_webhook: None,
        };
        if let Trigger::Sweep(visibility, allowance) = &reads.trigger {
            facts.visibility = Some(visibility.clone());
            if plan::deletes_unknown(&facts, self.settings(), self.now()) {
                facts.visibility = Some(Visibility {
                    is_within_limit: allowance.reserve(&target.node),
                    ..visibility.clone()
                });
            }
        }
        if plan::needs_peers(&facts, self.settings(), self.now()) {
            self.add_peers(&mut facts).await?;
        }
        Ok(facts)
    }

    async fn add_peers(&self, facts: &mut Facts) -> Result<()> {
        let (reads, target, cx) = (self.reads, self.target, self.cx);
        let search = reads.peers.any(cx, |peer| peer.instance != target.instance);
        facts.has_live_peer = search.await?;
        if plan::needs_webhooks(facts, self.now()) {
            let down = match reads.webhooks.down(cx).await {
                // The plan for the pods then moves none, and names the file to apply.
                Err(failure) if failure.cause == Cause::MissingRbac => Vec::new(),
                down => down?,
            };
            let runs_here =
                |it: &WebhookService| it.backends.iter().any(|pod| pod.node == target.node);
            facts.stopped_webhook = down.into_iter().find(runs_here).map(|it| it.name);
        }
        Ok(())
    }

    /// The machine's pods. If claims may be released, also the local volumes of the pods to be
    /// deleted.
    async fn pods_with_local_data(&self, dead: &DeadMachine) -> Result<Workloads> {
        let mut workloads = Workloads {
            pods: self.pods().await?,
            ..Default::default()
        };
        if dead.is_terminated() && plan::may_release_claims(self.settings()) {
            let to_delete = plan::candidates(dead, &workloads, self.now());
            let storage = workloads::storage(self.kube(), to_delete.into_iter()).await;
            self.add_local_data(&mut workloads, dead.node(), &storage)
                .await;
        }
        Ok(workloads)
    }

    async fn add_local_data(
        &self,
        workloads: &mut Workloads,
        node: Option<&NodeFacts>,
        storage: &[Result<Storage>],
    ) {
        let reads = storage.iter().map(async |storage| {
            let storage = storage.as_ref().map_err(Clone::clone)?;
            workloads::local_data(self.cx, node, storage, self.settings()).await
        });
        for read in join_all(reads).await {
            match read {
                Ok(local) => workloads.local_data.push(local),
                Err(failure) => workloads.local_data_failures.push(failure),
            }
        }
    }

    async fn with_local_data(
        &self,
        node: Option<&NodeFacts>,
        storage: &[Result<Storage>],
    ) -> Workloads {
        let mut workloads = Workloads {
            pods: storage.iter().flatten().map(|it| it.pod.clone()).collect(),
            ..Default::default()
        };
        self.add_local_data(&mut workloads, node, storage).await;
        workloads
    }
}

impl Observe for Observer<'_> {
    fn settings(&self) -> &NodeSettings {
        &self.reads.cluster.settings.nodes
    }

    fn now(&self) -> Timestamp {
        self.reads.context.now()
    }

    async fn pods(&self) -> Result<Vec<PodFacts>> {
        workloads::pods(self.kube(), self.target).await
    }

    async fn workloads(&self, dead: &DeadMachine) -> Result<Workloads> {
        let (reads, target, cx) = (self.reads, self.target, self.cx);
        let loses_most_pods = match dead {
            DeadMachine::ShuttingDown(_) => true,
            DeadMachine::Fenced(fence) => fence.scope == PodScope::Replaceable,
            DeadMachine::Orphaned(orphans) => {
                orphans.name == NameUse::Unused && orphans.awaits_injectors_since.is_some()
            }
        };
        let injectors = loses_most_pods.then(|| reads.webhooks.injectors(cx));
        let (workloads, injectors) = join(
            self.pods_with_local_data(dead),
            OptionFuture::from(injectors),
        )
        .await;
        let mut workloads = workloads?;
        match injectors.transpose() {
            Ok(injectors) => workloads.injectors = injectors.unwrap_or_default(),
            Err(failure) => workloads.injectors_failure = Some(failure),
        }
        match dead {
            DeadMachine::Fenced(fence) => {
                let undecided = plan::needs_replacement_facts(fence, &workloads.pods, self.now());
                let read = workloads::replacements(cx, &reads.peers, &reads.webhooks, &undecided);
                workloads.replacements = Box::pin(read).await;
            }
            DeadMachine::Orphaned(orphans) if orphans.name == NameUse::Unused => {
                let has_local_data = workloads.local_data.iter().any(|it| !it.volumes.is_empty());
                let read =
                    workloads::unused_name(reads.cluster, cx.instances, target, has_local_data);
                workloads.unused_name = Some(Box::pin(read).await?);
            }
            DeadMachine::ShuttingDown(_) | DeadMachine::Orphaned(_) => {}
        }
        Ok(workloads)
    }

    async fn storage_of(&self, dead: &DeadMachine, pods: Vec<PodFacts>) -> Workloads {
        let storage = workloads::storage(self.kube(), pods.iter()).await;
        self.with_local_data(dead.node(), &storage).await
    }

    async fn unscheduled(&self, fence: &Fence) -> Workloads {
        // It takes up to 400 calls, so a read that succeeded is never repeated.
        let is_usable = |read_at, storage: &Rc<[Result<Storage>]>| {
            read_at >= self.cx.since || storage.iter().all(Result::is_ok)
        };
        let read = async { workloads::unscheduled(self.kube()).await.into() };
        let storage = self.reads.unscheduled.get_if(is_usable, read).await;
        self.with_local_data(Some(&fence.node), &storage).await
    }

    async fn volumes(&self, fence: &Fence, mut staying: Vec<PodFacts>) -> Result<Volumes> {
        let as_of = plan::attachments_as_of(fence, &staying, self.target.dead_by, self.now());
        staying.retain(|pod| !self.progress.deleted_pods.borrow().contains(&pod.uid));
        let pod_waits_for_node = plan::pod_waits_for_node(fence, &staying);
        let (cluster, name) = (self.reads.cluster, &self.target.node);
        let attached = node::attached_to(cluster, name, as_of, pod_waits_for_node).await?;
        let users = if attached.is_empty() {
            &[]
        } else {
            &staying[..]
        };
        Ok(Volumes {
            in_use: volumes_used_by(self.kube(), users).await,
            staying,
            attached,
            freed_at: self.progress.freed_at.get(),
        })
    }
}
