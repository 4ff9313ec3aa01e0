//! What is decided of messages, apart from their Nodes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::instance::{InstanceId, State};
use steward_core::{Failure, Outcome, Result};
use steward_nodes::event::Kind;
use steward_nodes::journal::Entry;
use steward_nodes::message::Message;

use crate::facts::Hint;

/// How long an event that no cluster owns is retried while some cluster can't be asked.
const DOUBT_FOR: SignedDuration = SignedDuration::from_mins(1);
/// The same if it is only throttled. EKS takes 100 seconds to look up a thousand clusters.
const THROTTLED_FOR: SignedDuration = SignedDuration::from_mins(3);
/// The longest pause between those retries, where they are no failure.
const DOUBT_PAUSE: Duration = Duration::from_secs(20);

/// Of several events for one instance the latest speaks for all, and nothing follows `terminated`.
pub fn latest_hints(messages: &[&Message]) -> BTreeMap<InstanceId, Hint> {
    let mut hints = Vec::new();
    for Message {
        event, first_seen, ..
    } in messages
    {
        if let Kind::StateChange(state) = event.kind {
            let hint = Hint {
                state,
                time: event.time,
                first_seen: *first_seen,
                down_at: matches!(state, State::Stopping | State::ShuttingDown)
                    .then_some(event.time),
            };
            hints.push((event.instance.clone(), hint));
        }
    }
    // Times are in whole seconds, so `stopping` and `stopped` can share one.
    hints.sort_by_key(|(_, Hint { state, time, .. })| {
        (
            *state == State::Terminated,
            *time,
            state.is_alive(),
            *state == State::Stopped,
        )
    });
    let mut latest = BTreeMap::<_, Hint>::new();
    for (instance, hint) in hints {
        let earlier = latest.get(&instance).and_then(|earlier| earlier.down_at);
        let down_at = hint.down_at.or(earlier);
        latest.insert(instance, Hint { down_at, ..hint });
    }
    latest
}

/// The last word on a message that only a cluster that is not onboarded might own, or the pause
/// until it is tried again: a new process can't tell such a cluster from a passing 401. Someone who
/// sends a bare event is told at once.
pub fn not_onboarded(message: &Message, now: Timestamp) -> ControlFlow<Entry, Duration> {
    if message.sent.is_some() && message.age(now) < DOUBT_FOR {
        return ControlFlow::Continue(message.back_off(now, DOUBT_PAUSE));
    }
    let reason = "a cluster that might own it is not onboarded";
    ControlFlow::Break(Entry::new(Outcome::LeftToSweep, reason))
}

/// The last word on a message whose instance no cluster owns, or the failure for which it is
/// retried. `doubt` is that of a cluster that could not be asked.
pub fn without_owner(doubt: Option<Failure>, age: SignedDuration) -> Result<Entry> {
    match doubt {
        None => Ok(Entry::new(
            Outcome::NoNode,
            "no Node and no volume attachment names this instance",
        )),
        Some(failure) if age < DOUBT_FOR => Err(failure),
        Some(failure) if failure.is_throttle && age < THROTTLED_FOR => Err(failure),
        Some(_) => Ok(Entry::new(
            Outcome::LeftToSweep,
            "a cluster that might own it can't be asked",
        )),
    }
}

#[cfg(test)]
mod tests {
    use steward_core::Cause;
    use steward_core::config::MAX_VOLUME_WAIT;
    use steward_nodes::message::MIN_BACK_OFF;

    use super::*;
    use crate::plan::injectors;
    use crate::plan::node::{ASK_EC2_AFTER, ASK_EC2_FOR};
    use crate::plan::removal::{LONGEST_PAUSE, SLOW_DOWN_AFTER, SLOW_PAUSE};

    #[test]
    fn a_message_in_doubt_is_retried_for_a_minute_and_then_left_to_the_sweep() {
        let down = Failure::new(Cause::NoNetworkPath, "down");
        let pod_action = |doubt, seconds| {
            without_owner(doubt, SignedDuration::from_secs(seconds)).map(|entry| entry.outcome)
        };
        assert_eq!(pod_action(None, 0), Ok(Outcome::NoNode));
        assert_eq!(pod_action(Some(down.clone()), 59), Err(down.clone()));
        assert_eq!(pod_action(Some(down), 60), Ok(Outcome::LeftToSweep));
        let busy = Failure::throttle("busy");
        assert_eq!(pod_action(Some(busy.clone()), 179), Err(busy.clone()));
        assert_eq!(pod_action(Some(busy), 180), Ok(Outcome::LeftToSweep));
    }

    #[test]
    fn the_longest_ordinary_wait_fits_the_queues_receive_count() {
        let template = include_str!("../../../../template.yaml");
        let (_, queue) = template.split_once("\n  RemoverQueue:").unwrap();
        let (_, count) = queue.split_once("maxReceiveCount: ").unwrap();
        let allowed: u64 = count.lines().next().unwrap().parse().unwrap();
        let receives = |total: SignedDuration, each: Duration| {
            total.unsigned_abs().as_secs() / each.as_secs() + 1
        };
        // The pauses for volumes take two receives to grow to their longest.
        // A detach that begins at the end of the wait starts the wait again.
        let for_volumes = receives(SLOW_DOWN_AFTER, LONGEST_PAUSE)
            + 2
            + receives(MAX_VOLUME_WAIT * 2 - SLOW_DOWN_AFTER, SLOW_PAUSE);
        // A message's back-off is a quarter of its age.
        let for_throttles = receives(THROTTLED_FOR - DOUBT_FOR, DOUBT_FOR.unsigned_abs() / 4);
        // Each wait lasts until the Lease is quiet, and a second renewal means `held`.
        let for_the_lease = 3;
        let needed = receives(DOUBT_FOR, MIN_BACK_OFF)
            + for_throttles
            + receives(ASK_EC2_FOR, ASK_EC2_AFTER)
            + for_the_lease
            + receives(injectors::WAIT_FOR, injectors::ASK_EVERY)
            + for_volumes;
        assert!(
            needed < allowed,
            "{needed} receives may be needed, and the queue allows {allowed}"
        );
    }
}
