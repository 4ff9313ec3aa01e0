//! One event, and how long we have had it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::report::Subject;

use crate::event::Event;

/// The first delay of a message that is retried with back-off.
pub const MIN_BACK_OFF: Duration = Duration::from_secs(2);
/// The API server's cache and our clock may each be a little behind the queue's.
const SLACK: SignedDuration = SignedDuration::from_secs(2);

/// An event to handle, from the queue or from a bare invocation.
#[derive(Clone, Debug)]
pub struct Message {
    /// Its index in its delivery, which distinguishes it from a duplicate of the same event.
    pub position: usize,
    pub event: Event,
    /// When it entered the queue. A bare event never did.
    pub sent: Option<Timestamp>,
    /// Its first delivery. Bounded waits count from here, so that a backlog doesn't use them up.
    pub first_seen: Timestamp,
}

impl Message {
    /// An index that is complete at this time holds whatever the event is about. A backlog of
    /// messages can thus share one catch-up.
    pub fn as_of(&self, now: Timestamp) -> Timestamp {
        self.sent.map_or(now, |sent| now.min(sent + SLACK))
    }

    pub fn age(&self, now: Timestamp) -> SignedDuration {
        now.duration_since(self.first_seen)
    }

    /// A quarter of its age: soon at first, and cheap if it goes on for long.
    pub fn back_off(&self, now: Timestamp, max: Duration) -> Duration {
        let quarter = self.age(now).unsigned_abs() / 4;
        quarter.clamp(MIN_BACK_OFF, max)
    }

    pub fn subject(&self) -> Subject {
        Subject::default().instance(&self.event.instance)
    }
}
