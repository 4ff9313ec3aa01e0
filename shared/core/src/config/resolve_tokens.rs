//! The `tokens` section: identities, destinations and periods.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::cluster::Cluster;
use super::document::{
    DestinationEntry, Kubernetes, Pairs, SecretsManager, ServiceAccount, Text, TokenEntry,
};
use super::faults::Section;
use super::resolver::Resolver;
use super::syntax::*;
use super::tokens::*;
use crate::function::Function;
use crate::names::ClusterName;

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const MAX_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

impl Resolver<'_> {
    pub(super) fn tokens(&mut self, entries: Option<Vec<TokenEntry>>) {
        let wanted = self.environment.function == Function::TokenRefresher
            || self.environment.token_role.is_some();
        let entries: Vec<_> = match entries {
            // With the refresher switched off, nothing is published, and no rule lacks an identity
            // or clashes.
            _ if !wanted => Vec::new(),
            Some(entries) => entries
                .into_iter()
                .enumerate()
                .map(|(n, entry)| (format!("tokens[{n}]"), entry))
                .collect(),
            None => vec![("the default token".to_owned(), TokenEntry::default())],
        };
        // The unknown key may be a mistyped `tokens`, or a `to` that has lost its indent.
        let is_in_doubt = self.faults.any_in(Section::Unknown);
        let rules = entries.into_iter().filter_map(|(place, entry)| {
            let is_withheld = is_in_doubt && entry.to.is_none();
            let mut rule = self.token(&place, entry)?;
            if is_withheld {
                // The rule itself stays, so that its role is still kept from namesakes.
                rule.destinations.clear();
            }
            Some((rule, place))
        });
        let rules: Vec<_> = rules.collect();
        self.find_clashes(&rules);
        self.config.tokens = rules.into_iter().map(|(rule, _)| rule).collect();

        // A refresher that ran with nothing to publish would report healthy tokens while they
        // lapse.
        let rules = &self.config.tokens;
        let is_idle = rules.iter().all(|rule| rule.destinations.is_empty());
        if is_in_doubt && is_idle && !rules.is_empty() {
            self.faults.add(
                "tokens",
                "the unknown key may be this one mistyped, so no token is published; fix it",
            );
        }
    }

    fn token(&mut self, place: &str, entry: TokenEntry) -> Option<TokenRule> {
        let identity = match (
            entry.role,
            entry.service_account,
            &self.environment.token_role,
        ) {
            (Some(_), Some(_), _) => self
                .faults
                .refuse(place, "give a `role` or a `serviceAccount`, not both"),
            (role @ Some(_), None, _) => self
                .role(place, role, entry.external_id)
                .map(Identity::Role),
            (None, ..) if entry.external_id.is_some() => {
                self.faults.refuse(place, "`externalId` needs a `role`")
            }
            (None, Some(account), _) => {
                self.service_account(&format!("{place}.serviceAccount"), account)
            }
            (None, None, Some(default)) => {
                self.role_arn("TOKEN_ROLE_ARN", default).map(Identity::Role)
            }
            (None, None, None) => self.faults.refuse(
                place,
                "it has no identity; set TOKEN_ROLE_ARN, a `role` or a `serviceAccount`",
            ),
        };
        let is_role = matches!(identity, Some(Identity::Role(_)));
        if let Some(Identity::Role(role)) = &identity
            && self.config.access_roles().any(|access| access.is(role))
        {
            let why = format!(
                "{} is a role that the functions use, and readers would inherit its rights",
                role.arn
            );
            self.faults
                .add(place, format!("{why}; publish a role meant for readers"));
        }
        let has_no_clusters = entry.clusters.as_ref().is_some_and(Vec::is_empty);
        let has_no_destinations = entry.to.as_ref().is_some_and(Vec::is_empty);
        if has_no_clusters || has_no_destinations {
            self.faults.add(
                place,
                "`clusters` and `to` each need at least one item; leave one out for its default",
            );
        }
        let sources = entry.clusters.map(|names| {
            names
                .iter()
                .filter_map(|name| self.source(&format!("{place}.clusters"), name, is_role))
                .collect()
        });
        let mut destinations = Vec::new();
        let entries = entry.to.unwrap_or_else(default_destinations);
        for (position, entry) in entries.into_iter().enumerate() {
            let place = format!("{place}.to[{position}]");
            destinations.extend(self.destination(&place, entry, &identity));
        }
        Some(TokenRule {
            sources,
            identity: identity?,
            destinations,
        })
    }

    fn service_account(&mut self, place: &str, account: ServiceAccount) -> Option<Identity> {
        let lifetime = self.duration(
            &format!("{place}.lifetime"),
            account.lifetime,
            MINUTE * 60..=MAX_LIFETIME,
        );
        let (Some(namespace), Some(name)) = (account.namespace, account.name) else {
            return self
                .faults
                .refuse(place, "give its `namespace` and its `name`");
        };
        self.conforms(&format!("{place}.namespace"), &namespace, &NAMESPACE);
        self.conforms(&format!("{place}.name"), &name, &OBJECT_NAME);
        Some(Identity::ServiceAccount {
            namespace,
            name,
            lifetime: lifetime.unwrap_or(SignedDuration::from_hours(24)),
        })
    }

    fn source(&mut self, place: &str, name: &str, is_role: bool) -> Option<Source> {
        let (clusters, discoveries) = (&self.config.clusters, &self.config.discoveries);
        let selectors = discoveries.iter().flat_map(|found| &found.selectors);
        let by_tags = selectors.filter_map(|selector| selector.group.as_ref());
        let listed = clusters.iter().flat_map(|cluster| &cluster.groups);
        if by_tags.chain(listed).any(|group| group == name) {
            if clusters.iter().any(|cluster| cluster.name == name) {
                return self.faults.refuse(
                    place,
                    format!("{name:?} is both a cluster and a group; rename the group"),
                );
            }
            return Some(Source::Group(name.into()));
        }
        let cluster = self.listed(place, name)?;
        if is_role && cluster.kubeconfig_secret.is_some() {
            return self.faults.refuse(
                place,
                format!("{name} is self-managed, so give it a `serviceAccount` token"),
            );
        }
        Some(Source::Cluster(cluster.into()))
    }

    fn listed(&mut self, place: &str, text: &str) -> Option<Cluster> {
        let wanted: ClusterName = self.faults.check(place, text.trim().parse())?;
        let named = self.config.clusters.iter().filter(|cluster| {
            cluster.name == wanted.name
                && wanted
                    .region
                    .as_ref()
                    .is_none_or(|region| *region == cluster.region)
        });
        let mut named: Vec<_> = named.collect();
        if wanted.account.is_some() {
            let exact = named
                .iter()
                .any(|cluster| cluster.account == wanted.account);
            named.retain(|cluster| {
                if exact {
                    cluster.account == wanted.account
                } else {
                    cluster.account.is_none()
                }
            });
        }
        match named[..] {
            [only] => Some(only.clone()),
            [] => self.faults.refuse(
                place,
                format!("{text:?} is not under `clusters`; list it, or use its `group`"),
            ),
            [one, other, ..] => self.faults.refuse(
                place,
                format!("{text:?} could be {one} or {other}; use its ARN"),
            ),
        }
    }

    fn destination(
        &mut self,
        place: &str,
        entry: DestinationEntry,
        identity: &Option<Identity>,
    ) -> Option<Destination> {
        match (entry.secrets_manager, entry.kubernetes) {
            (Some(entry), None) => {
                Some(self.secrets_manager(&format!("{place}.secretsManager"), entry, identity))
            }
            (None, Some(entry)) => {
                Some(self.kubernetes(&format!("{place}.kubernetes"), entry, identity))
            }
            _ => self
                .faults
                .refuse(place, "give either `secretsManager` or `kubernetes`"),
        }
    }

    fn secrets_manager(
        &mut self,
        place: &str,
        entry: SecretsManager,
        identity: &Option<Identity>,
    ) -> Destination {
        let name = entry.name.unwrap_or(DEFAULT_SECRET_NAME.into());
        self.template(&format!("{place}.name"), &name, &SECRET_NAME);
        let region = entry
            .region
            .and_then(|text| self.region(&format!("{place}.region"), &text));
        if let Some(key) = &entry.kms_key {
            self.conforms(&format!("{place}.kmsKey"), key, &KMS_KEY);
        }
        let store = SecretsManagerStore {
            region: region.unwrap_or(self.home.clone()),
            role: self.role(place, entry.role, entry.external_id),
            kms_key: entry.kms_key,
            tags: self.pairs(&format!("{place}.tags"), entry.tags, &TAG_KEY, &TAG_VALUE),
        };
        let period = self.period(
            place,
            entry.refresh_every,
            identity,
            MIN_SECRETS_MANAGER_PERIOD,
        );
        Destination {
            name,
            period,
            store: Store::SecretsManager(store),
        }
    }

    fn kubernetes(
        &mut self,
        place: &str,
        entry: Kubernetes,
        identity: &Option<Identity>,
    ) -> Destination {
        const CLUSTER_API_NAME: &str = "{cluster}-kubeconfig";
        let format = self
            .choice(&format!("{place}.format"), entry.format)
            .unwrap_or_default();
        let default_name = match format {
            Format::ClusterApi => CLUSTER_API_NAME,
            _ => DEFAULT_KUBERNETES_NAME,
        };
        let name = entry.name.unwrap_or(default_name.into());
        self.template(&format!("{place}.name"), &name, &OBJECT_NAME);
        if format == Format::ClusterApi && !name.ends_with("-kubeconfig") {
            self.faults.add(
                &format!("{place}.name"),
                format!("Cluster API looks for {CLUSTER_API_NAME}; use that"),
            );
        }
        if let Some(cluster_name) = &entry.cluster_name {
            self.cluster_name(&format!("{place}.clusterName"), cluster_name, format);
        }
        let store = KubernetesStore {
            hub: entry
                .cluster
                .and_then(|name| self.listed(&format!("{place}.cluster"), &name)),
            namespace: entry.namespace.unwrap_or(DEFAULT_NAMESPACE.into()),
            format,
            cluster_name: entry.cluster_name,
            labels: self.pairs(&format!("{place}.labels"), entry.labels, &KEY, &LABEL_VALUE),
            annotations: self.pairs(
                &format!("{place}.annotations"),
                entry.annotations,
                &KEY,
                &ANY_TEXT,
            ),
        };
        self.conforms(&format!("{place}.namespace"), &store.namespace, &NAMESPACE);
        let period = self.period(place, entry.refresh_every, identity, MINUTE);
        Destination {
            name,
            period,
            store: Store::Kubernetes(store),
        }
    }

    fn cluster_name(&mut self, place: &str, template: &str, format: Format) {
        // Argo CD takes any text, so a mistyped placeholder would pass for a part of the name.
        let name = expand(template, "name", self.home, "111122223333");
        if format != Format::Argocd {
            self.faults.add(
                place,
                "only Argo CD reads it; add `format: argocd`, or remove it",
            );
        } else if name.trim().is_empty() || name.contains(['{', '}']) {
            let fix = "use text, with {cluster}, {region} or {account} if you like";
            self.faults
                .add(place, format!("{template:?} is not allowed; {fix}"));
        } else {
            self.template(place, template, &ANY_TEXT);
        }
    }

    fn period(
        &mut self,
        place: &str,
        text: Text,
        identity: &Option<Identity>,
        least: SignedDuration,
    ) -> SignedDuration {
        let place = format!("{place}.refreshEvery");
        let (lifetime, default) = match identity {
            Some(Identity::ServiceAccount { lifetime, .. }) => (*lifetime, *lifetime / 2),
            Some(Identity::Role(_)) => (ROLE_TOKEN_LIFETIME, least.max(MINUTE * 5)),
            None => (MAX_LIFETIME, least),
        };
        let period = self
            .duration(&place, text, MINUTE..=MAX_LIFETIME)
            .unwrap_or(default);
        let most = lifetime - RENEWAL_MARGIN;
        if period < least {
            self.faults.add(
                &place,
                format!("it would fill Secrets Manager's version quota; use at least {least:#}"),
            );
        } else if period > most {
            let why = format!("a token that lives {lifetime:#} could lapse");
            self.faults.add(
                &place,
                format!("{why}; use at most {most:#}, or a longer-lived ServiceAccount token"),
            );
        }
        period
    }

    fn pairs(
        &mut self,
        place: &str,
        pairs: Pairs,
        keys: &Syntax,
        values: &Syntax,
    ) -> BTreeMap<String, String> {
        let pairs = pairs.unwrap_or_default();
        for (key, value) in &pairs {
            let place = format!("{place}.{key}");
            if key.starts_with("eks-steward/") || key.starts_with("aws:") {
                self.faults
                    .add(&place, "this prefix is reserved; choose another key");
            }
            self.conforms(&place, key, keys);
            self.template(&place, value, values);
        }
        pairs
    }

    fn template(&mut self, place: &str, template: &str, syntax: &Syntax) {
        if !syntax.allows(&expand(template, "name", self.home, "111122223333")) {
            let why = syntax.explain(template);
            self.faults.add(
                place,
                format!("{why}, with {{cluster}}, {{region}} or {{account}} if you like"),
            );
        }
    }
}

