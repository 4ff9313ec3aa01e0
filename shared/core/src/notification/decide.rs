//! Deduplicates and rate-limits notifications. What exceeds the limit is counted for a digest.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::event::Notification;
use super::pending::{PendingItem, PendingItems};
use super::record::{Digest, FaultKey, Minute, SentRecord};

/// More notifications than these within [`WINDOW`] are a storm. Each kind has its own limit, so
/// that routine changes can't crowd out what needs a person.
const MAX_CHANGES: usize = 10;
const MAX_ATTENTION: usize = 5;
const WINDOW: Minute = 5;
/// Just under the time between sweeps, so that each sweep may send a digest.
const BETWEEN_DIGESTS: Minute = 4;
/// Until a digest is this old, a storm's further batches only add to it.
const MIN_DIGEST_AGE: Minute = 2;
/// A fault that has not been reported for three sweeps has ended.
const FORGET_AFTER: Minute = 15;
/// A lasting fault's time is renewed only this often, so that most invocations write nothing.
const RENEW_AFTER: Minute = 4;
/// As many as the parameter has room for. Further faults are recorded by their kind.
const MAX_FAULTS: usize = 80;
/// The other half is kept for what needs a person, which a dry run must not crowd out.
const MAX_ROUTINE_FAULTS: usize = MAX_FAULTS / 2;

/// How much of the fleet an invocation has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every cluster, as on the function's schedule.
    Full,
    /// Less, as for a batch of events.
    Partial,
}

/// Returns the notifications to send, and updates `record` as if they had been sent.
pub fn decide(
    record: &mut SentRecord,
    pending: &PendingItems,
    coverage: Coverage,
    now: Timestamp,
) -> Vec<Notification> {
    let now = now.as_second() / 60;
    forget_ended_faults(record, pending, coverage, now);
    let new_items = deduplicate(record, pending, coverage, now);

    let (attention, changes) = group_by_node(new_items)
        .into_iter()
        .partition(|group| group.iter().any(|it| it.item.attention));
    let SentRecord {
        attention_sent,
        changes_sent,
        digest,
        ..
    } = record;
    let mut notifications = rate_limit(attention, attention_sent, MAX_ATTENTION, digest, now);
    notifications.extend(rate_limit(changes, changes_sent, MAX_CHANGES, digest, now));

    let is_due = |digest: &mut Digest| {
        now - record.digest_sent >= BETWEEN_DIGESTS
            && (coverage == Coverage::Full || now - digest.since >= MIN_DIGEST_AGE)
    };
    if let Some(digest) = record.digest.take_if(is_due) {
        notifications.push(Notification::digest(digest));
        record.digest_sent = now;
    }
    notifications
}

fn forget_ended_faults(
    record: &mut SentRecord,
    pending: &PendingItems,
    coverage: Coverage,
    now: Minute,
) {
    for faults in [&mut record.on_schedule, &mut record.on_events] {
        faults.retain(|_, last_seen| now - *last_seen < FORGET_AFTER);
    }
    if coverage == Coverage::Full && !pending.has_gaps {
        let keys = |it: &PendingItem| [it.key(), it.key_of_kind()];
        let seen: HashSet<_> = pending.items.iter().flat_map(keys).collect();
        record.on_schedule.retain(|key, _| seen.contains(key));
    }
}

/// Records each fault that may repeat, and returns the items that have not been notified before.
fn deduplicate<'a>(
    record: &mut SentRecord,
    pending: &'a PendingItems,
    coverage: Coverage,
    now: Minute,
) -> Vec<&'a PendingItem> {
    let before = record.clone();
    let mut new_items = Vec::new();
    for it in &pending.items {
        let mut key = it.key();
        let capacity = if it.item.attention {
            MAX_FAULTS
        } else {
            MAX_ROUTINE_FAULTS
        };
        if !record.contains(&key) && record.fault_count() >= capacity {
            key = it.key_of_kind();
        }
        if it.is_change || !before.contains(&key) {
            new_items.push(it);
        }
        if it.may_repeat {
            record_fault(record, key, coverage, now);
        }
    }
    new_items
}

fn record_fault(record: &mut SentRecord, key: FaultKey, coverage: Coverage, now: Minute) {
    let faults = if coverage == Coverage::Full || record.on_schedule.contains_key(&key) {
        record.on_events.remove(&key);
        &mut record.on_schedule
    } else {
        &mut record.on_events
    };
    let last_seen = faults.entry(key).or_insert(now);
    if now - *last_seen >= RENEW_AFTER {
        *last_seen = now;
    }
}

/// Items without a Node are grouped by their instance, or else by their cluster.
fn group_by_node(items: Vec<&PendingItem>) -> Vec<Vec<&PendingItem>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for it in items {
        let subject = &it.item.subject;
        let key = (&subject.cluster, &subject.node, &subject.instance);
        groups.entry(key).or_default().push(it);
    }
    groups.into_values().collect()
}

/// Gives each group a notification if all fit within `limit`, and otherwise adds all to the digest.
fn rate_limit(
    groups: Vec<Vec<&PendingItem>>,
    sent: &mut Vec<Minute>,
    limit: usize,
    digest: &mut Option<Digest>,
    now: Minute,
) -> Vec<Notification> {
    if groups.is_empty() {
        return Vec::new();
    }
    sent.retain(|at| now - at < WINDOW);
    if sent.len() + groups.len() <= limit {
        sent.extend(groups.iter().map(|_| now));
        return groups.iter().map(|it| Notification::of(it)).collect();
    }
    let digest = digest.get_or_insert_with(|| Digest {
        since: now,
        ..Digest::default()
    });
    for it in groups.into_iter().flatten() {
        digest.add(it.label(), &it.item);
    }
    Vec::new()
}
