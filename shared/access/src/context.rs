//! All that a function is given for one invocation.

use std::collections::HashSet;
use std::rc::Rc;

use jiff::Timestamp;
use steward_core::config::{Cluster, Config, Discovery, Settings};
use steward_core::dry_run::DryRun;
use steward_core::report::Subject;
use steward_core::{Failure, Outcome, Result};

use crate::deadline::Deadline;
use crate::endpoint::Lookup;
use crate::fleet::{Connection, Fleet};
use crate::reporter::Reporter;

/// One invocation.
pub struct Context<'a> {
    /// The config as it stood when the invocation began.
    pub config: Rc<Config>,
    /// The clusters, and AWS.
    pub fleet: &'a Fleet,
    /// Takes each outcome.
    pub report: &'a Reporter,
    /// When to stop, in order to reply in time.
    pub deadline: Deadline,
    /// The stack's or the payload's. A cluster may be a dry run besides.
    pub dry_run: DryRun,
    /// What this deployment writes on the things that it owns.
    pub stack: &'a str,
}

impl Context<'_> {
    /// The time that plans are made for.
    pub fn now(&self) -> Timestamp {
        self.fleet.clock.now()
    }

    /// The cluster's settings, by this invocation's config and the tags that were last seen.
    pub fn settings(&self, connection: &Connection) -> Settings {
        self.config.settings(&connection.cluster, &connection.tags)
    }

    /// Connects to a cluster. `None` is one that is not ours or not ready, which is no failure.
    pub async fn connect(&self, cluster: &Cluster) -> Result<Option<Rc<Connection>>> {
        Ok(match self.fleet.connect_in_order(cluster).await? {
            Lookup::Active(connection) => Some(connection),
            Lookup::Unselected => None,
            Lookup::Inactive(status) => {
                let reason = format!("the cluster is {status}");
                self.report
                    .add(Subject::cluster(cluster), Outcome::ClusterSkipped, reason);
                None
            }
        })
    }

    /// Reports a cluster whose [login is not set up](Fleet::is_not_onboarded). That fails nothing.
    pub fn report_not_onboarded(&self, cluster: &Cluster, refusal: &Failure) {
        let subject = Subject::cluster(cluster);
        self.report
            .add_failure(subject, Outcome::NotOnboarded, refusal);
    }

    /// Reports each `tags` entry that is known to select no cluster in any of its regions. It makes
    /// no call, so it belongs after the work that connects to every cluster.
    pub fn report_empty_discoveries(&self) {
        let (discoveries, mut seen) = (&self.config.discoveries, HashSet::new());
        for first in discoveries {
            for selector in &first.selectors {
                if !seen.insert((&first.role, selector)) {
                    continue;
                }
                let has_it =
                    |it: &&Discovery| it.role == first.role && it.selectors.contains(selector);
                let places = discoveries.iter().filter(has_it);
                let counts = places
                    .clone()
                    .map(|it| self.fleet.all_lack(&self.config, it, selector));
                let Some(count) = counts.sum::<Option<usize>>() else {
                    continue;
                };
                let regions: Vec<_> = places.map(|it| it.region.as_str()).collect();
                let reason = format!(
                    "no cluster has the tags {:?}, of the {count} in {}. Keys and values must \
                     match exactly, in their case and in any quotes inside them",
                    selector.tags,
                    regions.join(", ")
                );
                let subject = Subject::cluster(first.anywhere());
                self.report.add(subject, Outcome::NothingFound, reason);
            }
        }
    }
}
