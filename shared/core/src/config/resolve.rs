//! Turns the environment and the document into a [`Config`], and a list of everything that is wrong
//! with them.

use jiff::SignedDuration;

use super::cluster::Discovery;
use super::document::{ClusterEntry, Document, Drain, Nodes};
use super::environment::Environment;
use super::faults::{Faults, Section};
use super::parse;
use super::resolved::Config;
use super::resolver::Resolver;
use super::settings::{DrainSettings, MAX_DRAIN_DEADLINE, MAX_VOLUME_WAIT, NodeSettings};
use super::syntax::{HOOK_NAME, OBJECT_NAME};
use crate::names::Region;

/// Returns the config with its faults. It is fit for a function only if none of them stops it.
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
        self.faults.section = Section::Nodes;
        self.nodes(document.nodes.unwrap_or_default());
        self.faults.section = Section::Drain;
        self.drain(document.drain.unwrap_or_default());
        self.faults.section = Section::Heal;
        self.heal(document.heal.unwrap_or_default());
        self.faults.section = Section::Tokens;
        self.tokens(document.tokens);
    }

    fn nodes(&mut self, nodes: Nodes) {
        let default = NodeSettings::default();
        let waits = SignedDuration::from_secs(10)..=MAX_VOLUME_WAIT;
        let most = nodes.max_unknown_deletions.and_then(|text| {
            let count = text
                .parse::<u16>()
                .map_err(|_| format!("{text:?} is not a count; write one like 10"));
            self.faults.check("nodes.maxUnknownDeletions", count)
        });
        let stopped = self.choice("nodes.stopped", nodes.stopped);
        let volume_wait = self.duration("nodes.volumeWait", nodes.volume_wait, waits);
        let release_local_volumes = nodes.release_local_volumes.unwrap_or_default();
        for class in &release_local_volumes {
            self.conforms("nodes.releaseLocalVolumes", class, &OBJECT_NAME);
        }
        self.config.nodes = NodeSettings {
            release_local_volumes,
            stopped: stopped.unwrap_or(default.stopped),
            volume_wait: volume_wait.unwrap_or(default.volume_wait),
            max_unknown_deletions: most.map_or(default.max_unknown_deletions, usize::from),
            restrained: None,
        };
    }

    fn drain(&mut self, drain: Drain) {
        let default = DrainSettings::default();
        let deadlines = SignedDuration::from_secs(30)..=MAX_DRAIN_DEADLINE;
        for hook in drain.hooks.iter().flatten() {
            self.conforms("drain.hooks", hook, &HOOK_NAME);
        }
        // A mistyped `drain` may have named other hooks, and left the default one to someone else.
        let default_hooks = if self.faults.any_in(Section::Unknown) {
            Vec::new()
        } else {
            default.hooks
        };
        let deadline = self.duration("drain.deadline", drain.deadline, deadlines);
        let karpenter = self.choice("drain.karpenter", drain.karpenter);
        let rebalance = self.choice("drain.rebalance", drain.rebalance);
        // The sweep that begins the drain runs every five minutes.
        let leads = SignedDuration::from_mins(10)..=SignedDuration::from_hours(12);
        let maintenance_lead = match drain.maintenance_lead {
            Some(text) if text.trim().eq_ignore_ascii_case("off") => None,
            text => self
                .duration("drain.maintenanceLead", text, leads)
                .or(default.maintenance_lead),
        };
        self.config.drain = DrainSettings {
            maintenance_lead,
            rebalance: rebalance.unwrap_or(default.rebalance),
            hooks: drain.hooks.unwrap_or(default_hooks),
            deadline: deadline.unwrap_or(default.deadline),
            karpenter: karpenter.unwrap_or(default.karpenter),
            restrained: None,
        };
    }
}
