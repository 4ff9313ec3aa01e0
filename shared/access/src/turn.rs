//! Lets work that has proved slow go on without holding up what is queued behind it.

use std::pin::pin;
use std::time::Duration;

/// A healthy server answers in far less, and a webhook that is down takes 10 seconds by default.
pub const SLOW_AFTER: Duration = Duration::from_secs(2);

/// Does `work` to its end. Its `turn`, such as a semaphore's permit, is dropped then, or as soon as
/// `is_slow` returns.
pub async fn hold<T>(turn: impl Sized, is_slow: impl Future, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    tokio::select! {
        biased;
        output = &mut work => return output,
        _ = is_slow => drop(turn),
    }
    work.await
}
