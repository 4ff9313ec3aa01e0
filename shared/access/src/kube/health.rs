//! What a process knows about how one cluster has been responding.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use steward_core::{Cause, Failure};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

/// After this many unanswered calls in a row, the circuit breaker lets only a probe through.
const MAX_UNANSWERED: u32 = 3;
/// When a probe fails, the calls that are waiting fail unsent, and so do those made for this long
/// after.
const OPEN_FOR: Duration = Duration::from_secs(1);
/// How long events skip a cluster that has failed twice in a row. A single failure may be
/// transient, and is not worth a late failover.
const COOL_DOWN: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
pub struct Health {
    /// How many calls have been answered.
    answers: Cell<u64>,
    /// How many calls that were sent after the last answer have gone unanswered.
    unanswered: Cell<u32>,
    probe: Mutex<()>,
    /// With the cause of the probe's failure.
    open_until: Cell<Option<(Instant, Cause)>>,
    needs_reconnect: Cell<bool>,
    has_accepted_login: Cell<bool>,
    /// The latest failure while handling an event, and until when events skip the cluster.
    cool_down: RefCell<Option<(Failure, Timestamp)>>,
    /// When a scheduled run last finished the cluster before the deadline.
    pub last_served: Cell<Option<Timestamp>>,
}

/// A call that the circuit breaker has let through.
pub(crate) struct Admitted {
    answers_before: u64,
    is_probe: bool,
}

/// The circuit breaker, which the cluster's client updates.
impl Health {
    /// Other calls wait for a probe's result until its guard is dropped. The error is the cause of
    /// the probe that has just failed.
    pub(crate) async fn admit(
        &self,
        queued_at: Instant,
    ) -> Result<(Admitted, Option<MutexGuard<'_, ()>>), Cause> {
        let is_tripped = || self.unanswered.get() >= MAX_UNANSWERED;
        let mut probe = None;
        if is_tripped() {
            probe = Some(self.probe.lock().await).filter(|_| is_tripped());
        }
        match self.open_until.get() {
            Some((until, cause)) if probe.is_some() && queued_at < until => Err(cause),
            _ => {
                let admitted = Admitted {
                    answers_before: self.answers.get(),
                    is_probe: probe.is_some(),
                };
                Ok((admitted, probe))
            }
        }
    }

    pub(crate) fn record_answer(&self, status: u16) {
        self.answers.update(|count| count + 1);
        self.unanswered.set(0);
        self.open_until.set(None);
        match status {
            401 => self.needs_reconnect.set(true),
            ..500 => self.has_accepted_login.set(true),
            // It may be a proxy's answer.
            _ => {}
        }
    }

    /// A call that hangs ends after those that were sent beside it, so it counts only if none of
    /// them was answered.
    pub(crate) fn record_no_answer(&self, call: &Admitted, cause: Cause) {
        self.needs_reconnect.set(true);
        if call.answers_before == self.answers.get() {
            self.unanswered.update(|count| count + 1);
            let until = Instant::now() + OPEN_FOR;
            self.open_until
                .update(|old| call.is_probe.then_some((until, cause)).or(old));
        }
    }

    /// Whether the latest call got no answer, as from a server that is down or out of reach.
    pub fn is_unresponsive(&self) -> bool {
        self.unanswered.get() > 0
    }
}

/// The connection, which the fleet renews.
impl Health {
    /// Whether a call has failed in a way that a new address, CA or token might fix.
    pub(crate) fn needs_reconnect(&self) -> bool {
        self.needs_reconnect.get()
    }

    pub(crate) fn require_reconnect(&self) {
        self.needs_reconnect.set(true);
    }

    pub(crate) fn record_new_client(&self) {
        self.needs_reconnect.set(false);
        self.unanswered.set(0);
        self.open_until.set(None);
    }

    pub(crate) fn has_accepted_login(&self) -> bool {
        self.has_accepted_login.get()
    }

    /// A cluster that was recreated under the same name has to be onboarded again.
    pub(crate) fn forget_login(&self) {
        self.has_accepted_login.set(false);
    }
}

/// The cool-down, which keeps a failing cluster's timeouts from delaying other clusters' events.
impl Health {
    /// The latest failure, while events are to skip the cluster.
    pub fn cooling_down(&self, now: Timestamp) -> Option<Failure> {
        let (failure, until) = self.cool_down.borrow().clone()?;
        (now < until).then_some(failure)
    }

    pub fn record_event_result(&self, failure: Option<&Failure>, now: Timestamp) {
        let has_failed_before = self.cool_down.borrow().is_some();
        let until = if has_failed_before {
            now + COOL_DOWN
        } else {
            now
        };
        let latest = failure.map(|failure| (failure.clone(), until));
        self.cool_down.replace(latest);
    }
}
