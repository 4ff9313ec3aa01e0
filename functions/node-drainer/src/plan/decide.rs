//! What a signal means for a Node, given the marks that it has.

use jiff::{SignedDuration, Timestamp};
use steward_core::config::{DrainSettings, WhenKarpenter};
use steward_core::instance::Instance;
use steward_core::marks::{self, Advisory, DRAINER_ANNOTATION, DrainerMark, Marks};
use steward_nodes::node::{IGNORE_LABEL, NodeFacts, Readiness};

use super::signal::{Notice, Signal};

/// A kubelet that has been silent this long will not confirm that a pod has stopped.
const DEAD_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// No drain lasts this long. A mark dated further ahead is damaged, and its cordon would never end.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(24);
/// Longer than an invocation, and shorter than any drain's cordon.
pub const STANDBY_LASTS: SignedDuration = SignedDuration::from_mins(3);

/// Each string is the reason.
#[derive(Debug, PartialEq)]
pub enum Decision {
    Leave(String),
    /// Nothing can be done until a person has acted.
    Escalate(String),
    /// Give the Node these marks, then evict.
    Drain(Marks),
    /// The machine went while it was being drained.
    Interrupted(String),
    /// The drain is over. Give the Node these marks.
    Restore(Marks, &'static str),
}

/// `instance` is `None` if EC2 doesn't know it yet.
pub fn decide(
    signal: &Signal,
    node: &NodeFacts,
    instance: Option<Instance>,
    settings: &DrainSettings,
    now: Timestamp,
) -> Decision {
    let is_far_ahead =
        |mark: &DrainerMark| mark.at.max(mark.expires).duration_since(now) > MAX_AHEAD;
    let is_damaged = node.marks.drainer.as_ref().is_some_and(is_far_ahead);
    if (node.marks.drainer_unreadable || is_damaged) && !node.ignored {
        return Decision::Escalate(marks::unreadable(DRAINER_ANNOTATION));
    }
    let leave = |reason: &str| Decision::Leave(reason.into());
    let launched = instance
        .map(|instance| instance.launched)
        .unwrap_or_default();
    let restore = |reason| Decision::Restore(node.marks.clone().without_drain(), reason);
    let notice = match (signal, &node.marks.drainer) {
        (Signal::Leaving(notice), _) => notice,
        (Signal::Back(time), Some(mark)) if mark.at < launched.max(*time) => {
            return restore("the instance is back in service");
        }
        (Signal::Over(judged, reason), mark) if mark == judged => return restore(reason),
        (Signal::EndStandby(earlier), Some(mark)) if is_standby(mark) => {
            let marks = Marks {
                drainer: earlier.clone(),
                ..node.marks.clone().without_drain()
            };
            return Decision::Restore(marks, "the sweep has finished moving other Nodes' pods");
        }
        _ => return leave("it carries no cordon from an earlier drain"),
    };
    let is_begun = is_begun(notice, node, now);
    match (instance, node.readiness) {
        _ if node.ignored => Decision::Leave(format!("it has the label {IGNORE_LABEL}")),
        _ if node.karpenter && settings.karpenter == WhenKarpenter::Leave => {
            let doubt = settings
                .restrained
                .map(|why| format!(", and {why}"))
                .unwrap_or_default();
            Decision::Leave(format!("Karpenter or Auto Mode owns it{doubt}"))
        }
        (Some(Instance { state, .. }), _) if !state.is_alive() => {
            let reason = format!("EC2 says {state}");
            if is_begun {
                Decision::Interrupted(reason)
            } else {
                Decision::Leave(reason)
            }
        }
        _ if launched > notice.at => leave("the instance has restarted since the notice"),
        _ if !notice.waits_for_us && now >= notice.deadline && !is_begun => {
            leave("the warning has expired")
        }
        _ if is_outranked(notice, node) => leave("it is being drained for another notice"),
        (_, Readiness::Silent { since }) if now.duration_since(since) >= DEAD_AFTER => {
            leave("its kubelet is silent")
        }
        _ => Decision::Drain(cordoned(node, notice, now)),
    }
}

/// Whether the Node has the mark of this notice's drain, or of a later one.
pub fn is_begun(notice: &Notice, node: &NodeFacts, now: Timestamp) -> bool {
    let mark = node.marks.drainer.as_ref();
    mark.is_some_and(|mark| mark.at >= notice.at && now < mark.expires && !is_standby(mark))
}

/// A machine that is certain to go outranks maintenance, and that outranks a rebalance.
fn is_outranked(notice: &Notice, node: &NodeFacts) -> bool {
    match (notice.advisory, &node.marks.drainer) {
        (Some(own), Some(mark)) => mark.advisory.is_none_or(|other| other > own),
        _ => false,
    }
}

/// Of two notices for one Node, the mark keeps the later of each time, so that they don't keep
/// rewriting it.
fn cordoned(node: &NodeFacts, notice: &Notice, now: Timestamp) -> Marks {
    let marks = &node.marks;
    let mut mark = DrainerMark {
        at: notice.at,
        expires: notice.expires,
        uncordon: !marks.unschedulable,
        reason: notice.reason.clone(),
        boot: node.boot.clone(),
        advisory: notice.advisory,
    };
    if let Some(old) = marks.drainer.clone() {
        // A rescheduled event has the same `at` and a new reason. A certain notice may be the
        // older.
        if old.at >= notice.at && old.advisory.is_none() {
            mark.reason = old.reason;
        }
        if old.at >= notice.at && now >= notice.may_reboot_from() {
            mark.boot = old.boot;
        }
        mark.at = mark.at.max(old.at);
        mark.expires = mark.expires.max(old.expires);
        mark.uncordon |= old.uncordon;
    }
    Marks {
        drainer: Some(mark),
        unschedulable: true,
        // Ahead of an event, that depends on which pods stay.
        exclusion: match notice.advisory {
            Some(_) => marks.exclusion,
            None => marks.exclusion.set(true),
        },
        ..marks.clone()
    }
}

/// Whether the Node is cordoned for an advisory drain of its own.
pub fn counts_against_cap(node: &NodeFacts) -> bool {
    let is_drained = |mark: &DrainerMark| mark.advisory.is_some() && !is_standby(mark);
    node.marks.unschedulable && node.marks.drainer.as_ref().is_some_and(is_drained)
}

/// Whether the mark is of a cordon that lasts only while a sweep moves other Nodes' pods.
pub fn is_standby(mark: &DrainerMark) -> bool {
    let lasts = mark.expires.duration_since(mark.at);
    mark.advisory == Some(Advisory::Maintenance) && lasts <= STANDBY_LASTS
}

pub fn has_advisory_mark(node: &NodeFacts) -> bool {
    let mark = node.marks.drainer.as_ref();
    mark.is_some_and(|mark| mark.advisory.is_some())
}

#[cfg(test)]
mod tests {
    use steward_core::instance::{InstanceId, State};
    use steward_nodes::event::{Event, Hook, Kind};
    use steward_nodes::message::Message;

