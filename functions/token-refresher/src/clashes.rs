//! Holds back a target that clashes with another. The config refuses at start the clashes that it
//! can see, and these are the ones that show only once clusters are discovered.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use steward_access::Context;
use steward_core::Result;
use steward_core::config::Cluster;

use crate::observe;
use crate::plan::collision::{self, Claims};
use crate::plan::namesake;
use crate::store::VersionCache;
use crate::target::Target;

/// Serves one run.
pub struct Clashes<'a> {
    context: &'a Context<'a>,
    /// Every cluster that may have tokens.
    fleet: &'a [Cluster],
    /// By what a target's look-up tells of the function's own account: its number, or nothing.
    claims: RefCell<HashMap<String, Rc<Claims<'a>>>>,
}

impl<'a> Clashes<'a> {
    pub fn new(context: &'a Context<'a>, fleet: &'a [Cluster]) -> Self {
        Self {
            context,
            fleet,
            claims: RefCell::default(),
        }
    }

    /// Refuses a target that two rules or two clusters would fight over, or whose token would also
    /// open another cluster of the fleet.
    pub async fn refuse(&self, versions: &VersionCache, target: &Target<'_>) -> Result<()> {
        let (context, rules) = (self.context, &self.context.config.tokens);
        collision::refuse_two_rules(target, rules)?;

        let claims = self.claims(target);
        let suspects = collision::suspects(target, &claims);
        if let Some(rival) = observe::first_confirmed(context, target, suspects).await {
            let snapshot = observe::destination(context, versions, target).await;
            let content = snapshot.map(|snapshot| snapshot.content(target));
            collision::refuse_newcomer(target, rival, content)?;
        }

        let suspects = namesake::suspects(target, rules, self.fleet);
        let other = observe::first_confirmed(context, target, suspects).await;
        namesake::refuse(target, other)
    }

    fn claims(&self, target: &Target<'_>) -> Rc<Claims<'a>> {
        let own_account = match target.source.cluster.role {
            None => target.source.endpoint.account.as_str(),
            Some(_) => "",
        };
        let rules = &self.context.config.tokens;
        let make = || collision::claims(rules, self.fleet, own_account).into();
        let mut all = self.claims.borrow_mut();
        all.entry(own_account.into()).or_insert_with(make).clone()
    }
}
