//! The two ways in which targets clash.
//!
//! Rivals have one destination, and would overwrite each other on every run. Namesakes are clusters
//! of one name: a role's token names its cluster, but no region or account, so it opens every
//! cluster of that name that admits the role.

use std::collections::HashMap;
use std::iter;

use steward_access::fleet::endpoint::Endpoint;
use steward_core::config::{self, Cluster, Destination, Discovery, Identity, TokenRule};
use steward_core::{Cause, Failure, Result};

use crate::store::Content;
use crate::target::Target;

/// Another cluster, whose tags decide whether it clashes with a target.
pub struct PossibleClash<'a> {
    pub cluster: &'a Cluster,
    /// It clashes if one of these covers it.
    rules: Vec<&'a TokenRule>,
}

impl<'a> PossibleClash<'a> {
    /// `None` if no tags could bring the cluster under one of the rules, which saves describing it.
    fn new(cluster: &'a Cluster, rules: impl Iterator<Item = &'a TokenRule>) -> Option<Self> {
        let rules: Vec<_> = rules.filter(|rule| rule.may_cover(cluster)).collect();
        (!rules.is_empty()).then_some(Self { cluster, rules })
    }

    /// `lookup` is `None` for a cluster that is not ours or not active. In doubt, it clashes.
    pub fn is_confirmed(
        &self,
        target: &Target<'_>,
        lookup: Result<Option<&Endpoint>, &Failure>,
    ) -> bool {
        match lookup {
            // The target's own cluster, reached through a role in its own account.
            Ok(Some(found)) if found.id == target.source.endpoint.id => false,
            Ok(Some(found)) => {
                let covers = |rule: &&TokenRule| rule.covers(self.cluster, &found.groups);
                self.rules.iter().any(covers)
            }
            Ok(None) => false,
            Err(_) => true,
        }
    }
}

/// Refuses a destination that two rules name for the target's own cluster.
pub fn refuse_two_rules(target: &Target<'_>, rules: &[TokenRule]) -> Result<()> {
    let (cluster, endpoint) = (target.source.cluster, target.source.endpoint);
    let covers = |rule: &&TokenRule| rule.covers(cluster, &endpoint.groups);
    let destinations = rules.iter().filter(covers).flat_map(|it| &it.destinations);
    let collides = |to: &&Destination| to.address(cluster, &endpoint.account) == target.address;
    if destinations.filter(collides).count() > 1 {
        let why = "two entries of `tokens` would write the destination, since the cluster is in both their \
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
pub fn rivals<'a>(
    target: &Target<'_>,
    claims: &Claims<'a>,
) -> impl Iterator<Item = PossibleClash<'a>> {
    let claimants = claims.get(&target.address).into_iter().flatten();
    let others = claimants.filter(|(other, _)| *other != target.source.cluster);
    others.filter_map(|(other, rule)| PossibleClash::new(other, iter::once(*rule)))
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
    let fix = config::GIVE_OWN_NAMES;
    let why = format!("the destination would be written for both {cluster} and {rival}. {fix}");
    Err(Failure::new(Cause::BadConfig, why))
}

/// The other clusters that the target's token may open.
pub fn namesakes<'a>(
    target: &'a Target<'_>,
    rules: &'a [TokenRule],
    fleet: &'a [Cluster],
) -> impl Iterator<Item = PossibleClash<'a>> {
    let cluster = target.source.cluster;
    let is_namesake = move |other: &&Cluster| other.name == cluster.name && *other != cluster;
    let others = fleet.iter().filter(is_namesake);
    others.filter_map(move |other| PossibleClash::new(other, rules_of_role(target, rules)))
}

/// Refuses a role's token if a namesake has been confirmed.
pub fn refuse_namesake(target: &Target<'_>, confirmed: Option<&Cluster>) -> Result<()> {
    let (Identity::Role(role), Some(other)) = (target.source.identity, confirmed) else {
        return Ok(());
    };
    let why = config::namesakes(role, target.source.cluster, other);
    Err(Failure::new(Cause::BadConfig, why))
}

/// A cluster that the token would open, if one of the `unlisted` discoveries turns out to have it.
pub fn hidden_namesake<'a>(
    target: &Target<'_>,
    rules: &[TokenRule],
    unlisted: impl Iterator<Item = &'a Discovery>,
) -> Option<Cluster> {
    let cluster = target.source.cluster;
    let has_role = |other: &Cluster| rules_of_role(target, rules).any(|it| it.may_cover(other));
    let mut candidates = unlisted.map(|discovery| discovery.candidate(cluster.name.clone()));
    candidates.find(|other| !other.is(cluster) && has_role(other))
}

