//! What a sweep makes of one Node: whether its maintenance is near, or its drain is over.

use jiff::Timestamp;
use steward_core::config::DrainSettings;
use steward_core::instance::{Instance, State};
use steward_core::marks::{Advisory, Exclusion};
use steward_core::{Requeue, Result};
use steward_nodes::node::{NodeFacts, Readiness};
use steward_nodes::pods::PodFacts;

use super::decide::{has_advisory_mark, is_standby};
use super::facts::Facts;
use super::signal::{MAINTENANCE_LASTS, ScheduledEvent, Signal};
use super::survey::waiting_for;

/// Which of an instance's events to drain for: the earliest, unless a stop is near too. A reboot
/// can stay listed long after its time, and must not hide the stop.
pub fn next_event<'a>(
    events: &'a [ScheduledEvent],
    settings: &DrainSettings,
    now: Timestamp,
) -> Option<&'a ScheduledEvent> {
    let is_near_stop = |event: &ScheduledEvent| event.is_final && is_near(event, settings, now);
    let events = events.iter();
    events.min_by_key(|event| (!is_near_stop(event), event.not_before))
}

fn is_near(event: &ScheduledEvent, settings: &DrainSettings, now: Timestamp) -> bool {
    let lead = settings.maintenance_lead;
    lead.is_some_and(|lead| event.not_before.duration_since(now) <= lead)
}

/// `event` is the instance's next, or the failure to learn that. `unscheduled` are the cluster's
/// pods that have no Node.
pub fn signal(
    node: &NodeFacts,
    instance: Option<Instance>,
    event: Result<Option<&ScheduledEvent>, ()>,
    unscheduled: &[PodFacts],
    settings: &DrainSettings,
    now: Timestamp,
) -> Option<Signal> {
    let over = |reason| Some(Signal::Over(node.marks.drainer.clone(), reason));
    let instance = match instance {
        Some(instance) if instance.state.is_alive() => instance,
        // Its Node may stay for weeks, and must not count against the cap.
        Some(Instance {
            state: State::Stopped,
            ..
        }) if has_advisory_mark(node) => return over("the machine is off"),
        _ => return None,
    };
    let near = event.ok().flatten().filter(|it| is_near(it, settings, now));
    let Some(mark) = node.marks.drainer.as_ref().filter(|it| !is_standby(it)) else {
        if node.marks.exclusion == Exclusion::Ours && !node.marks.drainer_unreadable {
            return over("our label has outlived its drain");
        }
        // A reboot that was due may have happened already, though EC2 has yet to say so.
        let is_ahead = |event: &&ScheduledEvent| {
            now < event.not_before
                || (event.is_final && now.duration_since(event.not_before) < MAINTENANCE_LASTS)
        };
        return match near.filter(is_ahead) {
            Some(event) => Some(Signal::of_maintenance(event, None, settings, now)),
            None if node.marks.drainer.is_some() => over("a sweep left its standby cordon"),
            None => None,
        };
    };

    let has_rebooted = mark
        .boot
        .as_ref()
        .zip(node.boot.as_ref())
        .is_some_and(|(then, now)| then != now);
    let is_back = has_rebooted && node.readiness == Readiness::Ready;
    let is_for_maintenance = mark.advisory == Some(Advisory::Maintenance);
    match near {
        _ if instance.launched > mark.at => over("the instance has been started again"),
        _ if now >= mark.expires => over("the machine has stayed"),
        Some(event)
            if is_for_maintenance && is_back && !event.is_final && now >= event.not_before =>
        {
            over("it has rebooted for its maintenance")
        }
        Some(event) if mark.advisory.is_some() => Some(Signal::of_maintenance(
            event,
            is_for_maintenance.then_some(mark.at),
            settings,
            now,
        )),
        None if is_for_maintenance && event.is_ok() && settings.restrained.is_none() => {
            over("its maintenance is done, cancelled or postponed")
        }
        _ if is_back && !is_for_maintenance => over("it has rebooted, and is back"),
        // Its message may be over, so no pass would see this.
        _ if mark.advisory == Some(Advisory::Rebalance)
            && mark.uncordon
            && waiting_for(node, unscheduled, mark.at).is_some() =>
        {
            over("a pod is waiting for a Node")
        }
        _ => None,
    }
}

/// The Node for a sweep's last pass, if it is on standby or its drain has begun and not finished.
pub fn last_pass((mut facts, result): (Facts, Result<Requeue>)) -> Option<Facts> {
    let has_begun = facts.is_stale && facts.signal.notice().is_some();
    facts.ends_sweep = true;
    match facts.after_sweep.take() {
        Some(signal) => Some(Facts { signal, ..facts }),
        None => (has_begun && result != Ok(Requeue::Done)).then_some(facts),
    }
}
