//! Puts a run's clusters in order of need. A new process knows no expiry, and EKS may not let it
//! look every cluster up in one run. So it first asks Secrets Manager, which needs no look-up.

use std::time::Duration;

use futures::{StreamExt, stream};
use steward_access::Context;
use steward_access::fleet::CONCURRENCY;
use steward_core::Result;
use steward_core::config::{Cluster, Store};

use crate::plan::order;
use crate::reconcile::Memory;
use crate::store::{Owner, secrets_manager};

/// This many look-ups take seconds even under a rate limit, so their order doesn't matter.
const FEW: usize = 30;
/// Every token waits for these reads. Those that they don't reach keep their place in the rotation.
const READ_LIMIT: Duration = Duration::from_secs(4);

pub async fn by_need<'a>(
    context: &Context<'_>,
    memory: &Memory,
    fleet: &'a [Cluster],
) -> Vec<&'a Cluster> {
    let mut clusters: Vec<_> = fleet.iter().collect();
    order::rotate(&mut clusters, context.now());

    let is_new = |it: &&&Cluster| !context.fleet.knows(it) && memory.expiries.all(it).is_empty();
    let new: Vec<_> = clusters.iter().filter(is_new).collect();
    if new.len() > FEW {
        let deadline = context.deadline.capped(READ_LIMIT);
        let reads = stream::iter(new).for_each_concurrent(CONCURRENCY, async |cluster| {
            // A failure that matters is met again, and reported, when the cluster has its turn.
            _ = deadline.bound(read_expiry(context, memory, cluster)).await;
        });
        reads.await;
    }

    let now = context.now();
    clusters.sort_by_cached_key(|cluster| order::need(&memory.expiries.all(cluster), now));
    clusters
}

/// Of the secret that is renewed most often, among those that the cluster may have.
async fn read_expiry(context: &Context<'_>, memory: &Memory, cluster: &Cluster) -> Result<()> {
    let rules = context
        .config
        .tokens
        .iter()
        .filter(|rule| rule.may_cover(cluster));
    let secrets = rules
        .flat_map(|rule| &rule.destinations)
        .filter_map(|to| match &to.store {
            Store::SecretsManager(store) => Some((to, store)),
            Store::Kubernetes(_) => None,
        });
    let Some((to, store)) = secrets.min_by_key(|(to, _)| to.period) else {
        return Ok(());
    };
    let aws = &context.fleet.aws;
    let account = match &cluster.account {
        Some(account) => account,
        None => &aws.own_role().await?.account,
    };
    let (client, name) = (
        secrets_manager::client(aws, store).await?,
        to.name_for(cluster, account),
    );
    let is_ours = |owner: Owner<'_>| owner.stack == context.stack;
    let expires = secrets_manager::expiry(&client, &memory.versions, &name, is_ours).await?;
    // A token that lapsed while no process ran is not known to be beyond help, so it stays unknown.
    if expires.is_some_and(|expires| context.now() < expires) {
        memory
            .expiries
            .note(cluster, &to.address(cluster, account), expires);
    }
    Ok(())
}
