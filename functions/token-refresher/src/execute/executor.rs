//! Takes each step in turn, and reports it as it succeeds.

use jiff::Timestamp;
use steward_access::Context;
use steward_access::fleet::Connection;
use steward_access::throttle::outlast;
use steward_core::config::Identity;
use steward_core::dry_run::Effect;
use steward_core::{Failure, Outcome, Requeue, Result};
use tokio::sync::OnceCell;

use super::secrets_manager::{self, Pacer};
use super::{kubernetes, mint};
use crate::login::Minted;
use crate::plan::Step;
use crate::store::Snapshot;
use crate::target::Target;

/// Serves one rule's destinations for one cluster, in one run. They share one token.
pub struct Executor<'a> {
    context: &'a Context<'a>,
    source: &'a Connection,
    pacer: &'a Pacer,
    minted: OnceCell<Result<Minted>>,
}

impl<'a> Executor<'a> {
    pub fn new(context: &'a Context<'a>, source: &'a Connection, pacer: &'a Pacer) -> Self {
        Self {
            context,
            source,
            pacer,
            minted: OnceCell::new(),
        }
    }

    /// Fails with `Conflict` if another run has written since the `snapshot`. `note_expiry` hears
    /// of a token once it is published, whatever happens afterwards.
    pub async fn execute(
        &self,
        target: &Target<'_>,
        snapshot: &Snapshot<'_>,
        steps: Vec<Step>,
        note_expiry: impl Fn(Option<Timestamp>),
    ) -> Result<Requeue> {
        let report = |outcome, reason: String| {
            self.context.report.add(target.subject(), outcome, reason);
        };
        let may_write = self.context.dry_run.permits(Effect::Acts);
        for step in steps {
            let step = if may_write { step } else { step.in_dry_run() };
            match step {
                Step::Report(outcome, reason) => report(outcome, reason),
                Step::Refuse(failure) => return Err(failure),
                Step::ConfirmEndpoint => self.confirm_endpoint().await??,

                Step::Publish {
                    reason,
                    must_be_accepted,
                } => {
                    let identity = target.source.identity;
                    let minted = self.token(identity, must_be_accepted).await?;
                    let on_written = || {
                        note_expiry(Some(minted.token.expires));
                        report(Outcome::Written, describe(reason, identity, minted));
                    };
                    self.write(target, snapshot, minted, on_written).await?;
                }
            }
        }
        Ok(Requeue::Done)
    }

    /// Mints at most once, and only when a destination asks.
    async fn token(&self, identity: &Identity, must_be_accepted: bool) -> Result<&Minted> {
        // A throttle is the caller's to wait out, so it is not kept as this run's result.
        let mint = async || match Box::pin(self.mint(identity)).await {
            Err(failure) if failure.is_throttle => Err(failure),
            minted => Ok(minted),
        };
        let minted = self.minted.get_or_try_init(mint).await?;
        let minted = minted.as_ref().map_err(Clone::clone)?;
        if must_be_accepted && let Some(failure) = &minted.untried {
            let consequence = format!("the old token stays until {identity} can be tried");
            // The token is tried once in a run, so waiting would change nothing.
            let failure = Failure {
                is_throttle: false,
                ..failure.clone()
            };
            return Err(failure.prefixed(consequence));
        }
        Ok(minted)
    }

    /// A cluster that accepts the token has shown that it is still at its endpoint. For one that is
    /// silent, EKS is asked. If that is busy too, the token must not lapse for it.
    async fn mint(&self, identity: &Identity) -> Result<Minted> {
        let minted = mint::mint(self.context, self.source, identity).await?;
        if minted.untried.is_some() && self.source.is_endpoint_old(self.context.now()) {
            match self.confirm_endpoint().await {
                Err(failure) if failure.is_transient() => {}
                answer => answer??,
            }
        }
        Ok(minted)
    }

    async fn confirm_endpoint(&self) -> Result<Result<()>> {
        let (aws, now) = (&self.context.fleet.aws, self.context.now());
        self.source.confirm_endpoint(aws, now).await
    }

    async fn write(
        &self,
        target: &Target<'_>,
        snapshot: &Snapshot<'_>,
        minted: &Minted,
        on_written: impl FnOnce(),
    ) -> Result<()> {
        match snapshot {
            Snapshot::SecretsManager(secret) => {
                self.pacer.wait_for_turn(secret.store).await;
                secrets_manager::write(target, secret, &minted.token).await?;
                // Before the tags, so that the write is on record if they fail or outlast the run.
                on_written();
                // A second look would find the token fresh, and so leave the tags out.
                let tag = async || secrets_manager::add_missing_tags(target, secret).await;
                outlast(self.context.deadline, tag).await
            }
            Snapshot::Kubernetes(secret) => {
                kubernetes::write(target, secret, &minted.token).await?;
                on_written();
                Ok(())
            }
        }
    }
}

fn describe(reason: &str, identity: &Identity, minted: &Minted) -> String {
    let expires = minted.token.expires;
    let written = format!("{reason}; the token of {identity} is valid until {expires}");
    match &minted.untried {
        Some(why) => format!("{written}; it could not be tried: {why}"),
        None => written,
    }
}
