//! How long a reconciler waits for a dependency that is down. An admission webhook that can't be
//! reached has not refused: it may have died with the Node, and be back in seconds.

use std::time::Duration;

use jiff::Timestamp;
use steward_core::Failure;
use steward_core::config::NodeSettings;

use super::step::{Plan, Step};
use crate::facts::Facts;

pub const RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// Whether the event's first delivery, or the mark of the instance's present state, was less than `nodes.volumeWait` ago.
pub fn is_recent(facts: &Facts, settings: &NodeSettings, now: Timestamp) -> bool {
    let node = facts.node_and_lease.own_node();
    let mark = node.and_then(|node| node.marks.remover.as_ref());
    let state = facts.instance.map(|instance| instance.state);
    let mark = mark.filter(|mark| Some(mark.state) == state);
    let delivered = facts.event.map(|event| event.first_seen);
    let since = delivered.max(mark.map(|mark| mark.at));
    since.is_some_and(|since| now < since + settings.volume_wait)
}

/// The wait that replaces an attempt's failure, if a webhook that is down blocked any of its writes.
pub fn wait_for_webhook(
    failure: &Failure,
    facts: &Facts,
    settings: &NodeSettings,
    now: Timestamp,
) -> Option<Plan> {
    (failure.is_webhook_down && is_recent(facts, settings, now)).then(|| {
        let reason = format!("waiting for an admission webhook that is down: {failure}");
        vec![Step::wait(RETRY_INTERVAL, reason)].into()
    })
}