fn default_destinations() -> Vec<DestinationEntry> {
    let in_aws = DestinationEntry {
        secrets_manager: Some(SecretsManager::default()),
        kubernetes: None,
    };
    let in_cluster = DestinationEntry {
        secrets_manager: None,
        kubernetes: Some(Kubernetes::default()),
    };
    vec![in_aws, in_cluster]
}

#[cfg(test)]
mod tests {
    use super::super::resolve::resolve;
    use super::super::tests::environment;
    use super::*;

    /// The `clusterName` of a Kubernetes destination with these keys, or the config's faults.
    fn cluster_name(keys: &str) -> Result<Option<String>, String> {
        let document = format!("tokens: [{{to: [{{kubernetes: {{{keys}}}}}]}}]");
        let home = "us-east-1".parse().unwrap();
        let (config, faults) = resolve(&environment("a"), Some(&document), &home);
        if let Some(failure) = faults.failure() {
            return Err(failure.message);
        }
        match &config.tokens[0].destinations[0].store {
            Store::Kubernetes(store) => Ok(store.cluster_name.clone()),
            Store::SecretsManager(_) => panic!("not in Kubernetes"),
        }
    }

    #[test]
    fn a_cluster_name_is_any_text_with_placeholders() {
        assert_eq!(cluster_name("format: argocd"), Ok(None));
        for name in ["{cluster}-{region}", "Zürich {account}", "007"] {
            let keys = format!("format: argocd, clusterName: '{name}'");
            assert_eq!(cluster_name(&keys), Ok(Some(name.into())));
        }
    }

    #[test]
    fn a_cluster_name_that_is_blank_mistyped_or_unread_is_refused() {
        for (keys, words) in [
            ("format: argocd, clusterName: ' '", "is not allowed"),
            ("format: argocd, clusterName: '{regoin}'", "is not allowed"),
            ("clusterName: web", "add `format: argocd`"),
        ] {
            let message = cluster_name(keys).unwrap_err();
            assert!(
                message.contains(".clusterName") && message.contains(words),
                "{message}"
            );
        }
    }
}
