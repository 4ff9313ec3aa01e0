//! The clusters that may own an event's instance, and the settings that it may therefore come
//! under. An event names no cluster, yet some things are decided before its own is found.

use steward_access::Context;
use steward_access::fleet::endpoint::Lookup;
use steward_core::config::{Cluster, Discovery, Settings};
use steward_core::report::Subject;

use crate::event::Event;
use crate::message::Message;

/// Some clusters, each with the settings that it may have.
pub struct PossibleOwners(Vec<(Cluster, Vec<Settings>)>);

impl PossibleOwners {
    /// All that the config has in the event's account and region. This makes no call.
    pub fn of(context: &Context<'_>, event: &Event) -> Self {
        let config = &context.config;
        if config.is_uniform() {
            return Self(Vec::new());
        }
        let found = config.discoveries.iter().map(Discovery::anywhere);
        let all = config.clusters.iter().cloned().chain(found);
        // The config need not give a cluster's account, but its description does.
        let is_elsewhere = |cluster: &Cluster| {
            matches!(
                context.fleet.latest(cluster),
                Some(Lookup::Active(it)) if it.endpoint.account != event.account
            )
        };
        let with_settings = |cluster: Cluster| {
            let settings = config.possible_settings(&cluster);
            (cluster, settings)
        };
        let here = all.filter(|cluster| may_own(cluster, event) && !is_elsewhere(cluster));
        Self(here.map(with_settings).collect())
    }

    /// After a search: the clusters that could not be asked, if it names any.
    pub fn among(context: &Context<'_>, event: &Event, unreachable: &[Cluster]) -> Self {
        if unreachable.is_empty() {
            return Self::of(context, event);
        }
        let with_settings = |cluster: &Cluster| (cluster.clone(), best_known(context, cluster));
        Self(unreachable.iter().map(with_settings).collect())
    }

    /// The settings of them all, or else the top level's.
    pub fn settings(&self, context: &Context<'_>) -> Vec<Settings> {
        if self.0.is_empty() {
            return vec![context.config.top_level()];
        }
        self.0.iter().flat_map(|(_, all)| all.clone()).collect()
    }

    /// The message, as reports name it. If only dry runs can own it, one of them is named too, so
    /// that its items are marked as theirs.
    pub fn subject(&self, context: &Context<'_>, message: &Message) -> Subject {
        match self.0.first() {
            Some((cluster, _)) if self.0.iter().all(|(_, settings)| are_dry_runs(settings)) => {
                context.report.note_dry_run(cluster);
                Subject::cluster(cluster).instance(&message.event.instance)
            }
            _ => message.subject(),
        }
    }
}

pub(crate) fn may_own(cluster: &Cluster, event: &Event) -> bool {
    let account = cluster.account.as_ref();
    account.is_none_or(|account| *account == event.account) && cluster.region == event.region
}

/// Marks the cluster's later items as a dry run's, if it is known to be one.
pub fn note_if_dry(context: &Context<'_>, cluster: &Cluster) {
    if are_dry_runs(&best_known(context, cluster)) {
        context.report.note_dry_run(cluster);
    }
}

/// The cluster's own settings if it has been described, and otherwise those that it may have.
fn best_known(context: &Context<'_>, cluster: &Cluster) -> Vec<Settings> {
    match context.fleet.latest(cluster) {
        Some(Lookup::Active(connection)) => vec![context.settings(&connection)],
        _ => context.config.possible_settings(cluster),
    }
}

fn are_dry_runs(settings: &[Settings]) -> bool {
    settings.iter().all(|it| it.dry_run)
}
