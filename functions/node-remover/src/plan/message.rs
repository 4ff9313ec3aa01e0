//! The decisions about messages that don't depend on a Node.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::instance::{InstanceId, State};
use steward_core::{Failure, Outcome, Result};
use steward_nodes::event::Kind;
use steward_nodes::journal::Entry;
use steward_nodes::message::Message;

use crate::facts::StateEvent;

/// How long an event that no cluster owns is retried while some cluster is unreachable.
const UNREACHABLE_RETRY_FOR: SignedDuration = SignedDuration::from_mins(1);
/// The same if that cluster is only throttled. EKS takes 100 seconds to describe a thousand
/// clusters.
const THROTTLED_RETRY_FOR: SignedDuration = SignedDuration::from_mins(3);
/// The longest delay between retries for a cluster that is not onboarded.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);

/// Of several events for one instance the latest counts, and none counts after `terminated`.
pub fn latest_events(messages: &[&Message]) -> BTreeMap<InstanceId, StateEvent> {
    let mut events = Vec::new();
    for message in messages {
        if let Kind::StateChange(state) = message.event.kind {
            let time = message.event.time;
            let event = StateEvent {
                state,
                time,
                first_seen: message.first_seen,
                down_at: matches!(state, State::Stopping | State::ShuttingDown).then_some(time),
            };
            events.push((message.event.instance.clone(), event));
        }
    }
    // Times are in whole seconds, so `stopping` and `stopped` can share one.
    events.sort_by_key(|(_, StateEvent { state, time, .. })| {
        (
            *state == State::Terminated,
            *time,
            state.is_alive(),
            *state == State::Stopped,
        )
    });
    let mut latest = BTreeMap::<_, StateEvent>::new();
    for (instance, event) in events {
        let earlier = latest.get(&instance).and_then(|earlier| earlier.down_at);
        let down_at = event.down_at.or(earlier);
        latest.insert(instance, StateEvent { down_at, ..event });
    }
    latest
}

/// For a message that only a cluster that is not onboarded might own: the final report, or the
/// delay until a retry. A new process can't distinguish such a cluster from a transient 401. A
/// direct invocation gets the report at once.
pub fn not_onboarded(message: &Message, now: Timestamp) -> ControlFlow<Entry, Duration> {
    if message.sent.is_some() && message.age(now) < UNREACHABLE_RETRY_FOR {
        return ControlFlow::Continue(message.back_off(now, MAX_RETRY_DELAY));
    }
    let reason = "a cluster that might own the instance is not onboarded";
    ControlFlow::Break(Entry::new(Outcome::LeftToSweep, reason))
}

/// For a message whose instance no cluster owns: the final report, or the failure for which it is
/// retried. `unreachable` is the failure of a cluster that could not be searched.
pub fn without_owner(unreachable: Option<Failure>, age: SignedDuration) -> Result<Entry> {
    match unreachable {
        None => Ok(Entry::new(
            Outcome::NoNode,
            "no Node and no volume attachment names this instance",
        )),
        Some(failure) if age < UNREACHABLE_RETRY_FOR => Err(failure),
        Some(failure) if failure.is_throttle && age < THROTTLED_RETRY_FOR => Err(failure),
        Some(_) => Ok(Entry::new(
            Outcome::LeftToSweep,
            "a cluster that might own the instance is unreachable",
        )),
    }
}

#[cfg(test)]
mod tests {
    use steward_core::Cause;
    use steward_core::config::MAX_VOLUME_WAIT;
    use steward_nodes::message::MIN_BACK_OFF;

    use super::*;
    use crate::plan::adoption::{QUIET_FOR, SEARCH_AGAIN_AFTER};
    use crate::plan::injectors;
    use crate::plan::node::{EC2_POLL_INTERVAL, EC2_POLL_TIMEOUT};
    use crate::plan::outages::RETRY_INTERVAL;
    use crate::plan::removal::MAX_DELAY;

    #[test]
    fn with_an_unreachable_cluster_a_message_is_retried_for_a_minute_and_then_left_to_the_sweep() {
        let down = Failure::new(Cause::NoNetworkPath, "down");
        let outcome = |unreachable, seconds| {
            without_owner(unreachable, SignedDuration::from_secs(seconds))
                .map(|entry| entry.outcome)
        };
        assert_eq!(outcome(None, 0), Ok(Outcome::NoNode));
        assert_eq!(outcome(Some(down.clone()), 59), Err(down.clone()));
        assert_eq!(outcome(Some(down), 60), Ok(Outcome::LeftToSweep));
        let busy = Failure::throttle("busy");
        assert_eq!(outcome(Some(busy.clone()), 179), Err(busy.clone()));
        assert_eq!(outcome(Some(busy), 180), Ok(Outcome::LeftToSweep));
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
        // The delays for volumes take two receives to grow to their longest.
        let for_volumes = receives(MAX_VOLUME_WAIT, MAX_DELAY) + 2;
        // A message's back-off is a quarter of its age.
        let for_throttles = receives(
            THROTTLED_RETRY_FOR - UNREACHABLE_RETRY_FOR,
            UNREACHABLE_RETRY_FOR.unsigned_abs() / 4,
        );
        // A second renewal means `held`.
        let for_the_lease = receives(QUIET_FOR, SEARCH_AGAIN_AFTER) + 2;
        // These two waits run side by side.
        let for_webhooks = receives(injectors::MAX_WAIT, injectors::POLL_INTERVAL)
            .max(receives(MAX_VOLUME_WAIT, RETRY_INTERVAL));
        let needed = receives(UNREACHABLE_RETRY_FOR, MIN_BACK_OFF)
            + for_throttles
            + receives(EC2_POLL_TIMEOUT, EC2_POLL_INTERVAL)
            + for_the_lease
            + for_webhooks
            + for_volumes;
        assert!(
            needed < allowed,
            "{needed} receives may be needed, and the queue allows {allowed}"
        );
    }
}
