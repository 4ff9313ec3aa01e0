//! The permissions that the functions need in one cluster.

use std::collections::{BTreeMap, BTreeSet};

use steward_core::config::{
    Config, DEFAULT_KUBERNETES_NAME, DEFAULT_NAMESPACE, Identity, Store, WhenToHeal,
};
use steward_core::function::Function;

use super::config_file::ConfigFile;
use super::selection::{SelectedCluster, Tags, all_clusters};

/// The names of objects, by their namespace. A name with `*` is known only once its cluster is
/// discovered.
pub type Names = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// The Node functions that run in this cluster.
    pub node_functions: Vec<Function>,
    /// The StorageClasses whose claims the remover may delete.
    pub local_volumes: BTreeSet<String>,
    /// Whether the reader role's token is published for this cluster.
    pub reader: bool,
    /// Whether `eks-steward/cluster-auth` is written here.
    pub default_secret: bool,
    /// The other Secrets that are written here, with this cluster's token or another's.
    pub secrets: Names,
    /// The ServiceAccounts whose tokens are published.
    pub service_accounts: Names,
}

impl Permissions {
    pub fn of(file: &ConfigFile, config: &Config, here: &SelectedCluster) -> Self {
        let settings = config.settings(&here.cluster, &here.tags);
        let runs_here = |function: &Function| match function {
            Function::NodeRemover | Function::NodeDrainer => true,
            Function::NodeHealer => settings.heal.when != WhenToHeal::Never,
            Function::TokenRefresher => false,
        };
        let mut permissions = Self {
            node_functions: file.functions.iter().copied().filter(runs_here).collect(),
            ..Self::default()
        };
        if file.has(Function::NodeRemover) {
            permissions
                .local_volumes
                .extend(settings.nodes.release_local_volumes);
        }
        permissions.add_identities(file, config, here);
        permissions.add_secrets(file, config, here);
        permissions
    }

    fn add_identities(&mut self, file: &ConfigFile, config: &Config, here: &SelectedCluster) {
        let (rules, groups) = (config.tokens.iter(), here.groups());
        for rule in rules.filter(|rule| rule.covers(&here.cluster, &groups)) {
            self.reader |= file.is_reader(&rule.identity);
            if let Identity::ServiceAccount {
                namespace, name, ..
            } = &rule.identity
            {
                let names = self.service_accounts.entry(namespace.clone()).or_default();
                names.insert(name.clone());
            }
        }
    }

    fn add_secrets(&mut self, file: &ConfigFile, config: &Config, here: &SelectedCluster) {
        let fleet = all_clusters(config, &Tags::new());
        for rule in &config.tokens {
            for destination in &rule.destinations {
                let Store::Kubernetes(store) = &destination.store else {
                    continue;
                };
                let sources = match &store.hub {
                    None => vec![here],
                    Some(hub) if hub.is(&here.cluster) => fleet.iter().collect(),
                    Some(_) => continue,
                };
                let covered = sources.into_iter();
                for source in covered.filter(|it| rule.covers(&it.cluster, &it.groups())) {
                    let account = source.cluster.account.as_ref().unwrap_or(&file.account);
                    let name = destination.name_for(&source.cluster, account);
                    self.add_secret(&store.namespace, name);
                }
            }
        }
    }

    fn add_secret(&mut self, namespace: &str, name: String) {
        if (namespace, &*name) == (DEFAULT_NAMESPACE, DEFAULT_KUBERNETES_NAME) {
            self.default_secret = true;
        } else {
            let names = self.secrets.entry(namespace.to_owned()).or_default();
            names.insert(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::offline::selection::select;

    fn permissions(text: &str, cluster: &str) -> Permissions {
        let file = ConfigFile::parse(text, &[]);
        assert!(file.faults.is_empty(), "{:?}", file.faults);
        let selected = select(&file, cluster, &Tags::new()).unwrap();
        Permissions::of(&file, &file.config(), &selected[0])
    }

    fn names(namespace: &str, names: &[&str]) -> Names {
        let names = names.iter().map(|name| name.to_string());
        [(namespace.to_owned(), names.collect())].into()
    }

    #[test]
    fn the_defaults_need_the_remover_the_reader_and_one_secret() {
        let expected = Permissions {
            node_functions: vec![Function::NodeRemover],
            reader: true,
            default_secret: true,
            ..Permissions::default()
        };
        assert_eq!(permissions("clusters: [{name: prod}]", "prod"), expected);
    }

    #[test]
    fn a_hub_holds_the_secrets_and_the_source_has_the_service_account() {
        let text = "
clusters: [{name: hub}, {name: Web_1}, {name: idle}]
tokens:
  - clusters: [Web_1]
    serviceAccount: {namespace: argocd, name: manager}
    to: [{kubernetes: {cluster: hub, namespace: cd, name: '{cluster}-{region}'}}]";
        let remover = || Permissions {
            node_functions: vec![Function::NodeRemover],
            ..Permissions::default()
        };
        let (secrets, service_accounts) = (
            names("cd", &["web-1-us-east-1"]),
            names("argocd", &["manager"]),
        );
        let hub = Permissions {
            secrets,
            ..remover()
        };
        let source = Permissions {
            service_accounts,
            ..remover()
        };
        let found = ["hub", "Web_1", "idle"].map(|cluster| permissions(text, cluster));
        assert_eq!(found, [hub, source, remover()]);
    }

    #[test]
    fn an_override_decides_for_its_own_cluster() {
        let text = "
clusters:
  - {name: db, nodes: {releaseLocalVolumes: [nvme]}, heal: {when: never}}
  - {name: web}";
        let (db, web) = (permissions(text, "db"), permissions(text, "web"));
        assert_eq!(db.local_volumes, ["nvme".to_owned()].into());
        assert_eq!(db.node_functions, [Function::NodeRemover]);
        assert!(web.local_volumes.is_empty());
        assert!(web.node_functions.contains(&Function::NodeHealer));
    }
}
