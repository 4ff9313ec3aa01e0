//! Takes a plan's steps. It is the function's only writer, and its only test of dry run.
//!
//! Each write is conditional on what was observed, and fails with `Conflict` or `NotFound` if that
//! has changed. Each is recorded as soon as it has succeeded.

mod objects;
mod pods;
mod proof;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use futures::future::join;
use steward_access::Context;
use steward_core::{Cause, Outcome, Requeue, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::journal::{Entry, Journal};
use steward_nodes::node::{self, NodeFacts};
use steward_nodes::pods::{PodFacts, only_uid};
use tokio::sync::{Semaphore, SetOnce};

use self::pods::{PODS_AT_ONCE, PodDeleter};
use self::proof::Proof;
use crate::facts::{Facts, Registration, Target};
use crate::instances::Instances;
use crate::observe;
use crate::plan::{Plan, Step, is_untouched};

const EMPTY_NODE_RETRIES: usize = 4;

/// What the executors of one cluster's targets share.
pub struct Shared<'a> {
    pub context: &'a Context<'a>,
    pub cluster: &'a IndexedCluster,
    pub instances: &'a Instances,
    pub unscheduled: observe::Unscheduled,
    pub peers: observe::Peers,
    pub webhooks: observe::Webhooks,
    /// Set once any target has been [held up](Executor::held_up).
    pub straggler: SetOnce<()>,
    /// Pods wait here and not at the client, where their proof would age in the queue.
    pod_turns: Semaphore,
}

impl<'a> Shared<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        instances: &'a Instances,
    ) -> Self {
        Self {
            context,
            cluster,
            instances,
            unscheduled: Default::default(),
            peers: Default::default(),
            webhooks: Default::default(),
            straggler: SetOnce::new(),
            pod_turns: Semaphore::new(PODS_AT_ONCE),
        }
    }
}

/// Executes the plans of one target for one round.
pub struct Executor<'a> {
    shared: &'a Shared<'a>,
    pub target: &'a Target,
    /// Set once one of its pods has proved slow to delete, as behind a webhook that is down.
    pub held_up: Rc<SetOnce<()>>,
    journal: Journal<'a>,
    proof: Proof<'a>,
    /// The UIDs of the pods that have been deleted, by us or meanwhile by others.
    gone_pods: RefCell<HashSet<String>>,
    has_deleted_node: Cell<bool>,
}

impl<'a> Executor<'a> {
    /// `facts` are those from which the round's first plan was made.
    pub fn new(shared: &'a Shared<'a>, target: &'a Target, facts: Facts) -> Self {
        let Shared {
            context,
            cluster,
            instances,
            ..
        } = shared;
        let uid = match &facts.sighting.registration {
            Registration::Own(node) => Some(node.uid.clone()),
            _ => None,
        };
        let journal = Journal::new(context, cluster, &target.node, uid, &target.instance);
        let proof = Proof::new(context, cluster, instances, target, facts);
        Self {
            shared,
            target,
            held_up: Rc::default(),
            journal,
            proof,
            gone_pods: RefCell::default(),
            has_deleted_node: Cell::new(false),
        }
    }

    /// Takes the steps in turn, up to the first that fails, and returns when to come back.
    pub async fn execute(&self, plan: Plan) -> Result<Requeue> {
        let requeue = Cell::new(plan.requeue);
        let take_all = async {
            for step in plan.steps {
                if self.shared.cluster.dry_run.permits(step.effect()) {
                    let follow_up = self.take(step).await?;
                    requeue.update(|requeue| requeue.sooner(follow_up));
                } else {
                    for entry in step.in_dry_run() {
                        self.journal.report(entry);
                    }
                }
            }
            Ok(requeue.get())
        };
        // The Events of the plan before go out beside this one, so that no write waits for them.
        join(self.journal.flush(), take_all).await.1
    }

    /// Sends the last Events.
    pub async fn finish(&self) {
        self.journal.flush().await;
    }

