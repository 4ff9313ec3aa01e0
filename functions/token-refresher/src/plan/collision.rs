//! Two tokens with one destination. They would overwrite each other on every run.

use std::collections::HashMap;
use std::iter;

use steward_core::config::{Cluster, Destination, GIVE_OWN_NAMES, TokenRule};
use steward_core::{Cause, Failure, Result};

use super::suspect::Suspect;
use crate::store::Content;
use crate::target::Target;

/// Refuses a destination that two rules name for the target's own cluster.
pub fn refuse_two_rules(target: &Target<'_>, rules: &[TokenRule]) -> Result<()> {
    let (cluster, endpoint) = (target.source.cluster, target.source.endpoint);
    let covers = |rule: &&TokenRule| rule.covers(cluster, &endpoint.groups);
    let destinations = rules.iter().filter(covers).flat_map(|it| &it.destinations);
    let collides = |to: &&Destination| to.address(cluster, &endpoint.account) == target.address;
    if destinations.filter(collides).count() > 1 {
        let why = "two entries of `tokens` would write it, since the cluster is in both their \
                   groups; rename one";
        return Err(Failure::new(Cause::BadConfig, why));
    }
    Ok(())
}

/// For each address, the clusters whose token a rule may send there.
pub type Claims<'a> = HashMap<String, Vec<(&'a Cluster, &'a TokenRule)>>;

/// `own_account` stands in for the account of a cluster that has none in the config.
pub fn claims<'a>(rules: &'a [TokenRule], fleet: &'a [Cluster], own_account: &str) -> Claims<'a> {
    let mut claims = Claims::new();
    for cluster in fleet {
        let account = cluster.account.as_deref().unwrap_or(own_account);
        for rule in rules.iter().filter(|rule| rule.may_cover(cluster)) {
            for to in &rule.destinations {
                let claimants = claims.entry(to.address(cluster, account)).or_default();
                claimants.push((cluster, rule));
            }
        }
    }
    claims
}

/// The other clusters whose token may go to the target's address.
pub fn suspects<'a>(target: &Target<'_>, claims: &Claims<'a>) -> impl Iterator<Item = Suspect<'a>> {
    let claimants = claims.get(&target.address).into_iter().flatten();
    let others = claimants.filter(|(other, _)| *other != target.source.cluster);
    others.filter_map(|(other, rule)| Suspect::new(other, iter::once(*rule)))
}

/// Refuses a destination that a `rival` also wants, unless it already holds this cluster's token:
/// a newcomer must not make that lapse. `content` is what reading it for the target gave.
pub fn refuse_newcomer(
    target: &Target<'_>,
    rival: &Cluster,
    content: Result<Content>,
) -> Result<()> {
    let is_incumbent = match content {
        Ok(content) => !matches!(content, Content::Nothing),
        Err(failure) if failure.cause == Cause::NotOurs => false,
        Err(failure) => return Err(failure),
    };
    if is_incumbent {
        return Ok(());
    }
    let cluster = target.source.cluster;
    let why = format!("it would be written for both {cluster} and {rival}. {GIVE_OWN_NAMES}");
    Err(Failure::new(Cause::BadConfig, why))
}

#[cfg(test)]
mod tests {
    use steward_core::config::ClusterRef;

    use super::*;
    use crate::plan::scene::{Scene, cluster, role};

    #[test]
    fn two_rules_collide_only_if_both_cover_the_cluster() {
        let mut scene = Scene::new(role(), "token");
        let mut second = scene.rule.clone();
        second.sources = Some(vec![ClusterRef::Group("blue".into())]);
        let rules = [scene.rule.clone(), second];
        assert_eq!(refuse_two_rules(&scene.target(), &rules), Ok(()));

        scene.endpoint.groups = vec!["blue".into()];
        let failure = refuse_two_rules(&scene.target(), &rules).unwrap_err();
        assert_eq!(failure.cause, Cause::BadConfig);
    }

    #[test]
    fn only_a_cluster_with_the_same_address_is_a_suspect() {
        let suspects_of = |name| {
            let scene = Scene::new(role(), name);
            let (dev, twin) = (cluster("dev", "us-east-1"), cluster("prod", "eu-west-1"));
            let fleet = [scene.cluster.clone(), dev, twin];
            let (target, rules) = (scene.target(), [scene.rule.clone()]);
            let claims = claims(&rules, &fleet, "111122223333");
            let found = suspects(&target, &claims);
            found.map(|it| it.cluster.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(suspects_of("token"), ["us-east-1/dev", "eu-west-1/prod"]);
        assert_eq!(suspects_of("{cluster}"), ["eu-west-1/prod"]);
        assert!(suspects_of("{region}/{cluster}").is_empty());
    }

    #[test]
    fn only_the_cluster_that_has_the_destination_keeps_it() {
        let (scene, rival) = (Scene::new(role(), "token"), cluster("dev", "us-east-1"));
        let refusal = |content| {
            let refused = refuse_newcomer(&scene.target(), &rival, content);
            refused.err().map(|failure| failure.cause)
        };
        let unread = |cause| Err(Failure::new(cause, "no"));
        assert_eq!(refusal(Ok(Content::Damaged)), None);
        assert_eq!(refusal(Ok(Content::Nothing)), Some(Cause::BadConfig));
        assert_eq!(refusal(unread(Cause::NotOurs)), Some(Cause::BadConfig));
        assert_eq!(refusal(unread(Cause::Rejected)), Some(Cause::Rejected));
    }
}
