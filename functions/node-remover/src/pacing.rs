//! How a cluster's targets share the one thread.

use futures::{StreamExt, stream};
use tokio::sync::RwLock;

/// Targets in flight at once.
pub const WIDTH: usize = 16;

/// Runs [`WIDTH`] at a time, and returns their outputs in their order. A slow one keeps only its
/// own place, where `buffered` would have those behind it wait.
pub async fn side_by_side<T>(work: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let numbered = work
        .enumerate()
        .map(async |(number, work)| (number, work.await));
    let mut outputs: Vec<_> = stream::iter(numbered)
        .buffer_unordered(WIDTH)
        .collect()
        .await;
    outputs.sort_by_key(|(number, _)| *number);
    outputs.into_iter().map(|(_, output)| output).collect()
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
