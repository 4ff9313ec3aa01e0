//! A round's second and third stages for one target: what each reads, and which plan it then asks.

use futures::future::join_all;
use steward_core::Result;
use steward_nodes::node::NodeFacts;
use steward_nodes::pods::PodFacts;
use tokio::time::Instant;

use crate::execute::Shared;
use crate::facts::{Target, Workloads};
use crate::observe::{self, Storage};
use crate::plan::{self, Clearance, Fence, NameUse, Outlook, Plan, Step, Waves};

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
    let mut workloads = Workloads {
        pods: observe::pods(kube, target).await?,
        ..Default::default()
    };
    let now = context.now();
    let losing_their_disks = match clearance {
        _ if !clearance.is_terminated() => Vec::new(),
        Clearance::Fenced(fence) => plan::due(fence, &workloads, is_busy, settings, now).0,
        Clearance::Orphaned(_) => plan::held_back(&workloads.pods),
    };
    let storage = observe::storage(kube, losing_their_disks.into_iter()).await;
    let node = clearance.fence().map(|fence| &fence.node);
    let unread = add_local_data(shared, node, &mut workloads, &storage).await?;
    if let Some(fence) = clearance.fence() {
        let undecided = plan::needs_prospects(fence, &workloads.pods, now);
        let peers = (&shared.peers, round_began);
        workloads.prospects =
            Box::pin(observe::prospects(kube, instances, peers, &undecided)).await;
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
