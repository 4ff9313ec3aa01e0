//! A destination of one cluster, whether or not the config has it.

use steward_core::config::{
    Cluster, DEFAULT_KUBERNETES_NAME, DEFAULT_NAMESPACE, DEFAULT_SECRET_NAME, Destination, Format,
    KubernetesStore, SecretsManagerStore, Store,
};
use steward_core::names::Region;
use steward_core::report::Subject;

pub struct Location {
    pub cluster: Cluster,
    pub name: String,
    pub address: String,
    pub store: Store,
}

/// A cluster and a destination, which are equal however the config spells them: our own account may
/// be named, or left out.
pub type LocationKey = (String, String);

impl Location {
    pub fn new(cluster: &Cluster, account: &str, to: &Destination) -> Self {
        let (name, address) = (to.name_for(cluster, account), to.address(cluster, account));
        Self {
            cluster: cluster.clone(),
            name,
            address,
            store: to.store.clone(),
        }
    }

    /// Where a rule without `to` writes.
    pub fn defaults(home: &Region, cluster: &Cluster) -> [Self; 2] {
        let in_aws = SecretsManagerStore {
            region: home.clone(),
            role: None,
            kms_key: None,
            tags: [].into(),
        };
        let in_cluster = KubernetesStore {
            hub: None,
            namespace: DEFAULT_NAMESPACE.into(),
            format: Format::Default,
            cluster_name: None,
            labels: [].into(),
            annotations: [].into(),
        };
        let defaults = [
            (DEFAULT_SECRET_NAME, Store::SecretsManager(in_aws)),
            (DEFAULT_KUBERNETES_NAME, Store::Kubernetes(in_cluster)),
        ];
        // Neither name holds the account, and nothing is written, so it needs no period.
        let to = |(name, store): (&str, Store)| Destination {
            name: name.into(),
            period: Default::default(),
            store,
        };
        defaults.map(|default| Self::new(cluster, "", &to(default)))
    }

    pub fn subject(&self) -> Subject {
        Subject::cluster(&self.cluster).destination(&self.address)
    }

    /// `own_account` is needed only if the config names an account.
    pub fn key(&self, own_account: &str) -> LocationKey {
        let foreign = |account: Option<&String>| {
            let other = account.filter(|it| *it != own_account);
            other.cloned().unwrap_or_default()
        };
        let spell =
            |it: &Cluster| format!("{}/{}/{}", foreign(it.account.as_ref()), it.region, it.name);
        let holder = match &self.store {
            Store::SecretsManager(store) => {
                let account = foreign(store.role.as_ref().map(|role| &role.account));
                format!("{account}/{}", store.region)
            }
            Store::Kubernetes(store) => {
                let host = spell(store.hub.as_ref().unwrap_or(&self.cluster));
                format!("{host}/{}", store.namespace)
            }
        };
        (spell(&self.cluster), format!("{holder}:{}", self.name))
    }
}
