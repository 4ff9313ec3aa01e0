//! Whether a ServiceAccount exists and its token may be requested, without making a token.

use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use steward_access::Context;
use steward_access::check::{self, Need, Permission, StepResult};
use steward_access::fleet::Connection;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::config::Identity;
use steward_core::failure::found;
use steward_core::report::Subject;

use crate::execute::REQUEST_TOKEN;
use crate::login;

pub fn need<'a>(
    context: &'a Context<'_>,
    source: &'a Connection,
    identity: &'a Identity,
    namespace: &'a str,
    name: &'a str,
) -> Need<'a> {
    // The login and the right are reported as steps of their own.
    Need::with_results(format!("token of {identity}"), async move {
        let user = check::login(context, source).await?;
        if user.name == identity.to_string() {
            return Some(StepResult::Failed(login::own_identity(&user.name)));
        }
        let permission = Permission {
            right: REQUEST_TOKEN,
            namespace: Some(namespace),
            name: Some(name),
        };
        let subject = Subject::cluster(&source.cluster);
        if !check::rbac(context, &subject, &source.kube, &user, &[permission]).await {
            return None;
        }
        Some(match exists(&source.kube, namespace, name).await {
            Ok(true) => StepResult::not_verified(
                "the ServiceAccount exists, but only a real token would show what it may do",
            ),
            Ok(false) => StepResult::Failed(login::no_such_account(namespace, name)),
            Err(failure) => StepResult::Failed(failure),
        })
    })
}

/// We may not read ServiceAccounts, and a dry run of a TokenRequest gives a token that works. But
/// the server looks the account up before it refuses a lifetime of under ten minutes. A server that
/// allowed this one would give a token that expires in a second.
async fn exists(kube: &Kube, namespace: &str, name: &str) -> Result<bool> {
    let request = TokenRequest {
        spec: TokenRequestSpec {
            expiration_seconds: Some(1),
            ..Default::default()
        },
        ..Default::default()
    };
    let params = PostParams {
        dry_run: true,
        ..Default::default()
    };
    let accounts = kube.within::<ServiceAccount>(namespace);
    let ask = async {
        match accounts.create_token_request(name, &params, &request).await {
            Err(kube::Error::Api(status)) if status.reason == "Invalid" => Ok(()),
            answer => answer.map(drop),
        }
    };
    Ok(found(kube.call(REQUEST_TOKEN, ask).await)?.is_some())
}
