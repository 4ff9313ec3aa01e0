//! Whether, and when, an attempt is followed by another.

use std::time::Duration;

use steward_core::{Cause, Failure, Requeue, Result};
use tokio::time::{Instant, sleep};
use tower::retry::backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff};
use tower::util::rng::HasherRng;

use crate::time::Deadline;

/// The delay doubles from [`Requeue::SOONEST`], so these take 1.6 seconds in all. That is longer
/// than Secrets Manager's reads usually lag behind its writes.
const MAX_CONFLICTS: u32 = 6;
const FIRST_THROTTLE_DELAY: Duration = Duration::from_millis(250);
const MAX_THROTTLE_DELAY: Duration = Duration::from_secs(4);
/// Callers that were throttled together must not retry together.
const JITTER: f64 = 1.0;
/// Longer than a Kubernetes client's circuit breaker stays open.
const SERVER_ERROR_DELAY: Duration = Duration::from_millis(1100);

/// A retry policy. A conflict is always retried, since it only shows that the facts were stale.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// An attempt that is still running then is cancelled.
    pub deadline: Deadline,
    /// No retry starts after this.
    pub last_attempt: Deadline,
    /// The most that the delays of [`Requeue::After`] may add up to. A longer delay is returned to
    /// the caller, for the queue or the next scheduled run.
    pub max_wait: Duration,
    pub retries_throttles: bool,
    /// How many times a 5xx or a timeout is retried.
    pub server_error_retries: u32,
}

impl Retry {
    /// For work that a queue delivers again if it fails.
    pub fn queued(deadline: Deadline, max_wait: Duration) -> Self {
        Self {
            deadline,
            last_attempt: deadline,
            max_wait,
            retries_throttles: false,
            server_error_retries: 0,
        }
    }

    /// For work whose next chance is the next scheduled run.
    pub fn scheduled(deadline: Deadline, max_wait: Duration) -> Self {
        Self {
            last_attempt: deadline.for_starting(),
            retries_throttles: true,
            ..Self::queued(deadline, max_wait)
        }
    }

    /// For [`while_throttled`](Self::while_throttled), right up to the deadline.
    pub fn until(deadline: Deadline) -> Self {
        Self::queued(deadline, Duration::ZERO)
    }

    /// For a read or a single call that is no part of a reconciler. Only throttles are retried.
    pub async fn while_throttled<T>(self, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut attempts = Attempts::new(Self {
            retries_throttles: true,
            ..self
        });
        loop {
            let result = attempts.make(work()).await;
            let throttle = result.as_ref().err().filter(|failure| failure.is_throttle);
            match throttle.and_then(|throttle| attempts.delay_after(Err(throttle))) {
                Some(delay) => sleep(delay).await,
                None => return result,
            }
        }
    }
}

/// One object's attempts so far.
pub(super) struct Attempts {
    /// Its `max_wait` and `server_error_retries` are what is left of the policy's.
    left: Retry,
    conflicts_in_a_row: u32,
    throttle_delays: ExponentialBackoff,
    last_throttle: Option<Failure>,
}

impl Attempts {
    pub fn new(retry: Retry) -> Self {
        let (first, max) = (FIRST_THROTTLE_DELAY, MAX_THROTTLE_DELAY);
        let throttle_delays = ExponentialBackoffMaker::new(first, max, JITTER, HasherRng::new())
            .expect("the first delay is the shorter")
            .make_backoff();
        Self {
            left: retry,
            conflicts_in_a_row: 0,
            throttle_delays,
            last_throttle: None,
        }
    }

    /// A retry that the deadline cancels fails with the throttle that used up the time.
    pub async fn make<T>(&mut self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        let in_time = self.left.deadline.bound(async { Ok(attempt.await) }).await;
        let result = in_time.unwrap_or_else(|late| Err(self.last_throttle.take().unwrap_or(late)));
        let failure = result.as_ref().err();
        self.last_throttle = failure.filter(|failure| failure.is_throttle).cloned();
        result
    }

    /// `None` if this result is the last.
    pub fn delay_after(&mut self, result: Result<&Requeue, &Failure>) -> Option<Duration> {
        let conflicts = std::mem::take(&mut self.conflicts_in_a_row);
        let delay = match result {
            Ok(Requeue::After(delay)) => {
                self.left.max_wait = self.left.max_wait.checked_sub(*delay)?;
                *delay
            }
            Err(failure) if failure.is_outdated() && conflicts < MAX_CONFLICTS => {
                self.conflicts_in_a_row = conflicts + 1;
                Requeue::SOONEST * 2_u32.pow(conflicts)
            }
            Err(failure) if failure.is_throttle && self.left.retries_throttles => {
                let end = self.throttle_delays.next_backoff().deadline();
                end.saturating_duration_since(Instant::now())
            }
            Err(failure) if failure.cause == Cause::Unavailable => {
                self.left.server_error_retries = self.left.server_error_retries.checked_sub(1)?;
                SERVER_ERROR_DELAY
            }
            Ok(Requeue::Done) | Err(_) => return None,
        };
        (delay < self.left.last_attempt.time_left()).then_some(delay)
    }
}
