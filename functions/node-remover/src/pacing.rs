//! How clusters, and a cluster's targets, share the one thread.

use futures::future::join_all;
use steward_access::deadline::Deadline;
use steward_access::{throttle, turn};
use steward_core::Result;
use tokio::sync::{RwLock, Semaphore, SemaphorePermit};
use tokio::time::sleep;

/// Targets in flight at once.
pub const WIDTH: usize = 16;

/// Runs [`WIDTH`] at a time besides those that have proved slow, and returns their outputs in their
/// order.
pub async fn side_by_side<T>(work: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let turns = Semaphore::new(WIDTH);
    let in_turn =
        async |work| turn::hold(turns.acquire().await, sleep(turn::SLOW_AFTER), work).await;
    join_all(work.map(Box::pin).map(in_turn)).await
}

/// A cluster's place among those that are swept at once.
pub struct Turn<'a> {
    turns: &'a Semaphore,
    held: Option<SemaphorePermit<'a>>,
    patience: Deadline,
}

impl<'a> Turn<'a> {
    pub fn new(turns: &'a Semaphore, deadline: Deadline) -> Self {
        // It ends before the invocation's, so that a throttle that lasts is what gets reported.
        Self {
            turns,
            held: None,
            patience: deadline.for_starting(),
        }
    }

    pub async fn take(&mut self) {
        if self.held.is_none() {
            self.held = self.turns.acquire().await.ok();
        }
    }

    /// Does `work` again while it is throttled, and leaves the place to others in between.
    pub async fn despite_throttles<T>(
        &mut self,
        mut work: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        throttle::outlast_between(self.patience, async || {
            self.take().await;
            let result = work().await;
            if result.as_ref().is_err_and(|failure| failure.is_throttle) {
                self.held = None;
            }
            result
        })
        .await
    }
}

/// The end of a stage, which comes when all that have entered it have left.
#[derive(Default)]
pub struct Barrier(RwLock<()>);

impl Barrier {
    /// Drop the value to leave. All must enter before any waits.
    pub fn enter(&self) -> impl Sized {
        self.0.try_read()
    }

    pub async fn passed(&self) {
        drop(self.0.write().await);
    }
}