/// The rules that publish the target's role. A ServiceAccount has none: only the cluster that
/// issued its token accepts it.
fn rules_of_role<'a>(
    target: &'a Target<'_>,
    rules: &'a [TokenRule],
) -> impl Iterator<Item = &'a TokenRule> {
    let identity = target.source.identity;
    let has_role = move |rule: &&TokenRule| match (identity, &rule.identity) {
        (Identity::Role(ours), Identity::Role(theirs)) => theirs.is(ours),
        _ => false,
    };
    rules.iter().filter(has_role)
}

#[cfg(test)]
mod tests {
    use steward_core::config::ClusterRef;

    use super::*;
    use crate::plan::scene::{HOUR, Scene, account, cluster, endpoint, role};

    #[test]
    fn a_cluster_clashes_if_its_tags_bring_it_under_a_rule_or_are_unknown() {
        let mut scene = Scene::new(role(), "token");
        scene.rule.sources = Some(vec![ClusterRef::Group("blue".into())]);
        let mut other = cluster("dev", "us-east-1");
        assert!(PossibleClash::new(&other, [&scene.rule].into_iter()).is_none());

        other.groups = vec!["blue".into()];
        let clash = PossibleClash::new(&other, [&scene.rule].into_iter()).unwrap();
        let target = scene.target();
        let (outside, mut inside) = (endpoint(&other), endpoint(&other));
        inside.groups = other.groups.clone();
        let mut itself = inside.clone();
        itself.id = scene.endpoint.id.clone();
        let failure = Failure::new(Cause::Unavailable, "busy");

        assert!(clash.is_confirmed(&target, Ok(Some(&inside))));
        assert!(clash.is_confirmed(&target, Err(&failure)));
        for lookup in [Some(&outside), Some(&itself), None] {
            assert!(!clash.is_confirmed(&target, Ok(lookup)));
        }
    }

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
    fn only_a_cluster_with_the_same_address_is_a_rival() {
        let rivals_of = |name| {
            let scene = Scene::new(role(), name);
            let (dev, twin) = (cluster("dev", "us-east-1"), cluster("prod", "eu-west-1"));
            let fleet = [scene.cluster.clone(), dev, twin];
            let (target, rules) = (scene.target(), [scene.rule.clone()]);
            let claims = claims(&rules, &fleet, "111122223333");
            let found = rivals(&target, &claims);
            found.map(|it| it.cluster.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(rivals_of("token"), ["us-east-1/dev", "eu-west-1/prod"]);
        assert_eq!(rivals_of("{cluster}"), ["eu-west-1/prod"]);
        assert!(rivals_of("{region}/{cluster}").is_empty());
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

    #[test]
    fn a_namesake_may_clash_only_if_it_gets_the_same_role() {
        let other_role = Identity::Role("arn:aws:iam::111122223333:role/other".parse().unwrap());
        let count = |ours, theirs| {
            let (scene, rules) = (Scene::new(ours, "a"), [Scene::new(theirs, "b").rule]);
            let (dev, twin) = (cluster("dev", "eu-west-1"), cluster("prod", "eu-west-1"));
            let fleet = [scene.cluster.clone(), dev, twin];
            namesakes(&scene.target(), &rules, &fleet).count()
        };
        assert_eq!(count(role(), role()), 1);
        assert_eq!(count(role(), other_role), 0);
        assert_eq!(count(account(HOUR), account(HOUR)), 0);
    }

    #[test]
    fn a_confirmed_namesake_forbids_the_token() {
        let (scene, twin) = (Scene::new(role(), "a"), cluster("prod", "eu-west-1"));
        assert_eq!(refuse_namesake(&scene.target(), None), Ok(()));
        let failure = refuse_namesake(&scene.target(), Some(&twin)).unwrap_err();
        assert!(failure.message.contains("eu-west-1/prod share a name"));
    }

    #[test]
    fn only_another_region_or_account_can_hide_a_namesake() {
        let hidden_in = |region: &str, identity| {
            let scene = Scene::new(identity, "a");
            let unlisted = Discovery {
                region: region.parse().unwrap(),
                role: None,
                selectors: Vec::new(),
            };
            let rules = [scene.rule.clone()];
            hidden_namesake(&scene.target(), &rules, [&unlisted].into_iter()).is_some()
        };
        assert!(hidden_in("eu-west-1", role()));
        assert!(!hidden_in("us-east-1", role()));
        assert!(!hidden_in("eu-west-1", account(HOUR)));
    }
}
