//! Another cluster that may clash with a target. Whether it does depends on its tags.

use steward_access::endpoint::Endpoint;
use steward_core::Failure;
use steward_core::config::{Cluster, TokenRule};

use crate::target::Target;

pub struct Suspect<'a> {
    pub cluster: &'a Cluster,
    /// It clashes if one of these covers it.
    rules: Vec<&'a TokenRule>,
}

impl<'a> Suspect<'a> {
    /// `None` if no tags could bring the cluster under one of the rules, which saves its look-up.
    pub fn new(cluster: &'a Cluster, rules: impl Iterator<Item = &'a TokenRule>) -> Option<Self> {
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

#[cfg(test)]
mod tests {
    use steward_core::Cause;
    use steward_core::config::ClusterRef;

    use super::*;
    use crate::plan::scene::{Scene, cluster, endpoint, role};

    #[test]
    fn a_suspect_clashes_if_its_tags_bring_it_under_a_rule_or_are_unknown() {
        let mut scene = Scene::new(role(), "token");
        scene.rule.sources = Some(vec![ClusterRef::Group("blue".into())]);
        let mut other = cluster("dev", "us-east-1");
        assert!(Suspect::new(&other, [&scene.rule].into_iter()).is_none());

        other.groups = vec!["blue".into()];
        let suspect = Suspect::new(&other, [&scene.rule].into_iter()).unwrap();
        let target = scene.target();
        let (outside, mut inside) = (endpoint(&other), endpoint(&other));
        inside.groups = other.groups.clone();
        let mut itself = inside.clone();
        itself.id = scene.endpoint.id.clone();
        let failure = Failure::new(Cause::Unavailable, "busy");

        assert!(suspect.is_confirmed(&target, Ok(Some(&inside))));
        assert!(suspect.is_confirmed(&target, Err(&failure)));
        for lookup in [Some(&outside), Some(&itself), None] {
            assert!(!suspect.is_confirmed(&target, Ok(lookup)));
        }
    }
}
