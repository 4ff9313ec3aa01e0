//! Drains a Node before its EC2 instance goes.
//!
//! A drain is a series of short passes, one for each delivery of its message. Start at `events`, which
//! follows a message and its hook through one pass. Maintenance has no message, and is found by
//! `sweep`. Both form a `batch` of one cluster's Nodes. `reconcile` takes each Node through `observe`,
//! which only reads; `plan`, which is pure and holds all policy; and `apply`, which makes the writes.

// Its futures nest deeper than the compiler expects.
#![recursion_limit = "256"]

mod apply;
mod batch;
mod check;
mod events;
mod hooks;
mod observe;
mod plan;
mod reconcile;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;

use steward_access::Context;
use steward_access::lambda::{Handler, Reply};
use steward_core::function::Function;
use steward_core::payload::Request;
use steward_core::{Cause, Failure, Result};
use steward_nodes::cluster::ClusterCache;

/// The function, with what its invocations share.
#[derive(Default)]
pub struct Drainer {
    clusters: ClusterCache,
    hooks: hooks::Hooks,
    fits: survey::FitCache,
}

impl Handler for Drainer {
    const FUNCTION: Function = Function::NodeDrainer;

    async fn handle(&self, context: &Context<'_>, request: Request) -> Result<Reply> {
        match request {
            Request::Event(payload) => {
                events::handle(context, &self.clusters, &self.hooks, &self.fits, payload).await
            }
            Request::Action(action) if action == "sweep" => {
                sweep::sweep(context, &self.clusters, &self.fits).await;
                Ok(Reply::Report)
            }
            _ => {
                let fix = r#"send an event, an SQS batch, or the action "sweep" or "check""#;
                Err(Failure::new(Cause::BadPayload, fix))
            }
        }
    }

    async fn check(&self, context: &Context<'_>) {
        check::check(context).await;
    }
}
