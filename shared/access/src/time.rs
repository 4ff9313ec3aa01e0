//! An invocation's deadline, and the wall clock.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use steward_core::{Cause, Failure, Result};
use tokio::time::{Instant, timeout_at};

/// Kept back from Lambda's own deadline, for rescheduling messages and replying.
pub const RESERVE: Duration = Duration::from_secs(3);
const MAX_INVOCATION: Duration = Duration::from_mins(15);

/// When an invocation's work must stop.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(Instant);

impl Deadline {
    /// Leaves [`RESERVE`] before the time at which Lambda kills the process.
    pub fn before(lambda_deadline: SystemTime) -> Self {
        let left = time_left(lambda_deadline, SystemTime::now());
        Self(Instant::now() + left.saturating_sub(RESERVE))
    }

    pub fn after(timeout: Duration) -> Self {
        Self(Instant::now() + timeout)
    }

    pub fn capped(self, timeout: Duration) -> Self {
        Self(self.0.min(Instant::now() + timeout))
    }

    /// The last moment to start new work. It leaves a fifth of the time to finish what has been
    /// started.
    pub fn for_starting(self) -> Self {
        self.capped(self.time_left() * 4 / 5)
    }

    pub fn time_left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Fails if the deadline has passed.
    pub fn check(self) -> Result<()> {
        if Instant::now() < self.0 {
            Ok(())
        } else {
            Err(out_of_time())
        }
    }

    /// Cancels `work` at the deadline. That is safe at any point: each write stands alone, and the
    /// next run continues from it.
    pub async fn bound<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.check()?;
        let in_time = timeout_at(self.0, work).await;
        in_time.unwrap_or_else(|_| Err(out_of_time()))
    }
}

fn out_of_time() -> Failure {
    let message = "the invocation ran out of time; the next invocation continues the work";
    Failure::new(Cause::OutOfTime, message)
}

/// `cargo lambda watch` sends a duration where Lambda sends a date, which reads as a date in 1970.
fn time_left(deadline: SystemTime, now: SystemTime) -> Duration {
    let is_a_duration = deadline <= SystemTime::UNIX_EPOCH + MAX_INVOCATION;
    let start = if is_a_duration {
        SystemTime::UNIX_EPOCH
    } else {
        now
    };
    deadline.duration_since(start).unwrap_or_default()
}

/// The wall clock, which a test can replace. Unlike a timer, it also runs while Lambda has the
/// process frozen.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub fn() -> Timestamp);

impl Clock {
    pub const SYSTEM: Self = Self(Timestamp::now);

    pub fn now(self) -> Timestamp {
        self.0()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_is_lambdas_date_or_cargo_lambdas_duration() {
        let (now, minute) = (SystemTime::now(), Duration::from_mins(1));
        assert_eq!(time_left(now + minute, now), minute);
        assert_eq!(time_left(now - minute, now), Duration::ZERO);
        assert_eq!(
            time_left(SystemTime::UNIX_EPOCH + 10 * minute, now),
            10 * minute
        );
    }

    /// Lambda's deadline is given as a duration, so that the real clock plays no part.
    fn after(seconds: u64) -> Deadline {
        Deadline::before(SystemTime::UNIX_EPOCH + RESERVE + Duration::from_secs(seconds))
    }

    #[tokio::test(start_paused = true)]
    async fn work_is_dropped_in_time_to_reply() {
        let (started, deadline) = (Instant::now(), after(10));
        assert_eq!(deadline.bound(async { Ok(1) }).await, Ok(1));
        let endless = deadline.bound(std::future::pending::<Result<()>>()).await;
        assert_eq!(endless.unwrap_err().cause, Cause::OutOfTime);
        assert_eq!(started.elapsed(), Duration::from_secs(10));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_begun_after_the_deadline() {
        let mut began = false;
        let work = async {
            began = true;
            Ok(())
        };
        assert_eq!(
            after(0).bound(work).await.unwrap_err().cause,
            Cause::OutOfTime
        );
        assert!(!began);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_can_only_be_brought_forward() {
        let (deadline, seconds) = (after(10), Duration::from_secs);
        assert_eq!(deadline.capped(seconds(4)).time_left(), seconds(4));
        assert_eq!(deadline.capped(seconds(60)).time_left(), seconds(10));
        assert_eq!(deadline.for_starting().time_left(), seconds(8));
    }
}
