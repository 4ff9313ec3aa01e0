//! Reads the Node, its Lease and EC2 again before a destructive step. The result ages, since a
//! stopped machine can start at any time, so the check is repeated for as long as pods are being
//! deleted.

use std::time::Duration;

use steward_core::rights::Right;
use steward_core::{Cause, Failure, Result};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::node::node_and_lease;
use super::observer::{Observe, Observer};
use crate::facts::Facts;
use crate::plan;

pub struct Recheck<'a> {
    observer: &'a Observer<'a>,
    /// What the plan was made from.
    planned: &'a Facts,
    /// After a failure, every later check of the attempt fails too.
    latest: Mutex<Option<Result<Passed>>>,
}

#[derive(Clone)]
struct Passed {
    began: Instant,
    expires: Instant,
    node_version: Option<String>,
}

impl<'a> Recheck<'a> {
    pub fn new(observer: &'a Observer<'a>, planned: &'a Facts) -> Self {
        Self {
            observer,
            planned,
            latest: Mutex::default(),
        }
    }

    /// Fails with `Conflict` unless the facts still lead to the same plan. An earlier check of this
    /// attempt is reused if it is younger than `max_age`, and has not expired.
    pub async fn within(&self, max_age: Duration) -> Result<()> {
        self.latest_within(max_age).await.map(drop)
    }

    /// Checks again only if the last check has expired.
    pub async fn ensure_valid(&self) -> Result<()> {
        self.within(Duration::MAX).await
    }

    /// The `resourceVersion` of the Node as it was last checked, or else as it was planned for.
    pub async fn node_version(&self) -> Option<String> {
        match &*self.latest.lock().await {
            Some(Ok(passed)) => passed.node_version.clone(),
            _ => node_version(self.planned),
        }
    }

    /// Makes a call while a check is valid. The outer result is the check's, and the inner is the
    /// call's.
    pub async fn call<T, F>(&self, right: Right, request: impl Fn() -> F) -> Result<Result<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        loop {
            let expires = self.latest_within(Duration::MAX).await?.expires;
            // A call may wait for the client's permit, so the time is checked just before it is
            // sent.
            let unless_expired = async {
                if Instant::now() > expires {
                    Ok(None)
                } else {
                    request().await.map(Some)
                }
            };
            let reply = self.observer.kube().call(right, unless_expired).await;
            if let Some(reply) = reply.transpose() {
                return Ok(reply);
            }
        }
    }

    async fn latest_within(&self, max_age: Duration) -> Result<Passed> {
        let mut latest = self.latest.lock().await;
        let is_stale = |it: &Passed| it.began.elapsed() >= max_age || Instant::now() > it.expires;
        match &*latest {
            Some(result) if !result.as_ref().is_ok_and(is_stale) => result.clone(),
            _ => latest.insert(Box::pin(self.check()).await).clone(),
        }
    }

    /// EC2 is asked last, since its answer ages fastest. An earlier `terminated` is reused.
    async fn check(&self) -> Result<Passed> {
        let (observer, target, began) = (self.observer, self.observer.target, Instant::now());
        let node_and_lease = node_and_lease(observer.kube(), target, observer.now()).await?;
        let instances = observer.reads.instances;
        let fresh = Facts {
            node_and_lease,
            instance: instances.get(&target.instance, Instant::now()).await?,
            ..self.planned.clone()
        };
        let changed = || Failure::new(Cause::Conflict, "the Node or its instance has changed");
        let valid_for =
            plan::recheck_valid_for(self.planned, &fresh, observer.settings(), observer.now());
        Ok(Passed {
            began,
            expires: Instant::now() + valid_for.ok_or_else(changed)?,
            node_version: node_version(&fresh),
        })
    }
}

fn node_version(facts: &Facts) -> Option<String> {
    Some(facts.node_and_lease.own_node()?.version.clone())
}
