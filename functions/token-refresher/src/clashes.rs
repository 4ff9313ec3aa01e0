//! Refuses a target that clashes with another. The config refuses at start the clashes that it can
//! see, and these are the ones that show only once clusters are discovered.

use std::cell::RefCell;
use std::collections::HashMap;

use steward_access::Context;
use steward_access::fleet::endpoint::Lookup;
use steward_core::Result;
use steward_core::config::Cluster;

use crate::observe;
use crate::plan::clashes::{self, Claims, PossibleClash};
use crate::store::VersionCache;
use crate::target::Target;

/// For one run.
pub struct Clashes<'a> {
    context: &'a Context<'a>,
    versions: &'a VersionCache,
    /// Every cluster that may have tokens.
    fleet: &'a [Cluster],
    /// By the function's own account, which is empty if the target's cluster doesn't show it.
    claims: RefCell<HashMap<String, Claims<'a>>>,
}

impl<'a> Clashes<'a> {
    pub fn new(context: &'a Context<'a>, versions: &'a VersionCache, fleet: &'a [Cluster]) -> Self {
        Self {
            context,
            versions,
            fleet,
            claims: RefCell::default(),
        }
    }

    /// Refuses a target that two rules or two clusters would fight over, or whose token would also
    /// open another cluster of the fleet.
    pub async fn refuse(&self, target: &Target<'_>) -> Result<()> {
        let rules = &self.context.config.tokens;
        clashes::refuse_two_rules(target, rules)?;

        if let Some(rival) = self.first_confirmed(target, self.rivals(target)).await {
            let snapshot = observe::destination(self.context, self.versions, target).await;
            let content = snapshot.map(|snapshot| snapshot.content(target));
            clashes::refuse_newcomer(target, rival, content)?;
        }

        let namesakes = clashes::namesakes(target, rules, self.fleet);
        clashes::refuse_namesake(target, self.first_confirmed(target, namesakes).await)
    }

    fn rivals(&self, target: &Target<'_>) -> Vec<PossibleClash<'a>> {
        let own_account = match target.source.cluster.role {
            None => target.source.endpoint.account.as_str(),
            Some(_) => "",
        };
        let make = || clashes::claims(&self.context.config.tokens, self.fleet, own_account);
        let mut all = self.claims.borrow_mut();
        clashes::rivals(target, all.entry(own_account.into()).or_insert_with(make)).collect()
    }

    async fn first_confirmed<'b>(
        &self,
        target: &Target<'_>,
        possible: impl IntoIterator<Item = PossibleClash<'b>>,
    ) -> Option<&'b Cluster> {
        for clash in possible {
            let lookup = self.context.fleet.connect(clash.cluster).await;
            let endpoint = lookup.as_ref().map(|lookup| match lookup {
                Lookup::Active(found) => Some(&found.endpoint),
                Lookup::Unselected | Lookup::Inactive(_) => None,
            });
            if clash.is_confirmed(target, endpoint) {
                return Some(clash.cluster);
            }
        }
        None
    }
}
