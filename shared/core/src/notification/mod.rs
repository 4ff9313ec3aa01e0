//! Which of an invocation's outcomes are notified, and in what words.
//!
//! [`PendingItems`] collects the items that may be worth a notification. [`decide`] compares them
//! with the [`SentRecord`] of earlier invocations, and returns each [`Notification`] to send.

mod decide;
mod event;
mod pending;
mod record;
#[cfg(test)]
mod tests;
mod wording;

pub use decide::{Coverage, decide};
pub use event::{Notification, SOURCE};
pub use pending::PendingItems;
pub use record::SentRecord;
