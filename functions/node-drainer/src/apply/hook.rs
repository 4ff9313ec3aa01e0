//! Sends a hook's heartbeat and its completion.

use std::time::Duration;

use steward_access::Context;
use steward_access::aws::aws_failure;
use steward_access::driver::Retry;
use steward_access::execute::{Executor, Next, execute};
use steward_core::plan::DryRun;
use steward_core::report::Subject;
use steward_core::{Result, iam};
use steward_nodes::event::Hook;
use steward_nodes::journal::Entry;
use steward_nodes::message::Message;

use crate::hooks::{Hooks, client};
use crate::plan::HookStep;
use crate::plan::hook::{
    ActionState, EffectiveSettings, MessageFacts, after_completion, after_heartbeat,
};

/// How long a throttled completion is retried within one pass. The batch's other messages can't come
/// back meanwhile, and their hooks need heartbeats.
const COMPLETE_FOR: Duration = Duration::from_secs(8);

pub struct HookApplier<'a> {
    pub context: &'a Context<'a>,
    pub hooks: &'a Hooks,
    pub message: &'a Message,
    pub subject: Subject,
    pub settings: EffectiveSettings,
}

impl Executor for HookApplier<'_> {
    type Step = HookStep;

    fn dry_run(&self) -> DryRun {
        self.context.dry_run.in_cluster(self.settings.is_dry_run)
    }

    fn report(&self, entry: Entry) {
        let subject = self.subject.clone();
        self.context
            .report
            .add(subject, entry.outcome, entry.reason);
    }

    async fn apply(&self, step: HookStep) -> Result<Next> {
        let Context {
            deadline, report, ..
        } = self.context;
        let rest = match step {
            HookStep::Report(entry) => {
                self.report(entry);
                return Ok(Next::Continue);
            }
            HookStep::ReportFailure(failure) => {
                report.fail(self.subject.clone(), &failure);
                return Ok(Next::Continue);
            }
            HookStep::Await { entry, delay, .. } => {
                self.report(entry);
                return Ok(Next::RequeueAfter(delay));
            }
            HookStep::Heartbeat(call) => {
                let reply = deadline.bound(Box::pin(self.heartbeat(&call.hook)));
                after_heartbeat(&call, reply.await)
            }
            HookStep::Complete { call, is_last_try } => {
                let complete = async || Box::pin(self.complete(&call.hook)).await;
                let reply = Retry::until(deadline.capped(COMPLETE_FOR)).while_throttled(complete);
                after_completion(&call, is_last_try, reply.await)
            }
        };
        let rest = rest.inspect_err(|failure| report.fail(self.subject.clone(), failure))?;
        execute(self, rest).await.map(Next::Stop)
    }
}

impl HookApplier<'_> {
    pub fn facts(&self) -> MessageFacts<'_> {
        self.hooks.facts(self.message, self.context.now())
    }

    async fn heartbeat(&self, hook: &Hook) -> Result<ActionState> {
        let sent = self.context.now();
        let reply = client(self.context, &self.message.event)
            .await?
            .record_lifecycle_action_heartbeat()
            .auto_scaling_group_name(&hook.group)
            .lifecycle_hook_name(&hook.name)
            .lifecycle_action_token(&hook.token)
            .send()
            .await;
        let state = state(reply.map_err(|error| aws_failure(iam::RECORD_HEARTBEAT, error)))?;
        let accepted = (state == ActionState::Active).then_some(sent);
        self.hooks.record_heartbeat(hook, accepted);
        Ok(state)
    }

    async fn complete(&self, hook: &Hook) -> Result<ActionState> {
        let reply = client(self.context, &self.message.event)
            .await?
            .complete_lifecycle_action()
            .auto_scaling_group_name(&hook.group)
            .lifecycle_hook_name(&hook.name)
            .lifecycle_action_token(&hook.token)
            // ABANDON would skip other tools' hooks, and can retain the instance.
            .lifecycle_action_result("CONTINUE")
            .send()
            .await;
        let state =
            state(reply.map_err(|error| aws_failure(iam::COMPLETE_LIFECYCLE_ACTION, error)))?;
        self.hooks.record_heartbeat(hook, None);
        Ok(state)
    }
}

fn state<T>(reply: Result<T>) -> Result<ActionState> {
    let Err(failure) = reply else {
        return Ok(ActionState::Active);
    };
    // The code is the general ValidationError, so only the message differs. AWS has several messages
    // for a group that is not found.
    let invalid = failure.aws.as_ref();
    let invalid = invalid.filter(|error| error.code.as_deref() == Some("ValidationError"));
    match invalid.and_then(|error| error.message.as_deref()) {
        Some(text) if text.contains("No active Lifecycle Action found") => {
            Ok(ActionState::Inactive)
        }
        Some(text) if text.contains("not found") => Ok(ActionState::GroupDeleted),
        _ => Err(failure),
    }
}
