//! One target, from its read to its write.
//!
//! Every attempt starts from the top, so one that follows a conflict sees what the other run wrote.

use std::cell::Cell;

use steward_access::Context;
use steward_access::execute::execute;
use steward_core::{Requeue, Result};

use crate::apply::{Applier, Minter};
use crate::clashes::Clashes;
use crate::state::WarmState;
use crate::target::Target;
use crate::{observe, plan};

/// What all the targets of a run share.
pub struct Reconciler<'a> {
    pub context: &'a Context<'a>,
    pub state: &'a WarmState,
    pub clashes: Clashes<'a>,
}

impl Reconciler<'_> {
    /// `has_written` is shared by the target's attempts in this run.
    pub async fn reconcile(
        &self,
        target: &Target<'_>,
        minter: &Minter<'_>,
        has_written: &Cell<bool>,
    ) -> Result<Requeue> {
        let (context, state) = (self.context, self.state);
        self.clashes.refuse(target).await?;

        let snapshot = observe::destination(context, &state.versions, target).await?;
        // Recorded at once, since the deadline may cancel this attempt at any call.
        let expires = snapshot.content(target).expires();
        state.expiries.record(target, expires);
        let facts = observe::facts(context, minter.source, target, &snapshot).await;
        if facts.is_revoked {
            state.expiries.record(target, None);
        }

        let plan = match has_written.get() {
            false => plan::destination(target, &facts, context.now()),
            true => plan::after_write(&facts),
        };
        let applier = Applier {
            context,
            state,
            target,
            snapshot: &snapshot,
            minter,
            has_written,
        };
        execute(&applier, plan.into()).await
    }
}
