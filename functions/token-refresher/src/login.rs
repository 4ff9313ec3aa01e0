//! Signs a role's token, and verifies any token on its cluster. Neither changes anything, so `check`
//! does both too.

use steward_access::Context;
use steward_access::aws::token::{self, Token};
use steward_access::fleet::Connection;
use steward_access::fleet::endpoint::Login;
use steward_access::kube::config::bearer;
use steward_access::kube::{Caller, Kube, User, https};
use steward_core::config::Identity;
use steward_core::names::Role;
use steward_core::{Cause, Failure, Result};

/// A new token that its cluster has not refused.
pub struct Minted {
    pub token: Token,
    /// Why the cluster could not say whether it accepts the token.
    pub unverified: Option<Failure>,
}

pub async fn as_role(context: &Context<'_>, source: &Connection, role: &Role) -> Result<Minted> {
    let identity = Identity::Role(role.clone());
    let minted = match sign(context, source, role).await {
        Ok(token) => verify(source, &identity, token).await,
        Err(failure) => Err(failure),
    };
    let is_refused = |it: &Failure| matches!(it.cause, Cause::LoginRefused | Cause::Rejected);
    if minted.as_ref().is_err_and(is_refused) {
        // The session may be at fault, so a new one is asked for.
        context.fleet.aws.invalidate_session(role);
    }
    minted
}

async fn sign(context: &Context<'_>, source: &Connection, role: &Role) -> Result<Token> {
    let Login::Eks { audience } = &source.endpoint.login else {
        let why = "a self-managed cluster needs a `serviceAccount` token";
        return Err(Failure::new(Cause::BadConfig, why));
    };
    let aws = &context.fleet.aws;
    if aws.own_role().await?.is(role) {
        return Err(own_identity(&role.arn));
    }
    let credentials = aws.credentials_to_publish(role).await?;
    let region = &source.cluster.region;
    token::sign(&credentials, region, audience, context.now())
}

/// Fails only if the cluster refuses the token. Readers may reach a cluster that we can't.
pub async fn verify(source: &Connection, identity: &Identity, token: Token) -> Result<Minted> {
    match log_in(source, identity, &token).await.err() {
        Some(failure) if failure.cause == Cause::LoginRefused => Err(failure),
        unverified => Ok(Minted { token, unverified }),
    }
}

/// Whether the cluster answers 401 to a token that has been published.
pub async fn is_refused(source: &Connection, identity: &Identity, token: &Token) -> bool {
    let login = log_in(source, identity, token).await;
    login.is_err_and(|failure| failure.cause == Cause::LoginRefused)
}

async fn log_in(source: &Connection, identity: &Identity, token: &Token) -> Result<User> {
    client(source, identity, token)?.whoami().await
}

/// The cluster, as a reader of the token would reach it.
pub fn client(source: &Connection, identity: &Identity, token: &Token) -> Result<Kube> {
    let caller = match identity {
        Identity::Role(role) => Caller::Reader {
            role: role.clone().into(),
            cluster: source.cluster.clone().into(),
        },
        account => Caller::Other(format!(
            "the cluster answered 401 to a new token of {account}; check its --api-audiences"
        )),
    };
    let (function, server) = (source.kube.function, &source.endpoint.server);
    Kube::new(https, function, server, bearer(&token.secret), caller)
}

pub fn own_identity(identity: &str) -> Failure {
    let why =
        format!("{identity} is the function's own identity, and readers would inherit its rights");
    Failure::new(Cause::BadConfig, why).with_fix("Publish an identity that is meant for readers")
}

pub fn no_such_account(namespace: &str, name: &str) -> Failure {
    let why = format!("{namespace} has no ServiceAccount {name}");
    Failure::new(Cause::BadConfig, why)
        .with_fix("Create the ServiceAccount, or correct `serviceAccount` in the config")
}
