//! A round's stages for one target: what each reads, and which plan it then asks.

use futures::future::{join, join_all};
use steward_core::marks::PodScope;
use steward_core::{Cause, Result};
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;
use steward_nodes::webhooks::WebhookService;
use tokio::time::Instant;

use crate::execute::Shared;
use crate::facts::{Facts, Target, Workloads};
use crate::observe::{self, Storage};
use crate::plan::{self, Clearance, Fence, NameUse, Outlook, Plan, Step, Waves};

/// Adds what the first stage needs to know of the other Nodes, if the machine is stopped.
pub async fn read_peers(
    shared: &Shared<'_>,
    target: &Target,
    facts: &mut Facts,
    round_began: Instant,
) -> Result<()> {
    let (kube, instances, now) = (
        shared.cluster.kube(),
        shared.instances,
        shared.context.now(),
    );
    if !plan::needs_peers(facts, &shared.cluster.settings.nodes, now) {
        return Ok(());
    }
    let search = shared.peers.any(kube, instances, round_began, |peer| {
        peer.instance != target.instance
    });
    facts.has_live_peer = search.await?;
    if plan::needs_webhooks(facts, now) {
        let down = match shared.webhooks.down(kube, instances, round_began).await {
            // The second stage then moves no pod, and names the file to apply.
            Err(failure) if failure.cause == Cause::MissingRbac => Vec::new(),
            down => down?,
        };
        let runs_here = |it: &WebhookService| it.backends.iter().any(|pod| pod.node == target.node);
        facts.stopped_webhook = down.into_iter().find(runs_here).map(|it| it.name);
    }
    Ok(())
}

/// Returns the pods of a machine that is off, and the plan for them.
pub async fn pods(
    shared: &Shared<'_>,
    target: &Target,
    clearance: &Clearance,
    is_busy: bool,
    round_began: Instant,
) -> Result<(Vec<PodFacts>, Waves)> {
    let Shared {
        context,
        cluster,
        instances,
        ..
    } = shared;
    let (kube, settings) = (cluster.kube(), &cluster.settings.nodes);
    let read_pods = async {
        let mut workloads = Workloads {
            pods: observe::pods(kube, target).await?,
            ..Default::default()
        };
        let losing_their_disks = match clearance {
            _ if !clearance.is_terminated() => Vec::new(),
            Clearance::Fenced(fence) => {
                plan::due(fence, &workloads, is_busy, settings, context.now()).0
            }
            Clearance::Orphaned(_) => plan::held_back(&workloads.pods),
        };
        let storage = observe::storage(kube, losing_their_disks.into_iter()).await;
        let node = clearance.fence().map(|fence| &fence.node);
        let unread = add_local_data(shared, node, &mut workloads, &storage).await?;
        Result::Ok((workloads, unread))
    };
    let read_injectors = async {
        match clearance.fence() {
            Some(fence) if fence.scope == PodScope::Replaceable => {
                shared.webhooks.injectors(kube, round_began).await
            }
            _ => Ok(Vec::new()),
        }
    };
    let (read, injectors) = join(read_pods, read_injectors).await;
    let ((mut workloads, mut unread), now) = (read?, context.now());
    match injectors {
        Ok(injectors) => workloads.injectors = injectors,
        Err(failure) => unread.push(plan::unread_injectors(&failure)),
    }
    if let Some(fence) = clearance.fence() {
        let undecided = plan::needs_prospects(fence, &workloads.pods, now);
        let others = (&shared.peers, &shared.webhooks, round_began);
        workloads.prospects =
            Box::pin(observe::prospects(kube, instances, others, &undecided)).await;
    }

    let mut waves = match clearance {
        Clearance::Fenced(fence) => plan::fenced(fence, &workloads, is_busy, settings, now),
        Clearance::Orphaned(orphans) if orphans.name == NameUse::Vacant => {
            let has_local_data = workloads
                .local_data
                .iter()
                .any(|local| !local.volumes.is_empty());
            let vacancy = observe::vacancy(cluster, instances, target, has_local_data).await?;
            workloads.has_rival = vacancy.rivals != Ok(Vec::new());
            plan::orphaned(orphans, &workloads, Some(&vacancy), settings)
        }
        Clearance::Orphaned(orphans) => plan::orphaned(orphans, &workloads, None, settings),
    };
    waves.second.extend(unread);
    Ok((workloads.pods, waves))
}

/// The plan for a fenced Node, given its pods that this round has seen go, and those that stay.
pub async fn removal(
    shared: &Shared<'_>,
    target: &Target,
    fence: &Fence,
    gone: &[PodFacts],
    staying: &[PodFacts],
) -> Result<Plan> {
    let Shared {
        context, cluster, ..
    } = shared;
    let settings = &cluster.settings.nodes;
    let is_urgent = plan::is_urgent(fence, staying);
    let volumes = observe::volumes(cluster, target, &fence.node, gone, staying, is_urgent).await?;
    let mut plan = plan::removal(fence, staying, &volumes, settings, context.now());

    // Once the Node has gone, nothing leads to the pods that had left it and need its disks.
    let is_last_chance = plan.deletes_node() || fence.outlook == Outlook::Finalizing;
    if is_last_chance && fence.outlook != Outlook::Removed {
        let storage = shared.unscheduled.storage(cluster.kube()).await;
        let pods = storage.iter().flatten().map(|each| each.pod.clone());
        let mut workloads = Workloads {
            pods: pods.collect(),
            ..Default::default()
        };
        let unread = add_local_data(shared, Some(&fence.node), &mut workloads, storage).await?;
        plan.steps = [unread, plan::stranded(&workloads, settings), plan.steps].concat();
    }
    Ok(plan)
}

/// Returns a report for each pod whose volumes could not be read.
async fn add_local_data(
    shared: &Shared<'_>,
    node: Option<&NodeFacts>,
    workloads: &mut Workloads,
    storage: &[Result<Storage>],
) -> Result<Vec<Step>> {
    let (kube, settings) = (shared.cluster.kube(), &shared.cluster.settings.nodes);
    let reads = storage.iter().map(async |storage| {
        let storage = storage.as_ref().map_err(Clone::clone)?;
        observe::local_data(kube, shared.instances, node, storage, settings).await
    });
    let mut unread = Vec::new();
    for read in join_all(reads).await {
        match read {
            Ok(local) => workloads.local_data.push(local),
            Err(failure) => unread.push(plan::unread(failure, settings)?),
        }
    }
    Ok(unread)
}
