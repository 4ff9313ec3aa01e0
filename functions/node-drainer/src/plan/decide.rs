//! What a notice means for a Node, and which of its pods must go.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;
use steward_core::config::{DrainSettings, WhenKarpenter};
use steward_core::instance::Instance;
use steward_core::marks::{self, DRAINER_ANNOTATION, DrainerMark, Marks};
use steward_nodes::event::{Event, Kind};
use steward_nodes::node::{IGNORE_LABEL, NodeFacts, Readiness};
use steward_nodes::pods::{Controller, PodFacts};

use super::notice::deadline;

/// A kubelet that has been silent this long will not confirm that a pod has stopped.
const DEAD_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// How long a cordon outlasts the deadline. Other hooks may hold the instance a while after ours.
const CORDON_MARGIN: SignedDuration = SignedDuration::from_mins(10);
/// No drain lasts this long. A mark dated further ahead is damaged, and its cordon would never end.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, PartialEq)]
pub enum Action {
    /// There is nothing to do, for this reason.
    Leave(String),
    /// Nothing can be done until a person has acted, for this reason.
    Escalate(String),
    /// Give the Node these marks, then evict.
    Drain(Marks),
    /// The machine went, for this reason, while it was being drained.
    Overtaken(String),
    /// The instance is back in service. Give the Node these marks.
    Restore(Marks),
}

/// `instance` is `None` if EC2 doesn't know it yet.
pub fn decide(
    event: &Event,
    node: &NodeFacts,
    instance: Option<Instance>,
    settings: &DrainSettings,
    now: Timestamp,
) -> Action {
    let is_far_ahead =
        |mark: &DrainerMark| mark.at.max(mark.expires).duration_since(now) > MAX_AHEAD;
    let is_damaged = node.marks.drainer.as_ref().is_some_and(is_far_ahead);
    if (node.marks.drainer_unreadable || is_damaged) && !node.ignored {
        return Action::Escalate(marks::unreadable(DRAINER_ANNOTATION));
    }
    let leave = |reason: &str| Action::Leave(reason.into());
    let launched = instance
        .map(|instance| instance.launched)
        .unwrap_or_default();
    let restore_if_before = |returned| match &node.marks.drainer {
        Some(mark) if mark.at < returned => Action::Restore(node.marks.clone().without_drain()),
        _ => leave("it carries no cordon from an earlier drain"),
    };
    let reason = match &event.kind {
        Kind::LeftWarmPool => return restore_if_before(event.time),
        Kind::StateChange(_) => return restore_if_before(launched.max(event.time)),
        Kind::SpotWarning => "Spot interruption".to_owned(),
        Kind::TerminateHook(hook) => format!("Auto Scaling hook {} of {}", hook.name, hook.group),
    };
    let deadline = deadline(event, settings);
    let is_begun = is_begun(event, node, now);
    match (instance, node.readiness) {
        _ if node.ignored => Action::Leave(format!("it has the label {IGNORE_LABEL}")),
        _ if node.karpenter && settings.karpenter == WhenKarpenter::Leave => {
            let doubt = settings
                .restrained
                .map(|why| format!(", and {why}"))
                .unwrap_or_default();
            Action::Leave(format!("Karpenter or Auto Mode owns it{doubt}"))
        }
        (Some(Instance { state, .. }), _) if !state.is_alive() => {
            let reason = format!("EC2 says {state}");
            if is_begun {
                Action::Overtaken(reason)
            } else {
                Action::Leave(reason)
            }
        }
        _ if launched > event.time => leave("the instance has restarted since the notice"),
        // A hook is known to be waiting for us, however late we are. A warning has no such proof.
        _ if event.kind == Kind::SpotWarning && now >= deadline && !is_begun => {
            leave("the warning has run out")
        }
        (_, Readiness::Silent { since }) if now.duration_since(since) >= DEAD_AFTER => {
            leave("its kubelet is silent")
        }
        _ => Action::Drain(cordoned(
            &node.marks,
            event.time,
            deadline + CORDON_MARGIN,
            reason,
        )),
    }
}

/// Whether the Node has the mark of this notice's drain, or of a later one.
pub fn is_begun(event: &Event, node: &NodeFacts, now: Timestamp) -> bool {
    let mark = node.marks.drainer.as_ref();
    mark.is_some_and(|mark| mark.at >= event.time && now < mark.expires)
}

/// Of two notices for one Node, the mark keeps the later of each time, so that they don't rewrite
/// it in turn.
fn cordoned(marks: &Marks, at: Timestamp, expires: Timestamp, reason: String) -> Marks {
    let mark = match marks.drainer.clone() {
        None => DrainerMark {
            at,
            expires,
            uncordon: !marks.unschedulable,
            reason,
        },
        Some(old) => DrainerMark {
            at: at.max(old.at),
            expires: expires.max(old.expires),
            uncordon: old.uncordon || !marks.unschedulable,
            reason: if at > old.at { reason } else { old.reason },
        },
    };
    Marks {
        drainer: Some(mark),
        unschedulable: true,
        ..marks.clone()
    }
}

