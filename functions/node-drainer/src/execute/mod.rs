//! Takes a plan's steps. It is the function's only writer, and [`execute`] its only test of dry
//! run.

mod evict;
mod executor;
mod hook;
mod notice;

use std::ops::ControlFlow::{self, Break, Continue};

use steward_access::Context;
use steward_access::deadline::Deadline;
use steward_core::dry_run::DryRun;
use steward_core::instance::InstanceId;
use steward_core::{Cause, Failure, Requeue, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::journal::{Entry, Journal};
use steward_nodes::node::{self, NodeFacts};

use self::executor::Executor;
pub use self::executor::execute;
pub use self::hook::{COMPLETE, HEARTBEAT};
pub use self::notice::NoticeExecutor;
use crate::observe;
use crate::plan::{NodeStep, in_brief};

/// For one Node.
pub struct NodeExecutor<'a> {
    cluster: &'a IndexedCluster,
    node: &'a NodeFacts,
    journal: Journal<'a>,
    last_eviction: Deadline,
}

impl<'a> NodeExecutor<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        node: &'a NodeFacts,
        instance: &'a InstanceId,
        last_eviction: Deadline,
    ) -> Self {
        let journal = Journal::new(
            context,
            cluster,
            &node.name,
            Some(node.uid.clone()),
            instance,
        );
        Self {
            cluster,
            node,
            journal,
            last_eviction,
        }
    }
}

impl Executor for NodeExecutor<'_> {
    type Step = NodeStep;

    fn dry_run(&self) -> DryRun {
        self.cluster.dry_run
    }

    async fn take(&self, step: NodeStep) -> Result<ControlFlow<Requeue>> {
        let (kube, journal) = (self.cluster.kube(), &self.journal);
        match step {
            NodeStep::Report(entry) => journal.record(entry),
            NodeStep::Preview(_) => {}
            NodeStep::Await(after) => return Ok(Break(Requeue::After(after))),
            NodeStep::LookAgain => {
                let deleted = || Failure::new(Cause::NotFound, "the Node has just been deleted");
                observe::node_again(kube, self.node)
                    .await?
                    .ok_or_else(deleted)?;
            }
            NodeStep::Mark { node, marks, entry } => {
                node::mark(kube, &node, &marks).await?;
                journal.record(entry);
            }
            NodeStep::Evict { pods, mut summary } => {
                let states = evict::evict_all(kube, journal, &pods, self.last_eviction).await?;
                summary.reason += &in_brief(&states);
                journal.record(summary);
            }
        }
        Ok(Continue(()))
    }

    fn report(&self, entry: Entry) {
        self.journal.report(entry);
    }

    async fn finish(&self, _: &Result<Requeue>) {
        self.journal.flush().await;
    }
}
