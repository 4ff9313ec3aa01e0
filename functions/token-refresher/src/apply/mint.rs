//! Makes one identity's token for one cluster, and verifies it before it is published. A
//! TokenRequest counts as a write, since it leaves a credential that can't be taken back.

use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use steward_access::Context;
use steward_access::aws::token::Token;
use steward_access::fleet::Connection;
use steward_access::fleet::endpoint::Login;
use steward_core::config::Identity;
use steward_core::failure::found;
use steward_core::rights::Right;
use steward_core::{Cause, Failure, Result};
use tokio::sync::OnceCell;

use crate::login::{self, Minted};

pub const REQUEST_TOKEN: Right = Right::new("create", "", "serviceaccounts/token")
    .granted_by("infra/rbac/optional/service-account-token.yaml");

/// For one rule and one cluster, in one run. The rule's destinations share its token.
pub struct Minter<'a> {
    context: &'a Context<'a>,
    pub source: &'a Connection,
    minted: OnceCell<Result<Minted>>,
}

impl<'a> Minter<'a> {
    pub fn new(context: &'a Context<'a>, source: &'a Connection) -> Self {
        Self {
            context,
            source,
            minted: OnceCell::new(),
        }
    }

    /// Mints at most once, and only when a destination asks.
    pub(super) async fn token(
        &self,
        identity: &Identity,
        must_be_accepted: bool,
    ) -> Result<&Minted> {
        // The driver retries a throttle, so that is not kept as this run's result.
        let mint = async || match Box::pin(self.mint(identity)).await {
            Err(failure) if failure.is_throttle => Err(failure),
            minted => Ok(minted),
        };
        let minted = self.minted.get_or_try_init(mint).await?;
        let minted = minted.as_ref().map_err(Clone::clone)?;
        if must_be_accepted && let Some(mut failure) = minted.unverified.clone() {
            // The token is verified once in a run, so a retry would change nothing.
            failure.is_throttle = false;
            let consequence = format!("the old token stays until {identity} can be tried");
            return Err(failure.prefixed(consequence));
        }
        Ok(minted)
    }

    pub(super) async fn confirm_endpoint(&self) -> Result<Result<()>> {
        let (aws, now) = (&self.context.fleet.aws, self.context.now());
        self.source.confirm_endpoint(aws, now).await
    }

    async fn mint(&self, identity: &Identity) -> Result<Minted> {
        let minted = match identity {
            Identity::Role(role) => login::as_role(self.context, self.source, role).await?,
            Identity::ServiceAccount {
                namespace, name, ..
            } => {
                let token = self.request(identity, namespace, name).await?;
                login::verify(self.source, identity, token).await?
            }
        };
        // A cluster that accepts the token has shown that it is still at its endpoint. For one that
        // is silent, EKS is asked. If that is busy too, the token must not lapse for it.
        if minted.unverified.is_some() && self.source.is_endpoint_old(self.context.now()) {
            match self.confirm_endpoint().await {
                Err(failure) if failure.is_transient() => {}
                answer => answer??,
            }
        }
        Ok(minted)
    }

    async fn request(&self, identity: &Identity, namespace: &str, name: &str) -> Result<Token> {
        let (kube, user) = (&self.source.kube, identity.to_string());
        // Only with a kubeconfig can the function itself be a ServiceAccount.
        let has_kubeconfig = matches!(self.source.endpoint.login, Login::Kubeconfig(_));
        if has_kubeconfig && kube.whoami().await?.name == user {
            return Err(login::own_identity(&user));
        }
        let request = token_request(identity.lifetime().as_secs());
        let (issued, params) = (self.context.now(), PostParams::default());
        let accounts = kube.within::<ServiceAccount>(namespace);
        let call = accounts.create_token_request(name, &params, &request);
        let Some(reply) = found(kube.call(REQUEST_TOKEN, call).await)? else {
            return Err(login::no_such_account(namespace, name));
        };
        let Some(status) = reply.status.filter(|status| !status.token.is_empty()) else {
            let why = "the TokenRequest came back without a token";
            return Err(Failure::new(Cause::Unavailable, why));
        };
        Ok(Token {
            secret: status.token.into(),
            issued,
            expires: status.expiration_timestamp.0,
        })
    }
}

pub fn token_request(seconds: i64) -> TokenRequest {
    let mut request = TokenRequest::default();
    request.spec.expiration_seconds = Some(seconds);
    request
}
