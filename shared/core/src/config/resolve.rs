//! Turns the environment and the document into a [`Config`] and a list of its faults. The `tokens`
//! section is in `resolve_tokens`.

use std::fmt::Display;

use super::cluster::{Cluster, Discovery, EntryScope, TagSelector};
use super::document::{ClusterEntry, Document, Text};
use super::environment::Environment;
use super::faults::{Faults, Section};
use super::parse;
use super::resolved::Config;
use super::settings::{
    PartialDrainSettings, PartialHealSettings, PartialNodeSettings, PartialSettings, RawSection,
    Settings, differ,
};
use super::values::{EXTERNAL_ID, SECRET_ID, Syntax, parse_bool};
use crate::names::{Arn, ClusterName, Region, Role};

/// Returns the config with its faults. A function may use it only if no fault stops that function.
pub fn resolve(
    environment: &Environment,
    document: Option<&str>,
    home: &Region,
) -> (Config, Faults) {
    let mut resolver = Resolver {
        environment,
        home,
        faults: Faults::default(),
        config: Config::default(),
    };
    let home_account = environment
        .stack
        .split_once('/')
        .map(|(account, _)| account);
    resolver.config.overrides.home_account = home_account.map(str::to_owned);
    resolver.faults.check("DRY_RUN", environment.dry_run());
    let names = environment.clusters.split([',', '\n', '\u{feff}']);
    let names = names.map(str::trim).filter(|name| !name.is_empty());
    for name in names {
        let entry = ClusterEntry {
            name: Some(name.into()),
            ..Default::default()
        };
        resolver.cluster("CLUSTERS", entry);
    }
    let document = document.map_or(Some(Document::default()), |text| {
        parse::read(text, &mut resolver.faults)
    });
    if let Some(document) = document {
        resolver.document(document);
    }
    if resolver.faults.any_in(Section::Unknown) {
        resolver.config.restrain();
    }
    (resolver.config, resolver.faults)
}

/// The config as it is being built. A failed check records a fault at its `path` and returns `None`,
/// so that the other checks still run.
pub(super) struct Resolver<'a> {
    pub environment: &'a Environment,
    pub home: &'a Region,
    pub faults: Faults,
    pub config: Config,
}