/// As `kubectl drain --ignore-daemonsets --delete-emptydir-data --force` chooses, with two
/// departures. A finished pod holds nothing up, so it stays. So does one that came back through the
/// cordon: evicting it would never end.
pub fn must_go(pod: &PodFacts, notice: Timestamp) -> bool {
    let cordon = Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Default::default()
    };
    let came_back = pod.created > notice && pod.tolerates(&cordon);
    !(pod.controller == Controller::Node || pod.finished || came_back)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Toleration;
    use steward_core::instance::{InstanceId, State};
    use steward_nodes::event::Hook;

    use super::*;

    fn minute(count: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(count)
    }

    fn event(kind: Kind, at: i64) -> Event {
        let (region, instance) = (
            "us-east-1".parse().unwrap(),
            InstanceId::parse("i-0123abcd").unwrap(),
        );
        Event {
            account: String::new(),
            region,
            time: minute(at),
            instance,
            kind,
        }
    }

    fn hook(at: i64) -> Event {
        event(
            Kind::TerminateHook(Hook {
                group: "g".into(),
                name: "h".into(),
                token: "t".into(),
            }),
            at,
        )
    }

    fn since(state: State, launched: i64) -> Option<Instance> {
        Some(Instance {
            state,
            launched: minute(launched),
            can_hibernate: false,
        })
    }

    fn choose(event: &Event, node: &NodeFacts, instance: Option<Instance>, now: i64) -> Action {
        decide(
            event,
            node,
            instance,
            &DrainSettings::default(),
            minute(now),
        )
    }

    /// The Node after a first pass for `event`.
    fn draining(node: NodeFacts, event: &Event) -> NodeFacts {
        match decide(
            event,
            &node,
            since(State::Running, 0),
            &DrainSettings::default(),
            event.time,
        ) {
            Action::Drain(marks) => NodeFacts { marks, ..node },
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_node_that_is_off_exempt_or_someone_elses_is_left_alone() {
        let (plain, running) = (NodeFacts::default(), since(State::Running, 0));
        for (node, instance) in [
            (plain.clone(), since(State::Stopped, 0)),
            (plain.clone(), since(State::Running, 11)),
            (
                NodeFacts {
                    ignored: true,
                    ..plain.clone()
                },
                running,
            ),
            (
                NodeFacts {
                    karpenter: true,
                    ..plain.clone()
                },
                running,
            ),
            (
                NodeFacts {
                    readiness: Readiness::Silent { since: minute(5) },
                    ..plain
                },
                running,
            ),
        ] {
            assert!(
                matches!(choose(&hook(10), &node, instance, 12), Action::Leave(_)),
                "{node:?} {instance:?}"
            );
        }
    }

    #[test]
    fn a_late_hook_still_drains_but_a_late_spot_warning_does_not() {
        let (node, running) = (NodeFacts::default(), since(State::Running, 0));
        assert!(matches!(
            choose(&hook(10), &node, running, 60),
            Action::Drain(_)
        ));
        assert!(matches!(
            choose(&event(Kind::SpotWarning, 10), &node, running, 13),
            Action::Leave(_)
        ));
    }

    #[test]
    fn two_notices_settle_on_one_mark() {
        let (first, second) = (hook(10), event(Kind::SpotWarning, 11));
        let node = draining(draining(NodeFacts::default(), &first), &second);
        assert_eq!(draining(node.clone(), &first), node);
        assert_eq!(draining(node.clone(), &second), node);
    }

    #[test]
    fn coming_back_lifts_our_cordon_but_not_an_operators() {
        for by_operator in [false, true] {
            let marks = Marks {
                unschedulable: by_operator,
                ..Default::default()
            };
            let node = draining(
                NodeFacts {
                    marks: marks.clone(),
                    ..Default::default()
                },
                &hook(10),
            );
            let running = since(State::Running, 0);
            assert_eq!(
                choose(&event(Kind::LeftWarmPool, 20), &node, running, 20),
                Action::Restore(marks)
            );
            assert!(matches!(
                choose(&event(Kind::LeftWarmPool, 5), &node, running, 20),
                Action::Leave(_)
            ));
        }
    }

    #[test]
    fn a_pod_that_tolerates_the_cordon_is_evicted_once() {
        let anything = Toleration {
            operator: Some("Exists".into()),
            ..Default::default()
        };
        let pod = |created| PodFacts {
            created: minute(created),
            tolerations: vec![anything.clone()],
            ..Default::default()
        };
        assert!(must_go(&pod(5), minute(10)) && !must_go(&pod(11), minute(10)));
    }
}
