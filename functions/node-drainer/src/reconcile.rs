//! One pass over one cluster: find the batch's Nodes, cordon them all, and only then evict.

use std::time::Duration;

use futures::future::join_all;
use steward_access::deadline::Deadline;
use steward_access::{Context, requeue};
use steward_core::{Cause, Failure, Requeue, Result};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::ec2;
use steward_nodes::message::Message;
use steward_nodes::node::NodeFacts;
use steward_nodes::route::Answer;

use crate::execute::{NodeExecutor, execute};
use crate::hooks::Hooks;
use crate::observe;
use crate::plan::{self, Drain, NodeStep, Plan};

/// Keeps a pass short, so that other batches get their cordons and hooks their heartbeats.
const EVICT_FOR: Duration = Duration::from_secs(8);
/// A Node's status changes often, and each change fails a conditional write. This allows two more.
const CORDON_PATIENCE: Duration = Duration::from_millis(50);

/// A notice, and one Node of its instance.
struct Target<'a> {
    message: &'a Message,
    node: NodeFacts,
    /// A write has been tried since the Node was read.
    is_stale: bool,
    /// What the first stage has found of its drain.
    drain: Option<Drain>,
}

struct Pass<'a> {
    context: &'a Context<'a>,
    cluster: &'a IndexedCluster,
    hooks: &'a Hooks,
    instances: ec2::Described,
    /// No eviction starts after this.
    last_eviction: Deadline,
}

pub async fn reconcile_in_cluster(
    context: &Context<'_>,
    cluster: &IndexedCluster,
    hooks: &Hooks,
    messages: &[&Message],
) -> Answer {
    let found = match observe::nodes(cluster, messages, context.now()).await {
        Ok(found) => found,
        Err(failure) => return failure.into(),
    };
    let wanted = found
        .iter()
        .map(|(message, node)| (message.event.instance.clone(), node.zone.clone()));
    let instances = ec2::describe(&cluster.ec2, &wanted.collect()).await;
    let mut pass = Pass {
        context,
        cluster,
        hooks,
        instances,
        last_eviction: context.deadline,
    };

    let target = |(message, node)| Target {
        message,
        node,
        is_stale: false,
        drain: None,
    };
    let targets = found.into_iter().map(target).collect();
    let marked = requeue::repeat(
        targets,
        CORDON_PATIENCE,
        context.deadline,
        async |targets| {
            let results = join_all(targets.iter_mut().map(|target| pass.mark(target))).await;
            results.into_iter().map(Requeue::unless_outdated).collect()
        },
    )
    .await;
    let all_cordoned = marked
        .iter()
        .all(|(_, result)| *result == Ok(Requeue::Done));

    pass.last_eviction = context.deadline.for_starting().capped(EVICT_FOR);
    let drains = marked.into_iter().map(async |(target, marked)| {
        let result = match marked {
            Ok(Requeue::Done) => Requeue::unless_outdated(pass.drain(&target, all_cordoned).await),
            Ok(Requeue::After(_)) => Err(Failure::new(Cause::Conflict, "the Node keeps changing")),
            Err(failure) => Err(failure),
        };
        if let Err(failure) = &result {
            let subject = cluster.subject().node(&target.node.name);
            context
                .report
                .fail(subject.instance(&target.message.event.instance), failure);
        }
        (target.message.position, result)
    });
    Answer {
        reconciled: join_all(drains).await,
        failure: None,
    }
}

impl Pass<'_> {
    async fn mark(&self, target: &mut Target<'_>) -> Result<Requeue> {
        let (event, settings) = (&target.message.event, &self.context.config.drain);
        let instance = self.instances[&event.instance].clone()?;
        let node = match std::mem::replace(&mut target.is_stale, true) {
            true => observe::node_again(self.cluster.kube(), &target.node).await?,
            false => Some(target.node.clone()),
        };
        let (hook, now) = (self.hooks.facts(target.message), self.context.now());
        let is_unproven = plan::notice::is_unproven(target.message, hook, now);
        let (plan, drain) = plan::node(event, is_unproven, node, instance, settings, now);
        target.drain = drain;
        self.execute(target, plan).await
    }

    async fn drain(&self, target: &Target<'_>, all_cordoned: bool) -> Result<Requeue> {
        let Target { message, node, .. } = target;
        let (settings, now) = (&self.context.config.drain, self.context.now());
        let Some(drain) = &target.drain else {
            return Ok(Requeue::Done);
        };
        if let Some(plan) = plan::hold_back(message, drain, all_cordoned, now) {
            return self.execute(target, plan).await;
        }
        let pods = observe::pods(self.cluster.kube(), node).await?;
        let must_go = |pod: &_| plan::must_go(pod, message.event.time);
        let (leaving, staying): (Vec<_>, Vec<_>) = pods.into_iter().partition(must_go);
        let plan = match drain {
            Drain::Overtaken(reason) => plan::overtaken(reason, &leaving),
            Drain::Unproven => plan::unproven(message, leaving, settings, now),
            Drain::Running if !leaving.is_empty() => {
                plan::evictions(message, leaving, settings, now)
            }
            Drain::Running => {
                let volumes = observe::volumes_to_detach(self.cluster, node, &staying, now).await?;
                plan::volumes(message, &volumes, settings, now)
            }
        };
        self.execute(target, plan).await
    }

    async fn execute(&self, target: &Target<'_>, plan: Plan<NodeStep>) -> Result<Requeue> {
        let Self {
            context,
            cluster,
            last_eviction,
            ..
        } = *self;
        let executor = NodeExecutor::new(
            context,
            cluster,
            &target.node,
            &target.message.event.instance,
            last_eviction,
        );
        execute(context, &executor, plan).await
    }
}