    async fn take(&self, step: Step) -> Result<Requeue> {
        let (kube, journal) = (self.shared.cluster.kube(), &self.journal);
        match step {
            Step::Report(entry) | Step::AlreadyMarked { entry, .. } => journal.record(entry).await,
            Step::Await { entry, after } => {
                if let Some(entry) = entry {
                    journal.record(entry).await;
                }
                return Ok(Requeue::After(after));
            }
            Step::LookAgain => self.proof.look_again().await?,
            Step::Mark {
                node, marks, entry, ..
            } => {
                node::mark(kube, &node, &marks).await?;
                journal.record(entry).await;
            }
            Step::Postpone { .. } => {}
            Step::ReleaseClaim(release) => {
                self.proof.ensure().await?;
                journal
                    .record(objects::release_claim(kube, &release).await?)
                    .await;
            }
            Step::CreateEmptyNode => {
                if let Some(created) = self.create_empty_node().await? {
                    self.delete_new_empty_node(created).await?;
                }
            }
            Step::DeleteEmptyNode { uid, version } => {
                self.delete_empty_node(&uid, &version).await?
            }
            Step::DeletePods {
                pods,
                releases,
                reason,
            } => {
                let deleter = PodDeleter {
                    context: self.shared.context,
                    kube,
                    journal,
                    proof: &self.proof,
                    turns: &self.shared.pod_turns,
                    on_slow: &|| _ = (self.held_up.set(()), self.shared.straggler.set(())),
                    releases: &releases,
                    reason: &reason,
                    gone: &self.gone_pods,
                };
                deleter.delete_all(&pods).await?;
            }
            Step::DeleteAttachment { attachment, entry } => {
                if objects::delete_attachment(kube, &attachment).await? {
                    journal.record(entry).await;
                }
            }
            Step::DeleteNode { uid, entry } => {
                objects::delete_node(kube, &self.target.node, &only_uid(&uid)).await?;
                self.has_deleted_node.set(true);
                journal.record(entry).await;
            }
        }
        Ok(Requeue::Done)
    }

    /// Returns `None` if the cluster doesn't allow it. The plan's other steps still free EBS
    /// volumes.
    async fn create_empty_node(&self) -> Result<Option<NodeFacts>> {
        let (entry, created) =
            match objects::create_empty_node(self.shared.cluster.kube(), self.target).await {
                Ok(created) => {
                    let reason = "it makes Kubernetes release the deleted Node's volumes";
                    (Entry::new(Outcome::EmptyNodeCreated, reason), Some(created))
                }
                Err(refusal) if matches!(refusal.cause, Cause::MissingRbac | Cause::Rejected) => {
                    let reason = format!("volumes may take a minute or more to move: {refusal}");
                    (Entry::new(Outcome::RightMissing, reason), None)
                }
                Err(failure) => return Err(failure),
            };
        self.journal.record(entry).await;
        Ok(created)
    }

    /// Kubernetes' controllers annotate and taint a new Node at once, which changes its version.
    async fn delete_new_empty_node(&self, mut empty: NodeFacts) -> Result<()> {
        for _ in 0..EMPTY_NODE_RETRIES {
            let conflict = match self.delete_empty_node(&empty.uid, &empty.version).await {
                Err(failure) if failure.cause == Cause::Conflict => failure,
                result => return result,
            };
            let fresh = observe::sighting(
                self.shared.cluster.kube(),
                self.target,
                self.shared.context.now(),
            )
            .await?;
            match fresh.registration {
                Registration::Empty { node, has_lease }
                    if is_untouched(&node, has_lease, fresh.lease) =>
                {
                    empty = *node
                }
                _ => return Err(conflict),
            }
        }
        self.delete_empty_node(&empty.uid, &empty.version).await
    }

    async fn delete_empty_node(&self, uid: &str, version: &str) -> Result<()> {
        // The version too: a kubelet that adopts the Node keeps its UID.
        let params = objects::as_observed(uid, version);
        objects::delete_node(self.shared.cluster.kube(), &self.target.node, &params).await?;
        let entry = Entry::new(Outcome::EmptyNodeDeleted, "no kubelet had touched it");
        self.journal.record(entry).await;
        Ok(())
    }

    /// Whether an earlier plan of this round has seen the pod go.
    pub fn has_deleted(&self, pod: &PodFacts) -> bool {
        self.gone_pods.borrow().contains(&pod.uid)
    }

    pub fn has_deleted_node(&self) -> bool {
        self.has_deleted_node.get()
    }
}
