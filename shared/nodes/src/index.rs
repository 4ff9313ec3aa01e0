//! Finds Nodes and VolumeAttachments by instance, which no field selector can.
//!
//! An index holds only names. It is listed once and then caught up by short watches, and an object
//! that it points to is read again before any write. A stale entry therefore costs a read, never a
//! wrong write.

#[cfg(test)]
mod tests;
mod watch;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::marker::PhantomData;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use steward_access::fleet::CONCURRENCY;
use steward_access::kube::Kube;
use steward_access::time::Clock;
use steward_core::Result;
use steward_core::instance::InstanceId;
use steward_core::rights::Right;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use self::watch::{Change, End, WATCH_SECONDS, parse_version, watch};

/// A page is held whole, so this bounds memory: about 2 MiB for Nodes with 30 images each.
const PAGE_SIZE: u32 = 250;
/// Bounds the pages in memory when hundreds of clusters need a new list at once.
static LISTS: Semaphore = Semaphore::const_new(2 * CONCURRENCY);
/// After this long a list is cheaper than the changes, which the server may no longer have.
const RELIST_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// The first only learns how far back the server's history goes, and that may move before the next.
const HISTORY_WATCHES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// A Node's instance, or the instance that a volume is attached to.
    Instance(InstanceId),
    /// The name of the Node that a volume is attached to.
    Node(String),
}

pub trait Indexed: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static {
    const LIST: Right;
    const WATCH: Right;

    fn keys(&self) -> Vec<Key>;
}

#[derive(Default)]
struct Entries {
    keys: HashMap<String, Vec<Key>>,
    names: HashMap<Key, BTreeSet<String>>,
    /// The objects that have been deleted. `None` until a caller has asked for them.
    deleted: Option<HashMap<Key, String>>,
}

impl Entries {
    fn apply(&mut self, change: Change, object: &impl Indexed) {
        match change {
            Change::Written => self.put(object),
            Change::Deleted => {
                self.remove(&object.name_any());
                if let Some(deleted) = &mut self.deleted {
                    deleted.extend(names_by_key(object));
                }
            }
        }
    }

    fn put(&mut self, object: &impl Indexed) {
        let (name, keys) = (object.name_any(), object.keys());
        self.remove(&name);
        for key in &keys {
            self.names
                .entry(key.clone())
                .or_default()
                .insert(name.clone());
        }
        self.keys.insert(name, keys);
    }

    fn remove(&mut self, name: &str) {
        for key in self.keys.remove(name).into_iter().flatten() {
            let names = self.names.get_mut(&key);
            if names.is_some_and(|names| names.remove(name) && names.is_empty()) {
                self.names.remove(&key);
            }
        }
    }
}

fn names_by_key(object: &impl Indexed) -> impl Iterator<Item = (Key, String)> {
    let keys = object.keys().into_iter();
    keys.map(|key| (key, object.name_any()))
}

struct Position {
    version: u64,
    /// Everything that existed at this time is in the index.
    complete_at: Timestamp,
}

/// The names of one cluster's objects of one kind, by key.
pub struct Index<K> {
    clock: Clock,
    entries: RefCell<Entries>,
    position: Mutex<Option<Position>>,
    kind: PhantomData<K>,
}

