//! What the refresher needs. It reads every destination and verifies every role's token, but
//! writes no token.

mod destination;
mod token;

use steward_access::Context;
use steward_access::check::{self, Checklist, ClusterNeeds};
use steward_access::fleet::Connection;
use steward_core::config::Identity;
use steward_core::{Cause, Failure};

use crate::clashes::Clashes;
use crate::state::WarmState;
use crate::{coverage, left_config};
use destination::DestinationChecks;

pub async fn check(context: &Context<'_>, state: &WarmState) {
    let (fleet, _) = coverage::sources(context).await;
    let destinations = DestinationChecks {
        context,
        versions: &state.versions,
        clashes: Clashes::new(context, &state.versions, &fleet),
        tried: Default::default(),
    };
    check::run(context, &RefresherChecklist(destinations)).await;

    for (subject, why) in coverage::duplicate_names(context, &fleet) {
        let failure = Failure::new(Cause::BadConfig, why);
        context
            .report
            .fail(subject.check("duplicate-name"), &failure);
    }
    left_config::check(context, state, &fleet).await;
}

struct RefresherChecklist<'a>(DestinationChecks<'a>);

impl Checklist for RefresherChecklist<'_> {
    fn cluster_needs<'a>(
        &'a self,
        context: &'a Context<'_>,
        source: &'a Connection,
    ) -> ClusterNeeds<'a> {
        let mut needs = Vec::new();
        for rule in coverage::rules(context, source) {
            let identity = &rule.identity;
            match identity {
                Identity::Role(role) => needs.extend(token::of_role(context, source, role)),
                Identity::ServiceAccount {
                    namespace, name, ..
                } => {
                    let need = token::of_account(context, source, identity, namespace, name);
                    needs.push(need);
                }
            }
            for target in coverage::targets(context, source, rule) {
                needs.extend(self.0.needs(target));
            }
        }
        // Only some rules need a login, perhaps in a hub, so those steps test it themselves.
        ClusterNeeds {
            before_login: needs,
            ..ClusterNeeds::default()
        }
    }
}