    use super::*;
    use crate::plan::testing::minute;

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

    fn signal(event: &Event) -> Signal {
        let message = Message {
            position: 0,
            event: event.clone(),
            sent: None,
            first_seen: event.time,
        };
        Signal::of_message(&message, &DrainSettings::default())
    }

    fn since(state: State, launched: i64) -> Option<Instance> {
        Some(Instance {
            state,
            launched: minute(launched),
            can_hibernate: false,
        })
    }

    fn choose(event: &Event, node: &NodeFacts, instance: Option<Instance>, now: i64) -> Decision {
        decide(
            &signal(event),
            node,
            instance,
            &DrainSettings::default(),
            minute(now),
        )
    }

    /// The Node after a first pass for `event`.
    fn draining(node: NodeFacts, event: &Event) -> NodeFacts {
        match decide(
            &signal(event),
            &node,
            since(State::Running, 0),
            &DrainSettings::default(),
            event.time,
        ) {
            Decision::Drain(marks) => NodeFacts { marks, ..node },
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
                matches!(choose(&hook(10), &node, instance, 12), Decision::Leave(_)),
                "{node:?} {instance:?}"
            );
        }
    }

    #[test]
    fn a_late_hook_still_drains_but_a_late_spot_warning_does_not() {
        let (node, running) = (NodeFacts::default(), since(State::Running, 0));
        assert!(matches!(
            choose(&hook(10), &node, running, 60),
            Decision::Drain(_)
        ));
        assert!(matches!(
            choose(&event(Kind::SpotWarning, 10), &node, running, 13),
            Decision::Leave(_)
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
    fn a_spot_warning_takes_over_a_rebalances_drain_and_keeps_it() {
        let (rebalance, warning) = (event(Kind::Rebalance, 10), event(Kind::SpotWarning, 10));
        let node = draining(draining(NodeFacts::default(), &rebalance), &warning);
        assert!(!has_advisory_mark(&node));
        assert!(matches!(
            choose(&rebalance, &node, since(State::Running, 0), 11),
            Decision::Leave(_)
        ));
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
                Decision::Restore(marks, "the instance is back in service")
            );
            assert!(matches!(
                choose(&event(Kind::LeftWarmPool, 5), &node, running, 20),
                Decision::Leave(_)
            ));
        }
    }
}
