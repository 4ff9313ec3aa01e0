//! Which clusters the config's token rules cover.

use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use steward_access::Context;
use steward_access::endpoint::Lookup;
use steward_access::fleet::Connection;
use steward_core::Failure;
use steward_core::config::{Cluster, Discovery, TokenRule};

use crate::target::{Source, Target};

/// Every token waits for the listings, so one that is throttled may take only a part of the run.
const LISTING_LIMIT: Duration = Duration::from_secs(15);

/// The clusters that may have tokens, and the discoveries that failed. The whole list comes before
/// any token, because a namesake further down forbids one.
pub async fn sources(context: &Context<'_>) -> (Vec<Cluster>, Vec<(Cluster, Failure)>) {
    let is_wanted = |discovery: &Discovery| has_tokens(context, &discovery.anywhere());
    let deadline = context.deadline.capped(LISTING_LIMIT);
    let members = context
        .fleet
        .members_by(deadline, &context.config, is_wanted);
    let (mut clusters, mut failures) = (Vec::new(), Vec::new());
    for member in members.collect::<Vec<_>>().await {
        match member {
            Ok(cluster) if has_tokens(context, &cluster) => clusters.push(cluster),
            Ok(_) => {}
            Err(failure) => failures.push(failure),
        }
    }
    (clusters, failures)
}

/// The rules that cover a cluster whose tags are known.
pub fn rules<'a>(
    context: &'a Context<'_>,
    source: &'a Connection,
) -> impl Iterator<Item = &'a TokenRule> {
    let rules = context.config.tokens.iter();
    rules.filter(|rule| rule.covers(&source.cluster, &source.endpoint.groups))
}

/// The clusters that the run has connected to. This makes no call.
pub fn connected(context: &Context<'_>, clusters: &[Cluster]) -> Vec<Rc<Connection>> {
    let active = |cluster| match context.fleet.latest(cluster)? {
        Lookup::Active(connection) => Some(connection),
        Lookup::Inactive(_) | Lookup::Unselected => None,
    };
    clusters.iter().filter_map(active).collect()
}

/// Every destination of each of the `sources`.
pub fn targets<'a>(
    context: &'a Context<'_>,
    sources: &'a [Rc<Connection>],
) -> impl Iterator<Item = Target<'a>> {
    sources.iter().flat_map(move |source| {
        rules(context, source).flat_map(move |rule| targets_of(context, source, rule))
    })
}

/// The destinations that one rule gives one cluster's token.
pub fn targets_of<'a>(
    context: &'a Context<'_>,
    connection: &'a Connection,
    rule: &'a TokenRule,
) -> impl Iterator<Item = Target<'a>> {
    let source = Source {
        stack: context.stack,
        cluster: &connection.cluster,
        endpoint: &connection.endpoint,
        identity: &rule.identity,
    };
    rule.destinations
        .iter()
        .map(move |to| Target::new(source, to))
}

/// Whether a rule may cover a cluster whose tags are not known yet.
pub fn has_tokens(context: &Context<'_>, cluster: &Cluster) -> bool {
    let rules = &context.config.tokens;
    rules.iter().any(|rule| rule.may_cover(cluster))
}

/// The discoveries that a rule may cover, and that this process has never listed. They hide
/// clusters and destinations of which nothing is known.
pub fn unlisted<'a>(context: &'a Context<'_>) -> impl Iterator<Item = &'a Discovery> {
    context.config.discoveries.iter().filter(|discovery| {
        !context.fleet.has_listed(discovery) && has_tokens(context, &discovery.anywhere())
    })
}