impl Resolver<'_> {
    fn document(&mut self, document: Document) {
        for (position, entry) in document.clusters.into_iter().flatten().enumerate() {
            self.cluster(&format!("clusters[{position}]"), entry);
        }
        let Config {
            clusters,
            discoveries,
            ..
        } = &mut self.config;
        if clusters.is_empty() && discoveries.is_empty() && !self.faults.any_in(Section::Common) {
            self.faults.add(
                "CLUSTERS",
                "there are no clusters; name them here, or under `clusters` in CONFIG",
            );
        }
        // A listed cluster also joins the groups that its tags select.
        for cluster in clusters
            .iter_mut()
            .filter(|cluster| cluster.kubeconfig_secret.is_none())
        {
            let finds =
                |discovery: &&Discovery| discovery.candidate(cluster.name.clone()).is(cluster);
            cluster.selectors = discoveries
                .iter()
                .filter(finds)
                .flat_map(|found| found.selectors.clone())
                .collect();
        }
        self.config.is_dry_run_everywhere |= document.dry_run.is_some();
        let mut top_level = self.sections("", document.nodes, document.drain, document.heal);
        // A mistyped `drain` may have named other hooks, and left the default one to another tool.
        if self.faults.any_in(Section::Unknown) {
            top_level.drain.hooks.get_or_insert_default();
        }
        let settings = top_level.apply(Settings::default());
        self.config.nodes = settings.nodes;
        self.config.drain = settings.drain;
        self.config.heal = settings.heal;
        self.faults.section = Section::Tokens;
        self.tokens(document.tokens);
    }

    /// Reads the settings of the top level or of a `clusters` entry. In both, a fault belongs to
    /// the section that it is in.
    fn sections(
        &mut self,
        prefix: &str,
        nodes: Option<RawSection>,
        drain: Option<RawSection>,
        heal: Option<RawSection>,
    ) -> PartialSettings {
        let faults = &mut self.faults;
        let mut settings = PartialSettings::default();
        if let Some(nodes) = nodes {
            faults.section = Section::Nodes;
            settings.nodes = PartialNodeSettings::parse(&format!("{prefix}nodes"), &nodes, faults);
        }
        if let Some(drain) = drain {
            faults.section = Section::Drain;
            settings.drain = PartialDrainSettings::parse(&format!("{prefix}drain"), &drain, faults);
        }
        if let Some(heal) = heal {
            faults.section = Section::Heal;
            settings.heal = PartialHealSettings::parse(&format!("{prefix}heal"), &heal, faults);
        }
        faults.section = Section::Common;
        settings
    }

    /// An entry of `clusters` or `CLUSTERS`: one cluster by name, or any number by tags.
    fn cluster(&mut self, path: &str, mut entry: ClusterEntry) {
        let dry_run = entry.dry_run.take().map(|text| {
            // A mistyped value may have meant true.
            self.faults
                .check(&format!("{path}.dryRun"), parse_bool(&text))
                != Some(false)
        });
        let (nodes, drain, heal) = (entry.nodes.take(), entry.drain.take(), entry.heal.take());
        let settings = PartialSettings {
            dry_run,
            ..self.sections(&format!("{path}."), nodes, drain, heal)
        };
        self.entry(path, entry, settings);

        // Another fault in the entry may hide which cluster it means, so its dry run applies to
        // every cluster.
        let hides_cluster = |fault: &str| {
            let key = fault.strip_prefix(path);
            key.is_some_and(|key| !key.to_ascii_lowercase().contains("dry"))
        };
        if dry_run == Some(true) && self.faults.paths_in(Section::Common).any(hides_cluster) {
            self.config.is_dry_run_everywhere = true;
        }
    }

    fn entry(&mut self, path: &str, entry: ClusterEntry, settings: PartialSettings) -> Option<()> {
        let role = self.role(path, self.expand_function(entry.role), entry.external_id);
        let region = entry
            .region
            .and_then(|text| self.region(&format!("{path}.region"), &text));
        match (entry.name, entry.tags) {
            (Some(name), None) => {
                if entry.regions.is_some() {
                    self.faults.add(
                        &format!("{path}.regions"),
                        "it goes with `tags`; one cluster has a `region`",
                    );
                }
                let name: ClusterName = self.faults.check(path, name.trim().parse())?;
                let role_account = role.as_ref().map(|role| role.account.clone());
                let region = self.arn_or_key(path, "region", name.region, region);
                let cluster = Cluster {
                    region: region.unwrap_or(self.home.clone()),
                    account: self.arn_or_key(path, "role", name.account, role_account),
                    name: name.name,
                    role,
                    kubeconfig_secret: self.expand_function(entry.kubeconfig_secret),
                    listed: true,
                    groups: entry.group.into_iter().collect(),
                    selectors: Vec::new(),
                };
                if let Some(secret) = &cluster.kubeconfig_secret {
                    self.check_syntax(&format!("{path}.kubeconfigSecret"), secret, &SECRET_ID);
                }
                self.check_partition(path, cluster.region.partition());
                self.add_override(path, EntryScope::Named(cluster.clone().into()), settings);
                self.add_cluster(path, cluster);
            }
            (None, Some(tags)) => {
                if tags.is_empty() || entry.regions.as_ref().is_some_and(Vec::is_empty) {
                    self.faults
                        .add(path, "`tags` and `regions` each need at least one item");
                }
                if entry.kubeconfig_secret.is_some() {
                    self.faults.add(
                        path,
                        "only EKS clusters are found by `tags`; give a self-managed one a `name`",
                    );
                }
                let more = entry.regions.into_iter().flatten();
                let more = more.filter_map(|text| self.region(&format!("{path}.regions"), &text));
                let mut regions: Vec<_> = more.chain(region).collect();
                if regions.is_empty() {
                    regions.push(self.home.clone());
                }
                let selector = TagSelector {
                    tags,
                    group: entry.group,
                };
                let mut discoveries = Vec::new();
                for region in regions {
                    self.add_discovery(region.clone(), &role, selector.clone());
                    discoveries.push(Discovery {
                        region,
                        role: role.clone(),
                        selectors: vec![selector.clone()],
                    });
                }
                self.add_override(path, EntryScope::Tagged(discoveries), settings);
            }
            _ => self.faults.add(path, "give either a `name` or `tags`"),
        }
        Some(())
    }

    /// A cluster may be listed twice, but only with the same credentials.
    fn add_cluster(&mut self, path: &str, cluster: Cluster) {
        let mut listed = self.config.clusters.iter_mut();
        match listed.find(|listed| listed.is(&cluster)) {
            None => self.config.clusters.push(cluster),
            Some(listed)
                if listed.role == cluster.role
                    && listed.kubeconfig_secret == cluster.kubeconfig_secret =>
            {
                listed.account = listed.account.take().or(cluster.account);
                listed.groups.extend(cluster.groups);
            }
            Some(_) => self.faults.add(
                path,
                format!("{cluster} is also listed with other credentials; keep one"),
            ),
        }
    }

    fn add_discovery(&mut self, region: Region, role: &Option<Role>, selector: TagSelector) {
        let discoveries = &mut self.config.discoveries;
        let is_same = |known: &&mut Discovery| known.region == region && known.role == *role;
        match discoveries.iter_mut().find(is_same) {
            Some(known) if known.selectors.contains(&selector) => {}
            Some(known) => known.selectors.push(selector),
            None => discoveries.push(Discovery {
                region,
                role: role.clone(),
                selectors: vec![selector],
            }),
        }
    }

    fn expand_function(&self, text: Text) -> Text {
        text.map(|text| text.replace("{function}", &self.environment.function.to_string()))
    }

    /// A value that both the cluster's ARN and a key of its entry can give. The two must agree.
    fn arn_or_key<T: PartialEq + Display>(
        &mut self,
        path: &str,
        key: &str,
        arn: Option<T>,
        own: Option<T>,
    ) -> Option<T> {
        if let (Some(arn), Some(own)) = (&arn, &own)
            && arn != own
        {
            self.faults.add(
                path,
                format!("its ARN says {arn} but its `{key}` says {own}; correct one"),
            );
        }
        arn.or(own)
    }

    fn add_override(&mut self, path: &str, scope: EntryScope, settings: PartialSettings) {
        if settings == PartialSettings::default() {
            return;
        }
        if let EntryScope::Named(cluster) = &scope {
            self.refuse_conflicts(path, cluster, &settings);
        }
        self.config.overrides.entries.push((scope, settings));
    }

    /// Entries that name the same cluster must not give one key two values.
    fn refuse_conflicts(&mut self, path: &str, cluster: &Cluster, settings: &PartialSettings) {
        let earlier = self.config.overrides.by_name(cluster);
        let why = format!("an earlier entry for {cluster} gives it another value; keep one");
        for (section, keys) in [
            ("nodes", earlier.nodes.conflicts(&settings.nodes)),
            ("drain", earlier.drain.conflicts(&settings.drain)),
            ("heal", earlier.heal.conflicts(&settings.heal)),
        ] {
            self.faults.section = Section::of_cluster_key(section);
            for key in keys {
                self.faults.add(&format!("{path}.{section}.{key}"), &why);
            }
        }
        self.faults.section = Section::Common;
        if differ(&earlier.dry_run, &settings.dry_run) {
            self.faults.add(&format!("{path}.dryRun"), why);
        }
    }

    /// Credentials of one partition are not valid in another.
    fn check_partition(&mut self, path: &str, partition: &str) {
        let home = self.home.partition();
        if partition != home {
            self.faults.add(
                path,
                format!(
                    "a stack in {home} can't reach the partition {partition}; deploy one there"
                ),
            );
        }
    }

    pub fn region(&mut self, path: &str, text: &str) -> Option<Region> {
        let region: Region = self.faults.check(path, text.trim().parse())?;
        self.check_partition(path, region.partition());
        Some(region)
    }

    /// The `role` and `externalId` of the entry at `path`.
    pub fn role(&mut self, path: &str, arn: Text, external_id: Text) -> Option<Role> {
        match &external_id {
            Some(_) if arn.is_none() => self.faults.add(path, "`externalId` needs a `role`"),
            Some(id) => self.check_syntax(&format!("{path}.externalId"), id, &EXTERNAL_ID),
            None => {}
        }
        let role = self.role_arn(&format!("{path}.role"), &arn?)?;
        Some(Role {
            external_id,
            ..role
        })
    }

    pub fn role_arn(&mut self, path: &str, arn: &str) -> Option<Role> {
        let role: Role = self.faults.check(path, arn.trim().parse())?;
        self.check_partition(path, Arn::parse(&role.arn)?.partition);
        Some(role)
    }

    pub fn check_syntax(&mut self, path: &str, text: &str, syntax: &Syntax) {
        self.faults.check(path, syntax.validate(text));
    }
}
