//! The two writes to Auto Scaling.

use steward_access::Context;
use steward_access::aws_error::aws_failure;
use steward_core::Result;
use steward_nodes::event::{Event, Hook};

use crate::auto_scaling::client;

pub const HEARTBEAT: &str = "autoscaling:RecordLifecycleActionHeartbeat";
pub const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

/// How a call found the lifecycle action.
pub enum Action {
    Active,
    /// It has ended, or has yet to begin.
    Inactive,
    GroupDeleted,
}

pub async fn heartbeat(context: &Context<'_>, event: &Event, hook: &Hook) -> Result<Action> {
    let reply = client(context, event)
        .await?
        .record_lifecycle_action_heartbeat()
        .auto_scaling_group_name(&hook.group)
        .lifecycle_hook_name(&hook.name)
        .lifecycle_action_token(&hook.token)
        .send()
        .await;
    state(reply.map_err(|error| aws_failure(HEARTBEAT, error)))
}

pub async fn complete(context: &Context<'_>, event: &Event, hook: &Hook) -> Result<Action> {
    let reply = client(context, event)
        .await?
        .complete_lifecycle_action()
        .auto_scaling_group_name(&hook.group)
        .lifecycle_hook_name(&hook.name)
        .lifecycle_action_token(&hook.token)
        // ABANDON would skip other tools' hooks, and can retain the instance.
        .lifecycle_action_result("CONTINUE")
        .send()
        .await;
    state(reply.map_err(|error| aws_failure(COMPLETE, error)))
}

fn state<T>(reply: Result<T>) -> Result<Action> {
    let Err(failure) = reply else {
        return Ok(Action::Active);
    };
    // The code is the general ValidationError, so only AWS's own words tell. It has several ways to
    // say that a group is not found.
    let invalid = failure.aws.as_ref();
    let invalid = invalid.filter(|error| error.code.as_deref() == Some("ValidationError"));
    match invalid.and_then(|error| error.message.as_deref()) {
        Some(said) if said.contains("No active Lifecycle Action found") => Ok(Action::Inactive),
        Some(said) if said.contains("not found") => Ok(Action::GroupDeleted),
        _ => Err(failure),
    }
}
