//! Notices and pods for the tests of drains ahead of time. Each drain began at minute 10, and each
//! scheduled event is at minute 120.

use jiff::{SignedDuration, Timestamp};
use steward_core::config::DrainSettings;
use steward_core::instance::InstanceId;
use steward_nodes::event::{Event, Kind};
use steward_nodes::message::Message;
use steward_nodes::pods::{Controller, PodFacts};

use super::signal::{Notice, ScheduledEvent, Signal};

pub fn minute(count: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(count)
}

pub fn pod(name: &str, controller: Controller) -> PodFacts {
    PodFacts {
        name: name.into(),
        uid: name.into(),
        always_restarts: controller != Controller::Job,
        controller,
        ..Default::default()
    }
}

/// As the sweep at minute `now` finds it.
pub fn reboot(now: i64) -> Notice {
    maintenance(false, now)
}

pub fn stop(now: i64) -> Notice {
    maintenance(true, now)
}

fn maintenance(is_final: bool, now: i64) -> Notice {
    let event = ScheduledEvent {
        code: "event".into(),
        not_before: minute(120),
        is_final,
    };
    let settings = DrainSettings::default();
    let signal = Signal::of_maintenance(&event, Some(minute(10)), &settings, minute(now));
    signal.notice().unwrap().clone()
}

pub fn rebalance() -> Notice {
    of_event(Kind::Rebalance, minute(10))
}

pub fn of_event(kind: Kind, time: Timestamp) -> Notice {
    let event = Event {
        account: String::new(),
        region: "us-east-1".parse().unwrap(),
        time,
        instance: InstanceId::parse("i-0123abcd").unwrap(),
        kind,
    };
    let message = Message {
        position: 0,
        event,
        sent: None,
        first_seen: time,
    };
    let signal = Signal::of_message(&message, &DrainSettings::default());
    signal.notice().unwrap().clone()
}
