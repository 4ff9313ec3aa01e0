//! The second look before a destructive step. What it proves ages, since a stopped machine can
//! start at any time, so it is renewed for as long as pods are being deleted.

use std::time::Duration;

use steward_access::Context;
use steward_core::rights::Right;
use steward_core::{Cause, Failure, Result};
use steward_nodes::cluster::IndexedCluster;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::facts::{Facts, Target};
use crate::instances::Instances;
use crate::{observe, plan};

pub struct Proof<'a> {
    context: &'a Context<'a>,
    cluster: &'a IndexedCluster,
    instances: &'a Instances,
    target: &'a Target,
    /// What the plan was made from.
    facts: Facts,
    /// When the latest look runs out, or how it failed. A failure is final.
    latest: Mutex<Option<Result<Instant>>>,
}

impl<'a> Proof<'a> {
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        instances: &'a Instances,
        target: &'a Target,
        facts: Facts,
    ) -> Self {
        Self {
            context,
            cluster,
            instances,
            target,
            facts,
            latest: Mutex::default(),
        }
    }

    /// Fails with `Conflict` unless the Node, its Lease and EC2 still lead to the same plan.
    pub async fn look_again(&self) -> Result<()> {
        self.latest.lock().await.take();
        self.ensure().await
    }

    /// The same, unless the last look is recent.
    pub async fn ensure(&self) -> Result<()> {
        self.renew().await.map(drop)
    }

    /// Makes a call on fresh proof. The outer result is the proof's, and the inner one the call's.
    pub async fn call<T, F>(&self, right: Right, request: impl Fn() -> F) -> Result<Result<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        loop {
            let runs_out = self.renew().await?;
            // A call waits for its turn at the client, so the proof is checked when that has come.
            let if_still_fresh = async {
                if Instant::now() > runs_out {
                    Ok(None)
                } else {
                    request().await.map(Some)
                }
            };
            if let Some(reply) = self
                .cluster
                .kube()
                .call(right, if_still_fresh)
                .await
                .transpose()
            {
                return Ok(reply);
            }
        }
    }

    async fn renew(&self) -> Result<Instant> {
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some(Ok(runs_out)) if Instant::now() <= *runs_out => Ok(*runs_out),
            Some(Err(failure)) => Err(failure.clone()),
            _ => {
                let runs_out = Box::pin(self.look())
                    .await
                    .map(|lasts| Instant::now() + lasts);
                latest.insert(runs_out).clone()
            }
        }
    }

    /// Returns how long its proof lasts. EC2 is asked last, since its answer ages fastest.
    async fn look(&self) -> Result<Duration> {
        let sighting =
            observe::sighting(self.cluster.kube(), self.target, self.context.now()).await?;
        let instance = self
            .instances
            .get(&self.target.instance, Instant::now())
            .await?;
        let fresh = Facts {
            sighting,
            instance,
            ..self.facts.clone()
        };
        let settings = &self.cluster.settings.nodes;
        let lasts = plan::proof_lasts(&self.facts, &fresh, settings, self.context.now());
        lasts.ok_or_else(|| Failure::new(Cause::Conflict, "the Node or its instance has changed"))
    }
}
