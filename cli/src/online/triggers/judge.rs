//! Whether a trigger that has been read would start its function.

use jiff::SignedDuration;
use steward_core::function::Function;
use steward_core::{Cause, Failure};

use crate::online::cluster::Id;
use crate::online::stack::DeployedFunction;

/// A step's reason, or its failure.
pub type StepResult = steward_core::Result<String>;

/// Deploying an unchanged template doesn't bring back a resource that was deleted by hand.
const RECREATE: &str = "Switch the function off in the stack's parameters, and then on again, which \
    creates its triggers";

pub struct Rule {
    pub name: String,
    pub is_enabled: bool,
    /// A schedule has none.
    pub pattern: Option<String>,
}

/// An event source mapping.
pub struct QueueTrigger {
    pub uuid: String,
    pub queue: String,
    pub state: String,
}

#[derive(Clone, Copy)]
pub enum LastRun {
    Recent,
    /// The function has only just been deployed.
    NotYetDue,
    Overdue,
}

/// Three periods of the function's schedule, and at least five minutes, since the log lags.
pub fn longest_silence(function: Function) -> SignedDuration {
    SignedDuration::from_mins(match function {
        Function::NodeRemover | Function::NodeDrainer => 15,
        Function::NodeHealer | Function::TokenRefresher => 5,
    })
}

pub fn schedule(rules: &[&Rule]) -> StepResult {
    let schedules = rules.iter().filter(|it| it.pattern.is_none());
    let best = schedules.max_by_key(|it| it.is_enabled);
    is_enabled(best.ok_or_else(|| broken("no schedule invokes the function", RECREATE))?)
}

/// The queue's policy admits only the stack's own rule, so no other can stand in for it.
pub fn event_rule(rules: &[&Rule]) -> StepResult {
    // CloudFormation shortens the names, RemoverRule and DrainerRule, to fit a long stack name.
    let is_ours = |it: &&&Rule| it.name.contains("-Remov") || it.name.contains("-Drain");
    let ours = rules.iter().find(is_ours);
    is_enabled(
        ours.ok_or_else(|| broken("no rule sends events to the function's queue", RECREATE))?,
    )
}

/// `None` for a stack that needs none. Users' own rules may match the stack's notifications too, and
/// are theirs to disable.
pub fn notification_rule(rules: &[Rule], stack: &Id, has_topic: bool) -> Option<StepResult> {
    let quoted = format!("\"{stack}\"");
    // CloudFormation shortens the name, NotificationRule, to fit a long stack name.
    let is_ours = |it: &&Rule| {
        it.name.contains("-Notif") && it.pattern.as_ref().is_some_and(|it| it.contains(&quoted))
    };
    let fix = "Clear NotificationTopicArn, and then set it again, which creates the rule";
    let missing =
        || has_topic.then(|| Err(broken("no rule sends notifications to the topic", fix)));
    rules.iter().find(is_ours).map(is_enabled).or_else(missing)
}

fn is_enabled(
    Rule {
        name, is_enabled, ..
    }: &Rule,
) -> StepResult {
    if *is_enabled {
        return Ok(format!("the rule {name} is enabled"));
    }
    let fix = format!("Run `aws events enable-rule --name {name}`");
    Err(broken(&format!("the rule {name} is disabled"), &fix))
}

pub fn queue_trigger(trigger: Option<QueueTrigger>) -> StepResult {
    let Some(QueueTrigger { uuid, state, .. }) = trigger else {
        return Err(broken(
            "no trigger passes the queue's events to the function",
            RECREATE,
        ));
    };
    let reason = format!("the queue's trigger is {}", state.to_lowercase());
    if matches!(&*state, "Enabled" | "Enabling" | "Creating" | "Updating") {
        return Ok(reason);
    }
    let fix = format!("Run `aws lambda update-event-source-mapping --uuid {uuid} --enabled`");
    Err(broken(&reason, &fix))
}

pub fn runs(deployed: &DeployedFunction, last: LastRun) -> StepResult {
    let limit = longest_silence(deployed.function);
    match last {
        LastRun::Recent => Ok(format!("a scheduled run has ended in the last {limit:#}")),
        LastRun::NotYetDue => Ok(format!("the function was deployed in the last {limit:#}")),
        LastRun::Overdue => Err(broken(
            &format!("no scheduled run has ended in the last {limit:#}"),
            &format!(
                "Look for crashes with `aws logs tail {}`. If there are none, the schedule may have \
                 lost its permission to invoke the function, or the stack is older than this command",
                deployed.log_group
            ),
        )),
    }
}

fn broken(problem: &str, fix: &str) -> Failure {
    Failure::new(Cause::BadConfig, problem).with_fix(fix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::online::cluster::tests::stack;

    fn rule(name: &str, is_enabled: bool, pattern: Option<&str>) -> Rule {
        Rule {
            name: name.into(),
            is_enabled,
            pattern: pattern.map(str::to_owned),
        }
    }

    #[test]
    fn one_enabled_schedule_is_enough_and_an_event_rule_is_none() {
        let (on, off) = (rule("on", true, None), rule("off", false, None));
        let events = rule("events", true, Some("{}"));
        assert!(schedule(&[&on, &off]).is_ok() && schedule(&[&off, &on]).is_ok());
        assert!(
            schedule(&[&off, &events])
                .unwrap_err()
                .message
                .contains("--name off`")
        );
        assert!(
            schedule(&[&events])
                .unwrap_err()
                .message
                .starts_with("no schedule")
        );
    }

    #[test]
    fn only_the_stacks_own_event_rule_counts() {
        let ours = |is_enabled| rule("a-RemoverRule-X1", is_enabled, Some("{}"));
        let theirs = |is_enabled| rule("theirs", is_enabled, Some("{}"));
        assert!(event_rule(&[&theirs(false), &ours(true)]).is_ok());
        assert!(event_rule(&[&theirs(true), &ours(false)]).is_err());
        assert!(event_rule(&[&theirs(true)]).is_err());
    }

    #[test]
    fn only_the_stacks_own_notification_rule_counts() {
        let judged = |name, suffix, has_topic| {
            let pattern = format!(r#"{{"detail":{{"stack":["{}{suffix}"]}}}}"#, stack());
            let rules = [rule(name, false, Some(&pattern))];
            notification_rule(&rules, &stack(), has_topic).map(|it| it.is_ok())
        };
        assert_eq!(judged("a-NotificationRule-X1", "", false), Some(false));
        assert_eq!(judged("a-2-NotificationRule-X1", "-2", false), None);
        assert_eq!(judged("to-our-pager", "", false), None);
        assert_eq!(judged("to-our-pager", "", true), Some(false));
    }

    #[test]
    fn a_queue_trigger_passes_only_if_it_is_on_or_about_to_be() {
        let passes = |state: &str| {
            let (uuid, queue) = Default::default();
            queue_trigger(Some(QueueTrigger {
                uuid,
                queue,
                state: state.into(),
            }))
            .is_ok()
        };
        assert!(["Enabled", "Updating"].into_iter().all(passes));
        assert!(
            !["Disabled", "Disabling", "Deleting", ""]
                .into_iter()
                .any(passes)
        );
        assert!(queue_trigger(None).is_err());
    }
}
