//! A destination of one cluster, whether or not the config has it.

use steward_core::config::{
    Cluster, Destination, Format, KubernetesStore, SecretsManagerStore, Store,
};
use steward_core::names::Region;
use steward_core::report::Subject;

use steward_core::config::{DEFAULT_KUBERNETES_NAME, DEFAULT_NAMESPACE, DEFAULT_SECRET_NAME};

#[derive(Clone)]
pub struct Place {
    pub cluster: Cluster,
    pub name: String,
    pub address: String,
    pub store: Store,
}

/// Equal for one place however the config spells it: our own account may be named, or left out.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    cluster: String,
    destination: String,
}

impl Place {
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

    /// The accounts that the config names for it.
    pub fn accounts(&self) -> impl Iterator<Item = &String> {
        self.cluster.account.iter().chain(match &self.store {
            Store::SecretsManager(store) => store.role.as_ref().map(|role| &role.account),
            Store::Kubernetes(store) => store.hub.as_ref().and_then(|hub| hub.account.as_ref()),
        })
    }

    /// `own_account` is needed only if the place names [`accounts`](Self::accounts).
    pub fn key(&self, own_account: &str) -> Key {
        let foreign = |account: Option<&String>| {
            account
                .filter(|it| *it != own_account)
                .cloned()
                .unwrap_or_default()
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
        Key {
            cluster: spell(&self.cluster),
            destination: format!("{holder}:{}", self.name),
        }
    }
}
