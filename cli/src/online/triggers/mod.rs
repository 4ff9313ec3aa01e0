//! Reads what starts a stack's functions: schedules, rules and queue triggers. A function can't test
//! these itself, since `check` invokes it directly.

mod judge;

use aws_sdk_eventbridge::types::RuleState;
use futures::future::{join_all, join3};
use jiff::Timestamp;
use steward_core::function::{Function, SCHEDULED_RUN};
use steward_core::report::{Item, Subject};
use steward_core::{Cause, Failure, Outcome};

use self::judge::{LastRun, QueueTrigger, Rule, StepResult};
use super::aws_error::CallError;
use super::logs::LogSearch;
use super::session::Session;
use super::stack::DeployedFunction;

type Read<T> = Result<T, CallError>;

/// Each item comes with its function, unless it is about the whole stack.
pub async fn check(session: &Session) -> Vec<(Option<Function>, Item)> {
    let events = aws_sdk_eventbridge::Client::new(&session.aws);
    let rules = all_rules(&events).await;
    let reader = Reader {
        session,
        events,
        rules,
    };
    let of_function = async |deployed: &DeployedFunction| {
        let (schedule, runs, queue) = join3(
            reader.rules_that_target(&deployed.arn),
            reader.last_run(deployed),
            reader.queue_steps(deployed),
        )
        .await;
        let schedule = schedule.map(|rules| judge::schedule(&rules));
        // A schedule that is disabled has stopped running too.
        let is_disabled = matches!(schedule, Ok(Err(_)));
        let mut steps = vec![("schedule", schedule)];
        if !is_disabled {
            steps.push(("scheduled runs", runs.map(|it| judge::runs(deployed, it))));
        }
        steps.extend(queue);
        let items = steps.into_iter().map(|(step, result)| item(step, result));
        Vec::from_iter(items.map(|it| (Some(deployed.function), it)))
    };
    let mut items = join_all(session.stack.functions.iter().map(of_function))
        .await
        .concat();
    let stack = &session.stack;
    let rules = reader.rules.as_deref().ok();
    let notifications =
        rules.and_then(|it| judge::notification_rule(it, &stack.id, stack.has_notification_topic));
    items.extend(notifications.map(|it| (None, item("notification rule", Ok(it)))));
    items
}

/// A read that fails doesn't fail the check, since it says nothing about the stack.
fn item(step: &str, result: Read<StepResult>) -> Item {
    let subject = Subject::default().check(step);
    match result {
        Ok(Ok(reason)) => Item::new(subject, Outcome::CheckPassed, reason),
        Ok(Err(failure)) => Item::of_failure(subject, Outcome::Failed(failure.cause), &failure),
        Err(error) => {
            let failure = Failure::new(Cause::Unavailable, error.problem).with_fix(error.fix);
            Item::of_failure(subject, Outcome::TriggerNotVerified, &failure)
        }
    }
}

/// Those of the default bus, which has at most a few hundred.
async fn all_rules(events: &aws_sdk_eventbridge::Client) -> Read<Vec<Rule>> {
    let (mut rules, mut token) = (Vec::new(), None);
    loop {
        let page = events.list_rules().set_next_token(token).send().await;
        let page = page.map_err(|error| CallError::new("events:ListRules", &error))?;
        rules.extend(page.rules.into_iter().flatten().map(|rule| Rule {
            name: rule.name.unwrap_or_default(),
            is_enabled: rule.state != Some(RuleState::Disabled),
            pattern: rule.event_pattern,
        }));
        token = page.next_token;
        if token.is_none() {
            return Ok(rules);
        }
    }
}

struct Reader<'a> {
    session: &'a Session,
    events: aws_sdk_eventbridge::Client,
    rules: Read<Vec<Rule>>,
}

impl Reader<'_> {
    async fn rules_that_target(&self, arn: &str) -> Read<Vec<&Rule>> {
        let rules = self.rules.as_ref().map_err(CallError::clone)?;
        // One page has a hundred.
        let page = self
            .events
            .list_rule_names_by_target()
            .target_arn(arn)
            .send()
            .await;
        let page = page.map_err(|error| CallError::new("events:ListRuleNamesByTarget", &error))?;
        let is_listed = |rule: &&Rule| page.rule_names().contains(&rule.name);
        Ok(rules.iter().filter(is_listed).collect())
    }

    async fn last_run(&self, deployed: &DeployedFunction) -> Read<LastRun> {
        let since = Timestamp::now() - judge::longest_silence(deployed.function);
        if deployed.modified.is_some_and(|it| it > since) {
            return Ok(LastRun::NotYetDue);
        }
        let mut log = LogSearch::new(self.session, since);
        let term = (SCHEDULED_RUN, deployed.function.name());
        match log.oldest(deployed, Some(term)).await? {
            Some(_) => Ok(LastRun::Recent),
            None if log.truncated => Err(CallError {
                problem: "the log is too long to search for a scheduled run".into(),
                fix: "Set LogLevel to info".into(),
                is_callers_fault: false,
            }),
            None => Ok(LastRun::Overdue),
        }
    }

    async fn queue_steps(
        &self,
        deployed: &DeployedFunction,
    ) -> Vec<(&'static str, Read<StepResult>)> {
        if !matches!(
            deployed.function,
            Function::NodeRemover | Function::NodeDrainer
        ) {
            return Vec::new();
        }
        let trigger = self.queue_trigger(deployed).await;
        let mut steps = Vec::new();
        if let Ok(Some(QueueTrigger { queue, .. })) = &trigger {
            let rules = self.rules_that_target(queue).await;
            steps.push(("event rule", rules.map(|it| judge::event_rule(&it))));
        }
        steps.push(("queue trigger", trigger.map(judge::queue_trigger)));
        steps
    }

    async fn queue_trigger(&self, deployed: &DeployedFunction) -> Read<Option<QueueTrigger>> {
        let lambda = aws_sdk_lambda::Client::new(&self.session.aws);
        let page = lambda
            .list_event_source_mappings()
            .function_name(&deployed.lambda)
            .send()
            .await;
        let page =
            page.map_err(|error| CallError::new("lambda:ListEventSourceMappings", &error))?;
        let triggers = page
            .event_source_mappings
            .into_iter()
            .flatten()
            .map(|it| QueueTrigger {
                uuid: it.uuid.unwrap_or_default(),
                queue: it.event_source_arn.unwrap_or_default(),
                state: it.state.unwrap_or_default(),
            });
        // Someone may have added a trigger to replay the dead letters.
        Ok(triggers.min_by_key(|it| it.queue.contains("DeadLetters")))
    }
}
