//! Finds the targets of some messages in one cluster.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{try_join, try_join_all};
use jiff::Timestamp;
use steward_access::clock::Clock;
use steward_core::Result;
use steward_core::instance::{InstanceId, State};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::index::Key;
use steward_nodes::message::Message;

use crate::facts::{Hint, Sighting, Target};
use crate::{observe, plan};

pub struct Locator<'a> {
    cluster: &'a IndexedCluster,
    clock: Clock,
    hints: BTreeMap<InstanceId, Hint>,
    as_of: Timestamp,
    /// A machine that is dead has registered before this.
    sent: Timestamp,
}

impl<'a> Locator<'a> {
    pub fn new(cluster: &'a IndexedCluster, messages: &[&Message], clock: Clock) -> Self {
        let now = clock.now();
        let as_of = messages.iter().map(|message| message.as_of(now)).max();
        let sent = messages
            .iter()
            .map(|message| message.sent.unwrap_or(now))
            .max();
        Self {
            cluster,
            clock,
            hints: plan::message::latest_hints(messages),
            as_of: as_of.unwrap_or(now),
            sent: sent.unwrap_or(now),
        }
    }

    /// What an index of any age points to.
    pub async fn already_indexed(&self) -> Result<Vec<(Target, Sighting)>> {
        self.cluster
            .nodes
            .catch_up(self.cluster.kube(), Timestamp::MIN)
            .await?;
        let targets = self
            .hints
            .keys()
            .flat_map(|instance| self.targets(instance, self.node_names(instance)));
        self.sight(targets).await
    }

    /// The deleted Nodes that are known without catching up, and that hold something back: by an
    /// attachment of an instance that has no `known` target, or by a pod of one that has
    /// `vanished`.
    pub async fn orphaned(&self, known: &[Target], vanished: Vec<Target>) -> Result<Vec<Target>> {
        let by_attachment = self
            .missing(known)
            .map(|instance| self.with_leftovers(instance, Timestamp::MIN));
        let mut found = try_join_all(by_attachment).await?.concat();
        for target in vanished {
            let is_dead = target
                .hint
                .is_some_and(|hint| hint.state == State::Terminated);
            if is_dead && !found.contains(&target) {
                let pods = observe::pods(self.cluster.kube(), &target).await?;
                found.extend((!plan::held_back(&pods).is_empty()).then_some(target));
            }
        }
        Ok(found)
    }

    /// Catches the indexes up, and returns the targets that are not `known` yet: Nodes that have
    /// just joined, and those that have been deleted with their attachments left.
    pub async fn catch_up(&self, known: &[Target]) -> Result<Vec<Target>> {
        let IndexedCluster {
            nodes, attachments, ..
        } = self.cluster;
        let kube = self.cluster.kube();
        let missing: Vec<_> = self.missing(known).collect();
        if !missing.is_empty() {
            try_join(
                nodes.catch_up(kube, self.as_of),
                attachments.catch_up(kube, self.as_of),
            )
            .await?;
        } else if self.hints.values().any(|hint| !hint.state.is_alive()) {
            // An instance that has registered twice may have a newer Node than the one that is
            // known.
            nodes.catch_up(kube, self.sent).await?;
        }
        let by_attachment = missing
            .into_iter()
            .map(|instance| self.with_leftovers(instance, self.as_of));
        let mut found = try_join_all(by_attachment).await?.concat();

        let indexed = self
            .hints
            .keys()
            .flat_map(|instance| self.targets(instance, self.node_names(instance)));
        let new: Vec<_> = indexed
            .filter(|target| !known.contains(target) && !found.contains(target))
            .collect();
        // An index that is complete enough for this event may still hold a Node deleted since.
        let present = self
            .sight(new)
            .await?
            .into_iter()
            .filter(|(_, sighting)| sighting.is_own());
        found.extend(present.map(|(target, _)| target));
        Ok(found)
    }

    fn missing(&self, known: &[Target]) -> impl Iterator<Item = &InstanceId> {
        let is_known =
            |instance: &&InstanceId| known.iter().any(|target| target.instance == **instance);
        self.hints
            .keys()
            .filter(move |instance| !is_known(instance))
    }

    async fn with_leftovers(&self, instance: &InstanceId, as_of: Timestamp) -> Result<Vec<Target>> {
        let leftovers = observe::attachments_of(self.cluster, instance, as_of).await?;
        let names = leftovers.into_iter().map(|attachment| attachment.node);
        Ok(self.targets(instance, names.collect()))
    }

    async fn sight(
        &self,
        targets: impl IntoIterator<Item = Target>,
    ) -> Result<Vec<(Target, Sighting)>> {
        let reads = targets.into_iter().map(async |target| {
            let sighting =
                observe::sighting(self.cluster.kube(), &target, self.clock.now()).await?;
            Ok((target, sighting))
        });
        try_join_all(reads).await
    }

    fn node_names(&self, instance: &InstanceId) -> BTreeSet<String> {
        self.cluster.nodes.names(&Key::Instance(instance.clone()))
    }

    fn targets(&self, instance: &InstanceId, nodes: BTreeSet<String>) -> Vec<Target> {
        let (hint, as_of) = (self.hints.get(instance).copied(), self.as_of);
        let target = |node| Target {
            instance: instance.clone(),
            node,
            hint,
            as_of,
            was_removed: false,
        };
        nodes.into_iter().map(target).collect()
    }
}
