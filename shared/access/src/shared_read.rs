//! A read that concurrent reconcilers share.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

/// Attempts that start this close together share a read. One object's own are further apart.
const SHARE_FOR: Duration = Duration::from_secs(1);

/// The start of the oldest read that an attempt starting now may reuse.
pub fn recently() -> Instant {
    Instant::now() - SHARE_FOR
}

/// The latest value, and when its read began.
pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> SharedRead<T> {
    /// The latest value if its read began at `since` or later, and otherwise a new one.
    pub async fn get(&self, since: Instant, read: impl Future<Output = T>) -> T {
        self.get_if(|read_at, _| read_at >= since, read).await
    }

    pub async fn get_if(
        &self,
        is_usable: impl Fn(Instant, &T) -> bool,
        read: impl Future<Output = T>,
    ) -> T {
        let mut latest = self.0.lock().await;
        match &*latest {
            Some((read_at, value)) if is_usable(*read_at, value) => value.clone(),
            _ => latest
                .insert((Instant::now(), Box::pin(read).await))
                .1
                .clone(),
        }
    }
}