impl<K: Indexed> Index<K> {
    /// Makes no call: the first catch-up lists the objects.
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            entries: RefCell::default(),
            position: Mutex::default(),
            kind: PhantomData,
        }
    }

    /// The objects under `key`, as of the last catch-up.
    pub fn names(&self, key: &Key) -> BTreeSet<String> {
        let entries = self.entries.borrow();
        entries.names.get(key).cloned().unwrap_or_default()
    }

    /// Ensures that the index has every object created before `as_of`. A backlog of events thus
    /// shares one catch-up.
    pub async fn catch_up(&self, kube: &Kube, as_of: Timestamp) -> Result<()> {
        let mut position = self.position.lock().await;
        let now = self.clock.now();
        if let Some(known) = &mut *position {
            if known.complete_at >= as_of {
                return Ok(());
            }
            if now < known.complete_at + RELIST_AFTER
                && self.apply_changes(kube, &mut known.version).await?
            {
                known.complete_at = now;
                return Ok(());
            }
        }
        *position = Some(self.list(kube, drop).await?);
        Ok(())
    }

    /// Like [`catch_up`](Self::catch_up), but with a new list. That costs the server more than a
    /// watch, but a watch can take two seconds to show that nothing has changed.
    pub async fn list_unless_current(&self, kube: &Kube, as_of: Timestamp) -> Result<()> {
        let mut position = self.position.lock().await;
        if position
            .as_ref()
            .is_none_or(|known| known.complete_at < as_of)
        {
            *position = Some(self.list(kube, drop).await?);
        }
        Ok(())
    }

    /// The object under `key` that was deleted shortly before the last catch-up. The first call after a
    /// list reads the server's history, which goes back 75 seconds or more.
    pub async fn deleted_name(&self, kube: &Kube, key: &Key) -> Result<Option<String>> {
        let position = self.position.lock().await;
        let is_unread = self.entries.borrow().deleted.is_none();
        if let Some(known) = position.as_ref().filter(|_| is_unread) {
            let deleted = Self::deletions_until(kube, known.version).await?;
            self.entries.borrow_mut().deleted = Some(deleted);
        }
        let entries = self.entries.borrow();
        Ok(entries
            .deleted
            .as_ref()
            .and_then(|all| all.get(key).cloned()))
    }

    async fn deletions_until(kube: &Kube, until: u64) -> Result<HashMap<Key, String>> {
        let (mut deleted, mut version) = (HashMap::new(), 1);
        for _ in 0..HISTORY_WATCHES {
            let changes = watch(kube, K::WATCH, &mut version, until, |change, object: &K| {
                if change == Change::Deleted {
                    deleted.extend(names_by_key(object));
                }
            });
            match changes.await? {
                End::Expired {
                    oldest: Some(oldest),
                } => version = oldest,
                _ => break,
            }
        }
        Ok(deleted)
    }

    /// Lists early, unless the index has been listed. A failure is only logged, since the caller
    /// that needs the index retries.
    pub async fn prefetch(&self, kube: &Kube) {
        if let Err(failure) = self.catch_up(kube, Timestamp::MIN).await {
            tracing::info!(cause = failure.cause.name(), reason = %failure, "a prefetch failed");
        }
    }

    /// Calls `visit` with every object, and rebuilds the index from the same list.
    pub async fn scan(&self, kube: &Kube, visit: impl FnMut(K)) -> Result<()> {
        let mut position = self.position.lock().await;
        *position = Some(self.list(kube, visit).await?);
        Ok(())
    }

    async fn list(&self, kube: &Kube, mut visit: impl FnMut(K)) -> Result<Position> {
        let _permit = LISTS.acquire().await;
        let complete_at = self.clock.now();
        let mut entries = Entries::default();
        let params = ListParams::default().limit(PAGE_SIZE);
        let version = kube.for_each(K::LIST, kube.all(), params, |object| {
            entries.put(&object);
            visit(object);
        });
        let version = parse_version(version.await?);
        self.entries.replace(entries);
        Ok(Position {
            version,
            complete_at,
        })
    }

    /// Applies the changes since `version`. Returns false if a new list is needed.
    async fn apply_changes(&self, kube: &Kube, version: &mut u64) -> Result<bool> {
        let (api, params) = (kube.all::<K>(), ListParams::default().limit(1));
        let latest = kube.call(K::LIST, api.list_metadata(&params)).await?;
        let latest = parse_version(latest.metadata.resource_version);
        // A version that went back is a restored or recreated cluster.
        if latest < *version || *version == 0 {
            return Ok(false);
        }
        while *version < latest {
            let (before, started) = (*version, Instant::now());
            let apply = |change, object: &K| self.entries.borrow_mut().apply(change, object);
            if watch(kube, K::WATCH, version, latest, apply).await? != End::Finished {
                return Ok(false);
            }
            // A watch doesn't mark the end of its backlog. But if it times out with no event, there
            // was no backlog.
            if *version == before {
                return Ok(started.elapsed() >= Duration::from_secs(WATCH_SECONDS.into()));
            }
        }
        Ok(true)
    }
}
