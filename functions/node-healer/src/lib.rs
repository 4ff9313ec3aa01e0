//! Switches off an EC2 instance that hangs. node-remover then frees its pods and volumes, as it
//! does for any machine that is off.
//!
//! Start at `reconcile`. It takes each cluster through `observe`, which only reads; `plan`, which
//! is pure and holds every guard; and `apply`, which makes the writes.

mod apply;
mod check;
mod facts;
mod observe;
mod plan;
mod reconcile;
#[cfg(test)]
mod tests;

use steward_access::Context;
use steward_access::lambda::{Handler, Reply};
use steward_core::function::Function;
use steward_core::payload::Request;
use steward_core::{Cause, Failure, Result};
use steward_nodes::cluster::ClusterCache;

#[derive(Default)]
pub struct Healer {
    clusters: ClusterCache,
}

impl Handler for Healer {
    const FUNCTION: Function = Function::NodeHealer;

    async fn handle(&self, context: &Context<'_>, request: Request) -> Result<Reply> {
        if request != Request::Action("heal".into()) {
            let fix = r#"send the action "heal" or "check""#;
            return Err(Failure::new(Cause::BadPayload, fix));
        }
        reconcile::heal(context, &self.clusters).await;
        Ok(Reply::Report)
    }

    async fn check(&self, context: &Context<'_>) {
        steward_access::check::run(context, &check::HealerChecklist).await;
    }
}
