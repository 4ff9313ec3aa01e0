//! Two Secrets that give one Argo CD the same name for a cluster. It then refuses every Application
//! that names it. One that gives the address still works, so both tokens are renewed.

use std::collections::BTreeMap;

use steward_core::config::{Format, Store};
use steward_core::report::Subject;

use crate::target::Target;

/// Each target whose name another has too, with the reason.
pub fn duplicates<'a>(targets: impl Iterator<Item = Target<'a>>) -> Vec<(Subject, String)> {
    let mut by_name: BTreeMap<_, Vec<Target<'a>>> = BTreeMap::new();
    for target in targets {
        if let Store::Kubernetes(store) = &target.destination.store
            && store.format == Format::Argocd
        {
            // Each Argo CD reads the Secrets of its own namespace.
            let host = store.hub.as_ref().unwrap_or(target.source.cluster);
            let key = (host.to_string(), &store.namespace, target.name_in_argo_cd());
            by_name.entry(key).or_default().push(target);
        }
    }
    let mut found = Vec::new();
    for ((_, _, name), targets) in &by_name {
        for target in targets {
            // Two tokens for one Secret are a collision, which is reported as such.
            let Some(other) = targets.iter().find(|it| it.address != target.address) else {
                continue;
            };
            let why = format!(
                "{} also gives Argo CD a cluster named {name:?}, so it refuses Applications that \
                 use that name. Set `clusterName`, such as \"{{cluster}}-{{region}}\"",
                other.address
            );
            found.push((target.subject(), why));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use steward_core::config::KubernetesStore;

    use super::*;
    use crate::plan::scene::{HOUR, Scene, account, cluster, in_cluster};

    /// How many are reported of two clusters named `web`, after a `change` to each one's Secret.
    fn reported(change: impl Fn(&mut KubernetesStore, &str)) -> usize {
        let scenes = ["us-east-1", "eu-west-1"].map(|region| {
            let (mut scene, mut to) = (Scene::new(account(HOUR), ""), in_cluster(HOUR));
            to.name = "{cluster}-{region}".into();
            if let Store::Kubernetes(store) = &mut to.store {
                (store.hub, store.format) = (Some(cluster("hub", "us-east-1")), Format::Argocd);
                change(store, region);
            }
            (scene.cluster, scene.rule.destinations) = (cluster("web", region), vec![to]);
            scene
        });
        duplicates(scenes.iter().map(Scene::target)).len()
    }

    #[test]
    fn a_name_is_a_duplicate_only_within_one_argo_cd() {
        assert_eq!(reported(|_, _| {}), 2);
        assert_eq!(
            reported(|it, _| it.cluster_name = Some("{account}".into())),
            2
        );
        assert_eq!(
            reported(|it, _| it.cluster_name = Some("{region}".into())),
            0
        );
        assert_eq!(reported(|it, region| it.namespace = region.into()), 0);
        assert_eq!(reported(|it, _| it.hub = None), 0);
        assert_eq!(reported(|it, _| it.format = Format::Flux), 0);
    }
}
