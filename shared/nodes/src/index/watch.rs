//! One short watch.

use std::fmt::Debug;
use std::pin::pin;

use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::rights::Right;

/// The shortest watch that the API server offers.
pub const WATCH_SECONDS: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Written,
    Deleted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The watch has reached the version that was asked for, or its timeout.
    Finished,
    /// The server no longer has the changes. It usually names the oldest version that it has.
    Expired { oldest: Option<u64> },
}

/// Passes on each change after `version`, and advances `version` with it.
pub async fn watch<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static>(
    kube: &Kube,
    right: Right,
    version: &mut u64,
    until: u64,
    mut apply: impl FnMut(Change, &K),
) -> Result<End> {
    let params = WatchParams::default().timeout(WATCH_SECONDS);
    let read = async {
        let events = match kube.all::<K>().watch(&params, &version.to_string()).await {
            Err(kube::Error::Api(status)) if status.code == 410 => {
                return Ok(expired(&status.message));
            }
            events => events?,
        };
        let mut events = pin!(events);
        while let Some(event) = events.try_next().await? {
            *version = parse_version(match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    apply(Change::Written, &object);
                    object.resource_version()
                }
                WatchEvent::Deleted(object) => {
                    apply(Change::Deleted, &object);
                    object.resource_version()
                }
                WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Ok(expired(&status.message)),
            });
            if *version >= until {
                break;
            }
        }
        Ok(End::Finished)
    };
    kube.call(right, read).await
}

/// The message is like `too old resource version: 1 (4711)`. No field has the second number.
fn expired(message: &str) -> End {
    let in_brackets = message.strip_suffix(')').and_then(|it| it.rsplit_once('('));
    let oldest = in_brackets.and_then(|(_, number)| number.parse().ok());
    End::Expired { oldest }
}

/// The versions of one resource are ordered integers. Anything else reads as 0, which forces a
/// list.
pub fn parse_version(version: Option<String>) -> u64 {
    version
        .and_then(|version| version.parse().ok())
        .unwrap_or_default()
}
