//! What the refresher needs. It reads every destination and tries every role's token, but writes
//! no token.

mod destination;
mod reader;
mod service_account;

use steward_access::Context;
use steward_access::check::{self, Checklist, ClusterNeeds};
use steward_access::fleet::Connection;
use steward_core::config::Identity;
use steward_core::{Cause, Failure};

use crate::clashes::Clashes;
use crate::coverage;
use crate::left_config::Watch;
use crate::plan::argo_names;
use crate::store::VersionCache;
use destination::DestinationChecks;

pub async fn check(context: &Context<'_>, versions: &VersionCache, left_config: &Watch) {
    let (fleet, _) = coverage::sources(context).await;
    let clashes = Clashes::new(context, &fleet);
    let destinations = DestinationChecks::new(context, versions, &clashes);
    check::run(context, &RefresherChecklist { destinations }).await;

    let sources = coverage::connected(context, &fleet);
    for (subject, why) in argo_names::duplicates(coverage::targets(context, &sources)) {
        let failure = Failure::new(Cause::BadConfig, why);
        context
            .report
            .fail(subject.check("duplicate-name"), &failure);
    }
    left_config.check(context, versions, &fleet).await;
}

struct RefresherChecklist<'a> {
    destinations: DestinationChecks<'a>,
}

impl Checklist for RefresherChecklist<'_> {
    fn cluster_needs<'a>(
        &'a self,
        context: &'a Context<'_>,
        source: &'a Connection,
    ) -> ClusterNeeds<'a> {
        let mut needs = Vec::new();
        for rule in coverage::rules(context, source) {
            match &rule.identity {
                Identity::Role(role) => needs.extend(reader::needs(context, source, role)),
                account @ Identity::ServiceAccount {
                    namespace, name, ..
                } => needs.push(service_account::need(
                    context, source, account, namespace, name,
                )),
            }
            for target in coverage::targets_of(context, source, rule) {
                needs.extend(self.destinations.needs(target));
            }
        }
        // Only some rules need a login, perhaps in a hub, so those steps test it themselves.
        ClusterNeeds {
            before_login: needs,
            ..ClusterNeeds::default()
        }
    }
}
