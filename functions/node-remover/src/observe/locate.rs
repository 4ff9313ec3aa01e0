//! Finds the targets of some messages in one cluster.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::{join, join_all};
use jiff::Timestamp;
use steward_access::time::Clock;
use steward_core::instance::{InstanceId, State};
use steward_core::{Failure, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::index::Key;
use steward_nodes::instances::Instances;
use steward_nodes::message::Message;
use steward_nodes::node::NamedAfter;

use super::namesakes::NamesakeSearch;
use super::node::{FirstRead, attachments_of};
use super::workloads;
use crate::facts::{StateEvent, Target};
use crate::plan;

/// The result of one search. A failed read omits only its own target.
#[derive(Default)]
pub struct Located {
    pub targets: Vec<(Target, Option<FirstRead>)>,
    pub failure: Option<Failure>,
}

/// Each of its searches returns only the targets that no other has.
pub struct Locator {
    /// An index that is complete at this time holds whatever the messages are about.
    pub as_of: Timestamp,
    pub(super) namesakes: NamesakeSearch,
    clock: Clock,
    events: BTreeMap<InstanceId, StateEvent>,
    /// A machine that is dead has registered before this.
    sent: Timestamp,
    found: RefCell<Vec<Target>>,
    /// Targets that the index has, but whose Nodes have been deleted.
    deleted: RefCell<Vec<Target>>,
}

impl Locator {
    /// Returns the Nodes that the index has, however stale it is. Terminations are confirmed with
    /// EC2 concurrently: that state is final, so it need not be read after the Node.
    pub async fn start(
        cluster: &IndexedCluster,
        instances: &Instances,
        messages: &[&Message],
        clock: Clock,
    ) -> Result<(Self, Located)> {
        let now = clock.now();
        let as_of = messages.iter().map(|it| it.as_of(now)).max();
        let sent = messages.iter().map(|it| it.sent.unwrap_or(now)).max();
        let mut locator = Self {
            as_of: as_of.unwrap_or(now),
            namesakes: NamesakeSearch::default(),
            clock,
            events: plan::message::latest_events(messages),
            sent: sent.unwrap_or(now),
            found: RefCell::default(),
            deleted: RefCell::default(),
        };
        cluster
            .nodes
            .catch_up(cluster.kube(), Timestamp::MIN)
            .await?;
        let indexed = locator.indexed(cluster);
        let address = |target: &Target| NamedAfter::of(&target.node).address();
        locator.namesakes = NamesakeSearch::new(indexed.iter().filter_map(address).collect());

        let terminated = indexed.iter().filter(|it| is_terminated(it));
        let prefetch = instances.prefetch(terminated.map(|it| &it.instance));
        let (located, ()) = join(locator.read(cluster, indexed.clone()), prefetch).await;
        Ok((locator, located))
    }

    /// The Nodes that have joined since the index was last caught up.
    pub async fn new_nodes(&self, cluster: &IndexedCluster) -> Located {
        let as_of = if !self.missing().is_empty() {
            self.as_of
        } else if self.events.values().any(|event| !event.state.is_alive()) {
            // An instance that has registered twice may have a newer Node than the one that was
            // found.
            self.sent
        } else {
            Timestamp::MIN
        };
        match cluster.nodes.catch_up(cluster.kube(), as_of).await {
            Ok(()) => self.read(cluster, self.indexed(cluster)).await,
            Err(failure) => Located {
                targets: Vec::new(),
                failure: Some(failure),
            },
        }
    }

    /// The deleted Nodes that still have a pod to delete, or an attachment created before `as_of`.
    pub async fn deleted_nodes(&self, cluster: &IndexedCluster, as_of: Timestamp) -> Located {
        let mut dead = self.missing();
        dead.retain(|instance| !self.events[instance].state.is_alive());
        let by_attachment = dead.into_iter().map(async |instance| {
            let attachments = attachments_of(cluster, instance, as_of).await?;
            let targets = attachments
                .into_iter()
                .map(|it| self.target(instance, it.node));
            Ok(targets.collect())
        });
        let mut searches: Vec<Result<Vec<_>>> = join_all(by_attachment).await;
        let by_pod = self.deleted.take().into_iter().filter(is_terminated);
        searches.extend(join_all(by_pod.map(|it| if_it_has_pods(cluster, it))).await);
        self.collect(searches)
    }

    /// The Nodes that were deleted before the index saw them, or that it has since dropped, and that
    /// still have a pod to delete. Without an EBS attachment, nothing else leads to those.
    pub async fn unindexed_deleted_nodes(&self, cluster: &IndexedCluster) -> Located {
        let mut terminated = self.missing();
        terminated.retain(|instance| self.events[instance].is_termination());
        let mut searches = Vec::new();
        for instance in terminated {
            let key = Key::Instance(instance.clone());
            match cluster.nodes.deleted_name(cluster.kube(), &key).await {
                Ok(None) => {}
                Ok(Some(node)) => {
                    searches.push(if_it_has_pods(cluster, self.target(instance, node)))
                }
                Err(failure) => return self.collect(vec![Err(failure)]),
            }
        }
        self.collect(join_all(searches).await)
    }

    fn collect(&self, searches: Vec<Result<Vec<Target>>>) -> Located {
        let mut located = Located::default();
        for search in searches {
            match search {
                Ok(targets) => targets
                    .into_iter()
                    .for_each(|it| self.add(&mut located, it, None)),
                Err(failure) => located.failure = Some(failure),
            }
        }
        located
    }

    /// A terminated machine's Node is deleted only after its attachments have been read, so a cold
    /// process lists them beside the taint.
    pub async fn prefetch_attachments(&self, cluster: &IndexedCluster) {
        let mut states = self.events.values().map(|event| event.state);
        if states.any(|state| state == State::Terminated) {
            cluster.attachments.prefetch(cluster.kube()).await;
        }
    }

    /// The targets in the index of Nodes that have not been read yet.
    fn indexed(&self, cluster: &IndexedCluster) -> Vec<Target> {
        let all = self.events.keys().flat_map(|instance| {
            let names = cluster.nodes.names(&Key::Instance(instance.clone()));
            names.into_iter().map(|node| self.target(instance, node))
        });
        let (found, deleted) = (self.found.borrow(), self.deleted.borrow());
        all.filter(|it| !found.contains(it) && !deleted.contains(it))
            .collect()
    }

    async fn read(&self, cluster: &IndexedCluster, targets: Vec<Target>) -> Located {
        let reads = targets
            .iter()
            .map(|it| FirstRead::new(cluster.kube(), it, self.clock.now()));
        let (reads, mut located) = (join_all(reads).await, Located::default());
        // An instance may have two Nodes, and its message must come back for the one that failed.
        let failed = targets.iter().zip(&reads).filter(|(_, read)| read.is_err());
        let failed: Vec<_> = failed.map(|(it, _)| it.instance.clone()).collect();
        for (target, read) in targets.into_iter().zip(reads) {
            match read {
                Ok(_) if failed.contains(&target.instance) => {}
                Ok(read) if read.node_and_lease.own_node().is_some() => {
                    self.add(&mut located, target, Some(read))
                }
                Ok(_) => self.deleted.borrow_mut().push(target),
                Err(failure) => located.failure = Some(failure),
            }
        }
        located
    }

    fn add(&self, located: &mut Located, target: Target, read: Option<FirstRead>) {
        let mut found = self.found.borrow_mut();
        if !found.contains(&target) {
            found.push(target.clone());
            located.targets.push((target, read));
        }
    }

    /// The instances that have no target yet.
    fn missing(&self) -> Vec<&InstanceId> {
        let found = self.found.borrow();
        let is_missing = |instance: &&InstanceId| found.iter().all(|it| it.instance != **instance);
        self.events.keys().filter(is_missing).collect()
    }

    fn target(&self, instance: &InstanceId, node: String) -> Target {
        Target {
            instance: instance.clone(),
            node,
            event: self.events.get(instance).copied(),
            as_of: self.as_of,
            dead_by: self.sent,
        }
    }
}

async fn if_it_has_pods(cluster: &IndexedCluster, target: Target) -> Result<Vec<Target>> {
    let pods = workloads::pods(cluster.kube(), &target).await?;
    let has_orphans = !plan::deletable_orphans(&pods).is_empty();
    Ok(Vec::from_iter(has_orphans.then_some(target)))
}

fn is_terminated(target: &Target) -> bool {
    target.event.is_some_and(StateEvent::is_termination)
}
