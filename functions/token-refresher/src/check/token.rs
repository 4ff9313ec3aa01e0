//! Whether a rule's identity can have a token, and whether a role has any rights in the cluster.

use std::rc::Rc;

use futures::{FutureExt, TryFutureExt};
use k8s_openapi::api::authorization::v1::{
    ResourceRule, SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use steward_access::Context;
use steward_access::aws::token::Token;
use steward_access::check::{self, Need, Permission, StepResult};
use steward_access::fleet::Connection;
use steward_access::kube::{Kube, User};
use steward_core::Result;
use steward_core::config::{Environment, Identity};
use steward_core::failure::found;
use steward_core::names::Role;
use steward_core::report::Subject;
use steward_core::rights::{self, GRANT_READER, READERS_GROUP, Right};

use crate::apply::{REQUEST_TOKEN, token_request};
use crate::login;

const REVIEW: Right = Right::new("create", "authorization.k8s.io", "selfsubjectrulesreviews");
/// A review covers one namespace, with the rights that hold in all. Every cluster has this one.
const NAMESPACE: &str = "default";

pub fn of_role<'a>(
    context: &'a Context<'_>,
    source: &'a Connection,
    role: &'a Role,
) -> [Need<'a>; 2] {
    let accepted_token = async {
        let minted = login::as_role(context, source, role).await?;
        minted.unverified.map_or(Ok(Rc::new(minted.token)), Err)
    };
    let token = accepted_token.shared();
    let is_accepted = token.clone().map_ok(|_| "accepted");
    let has_rights = async {
        let token = token.await.ok()?;
        let result = test_rights(source, role, &token).await;
        Some(result.unwrap_or_else(StepResult::NotVerified))
    };
    [
        Need::new(format!("token of {}", role.arn), is_accepted),
        Need::with_results(format!("rights of {}", role.arn), has_rights),
    ]
}

async fn test_rights(source: &Connection, role: &Role, token: &Token) -> Result<StepResult> {
    let kube = login::client(source, &Identity::Role(role.clone()), token)?;
    let user = kube.whoami().await?;
    Ok(if has_a_right(&kube).await? {
        StepResult::passed("the role has some rights")
    } else if user.is_in(READERS_GROUP) {
        // A new install is like this. So is one that binds the group in other namespaces only.
        StepResult::not_verified(format!(
            "its token logs in, but the reader has no rights across the cluster or in the \
             namespace {NAMESPACE}. Other namespaces are not searched. {GRANT_READER}"
        ))
    } else if is_default(source, role) || seems_meant_as_ours(&user) {
        let failure = check::wrong_group(&user, READERS_GROUP);
        StepResult::Failed(failure.prefixed("the reader may do nothing"))
    } else {
        StepResult::not_verified(format!(
            "the cluster sees {}, with no right in the namespace {NAMESPACE} or across the \
             cluster. Other namespaces are not searched",
            user.describe()
        ))
    })
}

fn is_default(source: &Connection, role: &Role) -> bool {
    let default = Environment::read(source.kube.function).token_role;
    let default = default.and_then(|arn| arn.trim().parse::<Role>().ok());
    default.is_some_and(|default| default.is(role))
}

/// Any other role's rights are its owner's business, and may well be for one namespace.
fn seems_meant_as_ours(user: &User) -> bool {
    user.groups
        .iter()
        .any(|it| it.starts_with("eks-steward:read"))
}

async fn has_a_right(kube: &Kube) -> Result<bool> {
    // EKS's access policies show in no list of rules, and most of them allow this.
    let list_pods = Permission {
        namespace: Some(NAMESPACE),
        ..rights::LIST_PODS.into()
    };
    if check::is_allowed(kube, &list_pods).await? {
        return Ok(true);
    }
    let review = SelfSubjectRulesReview {
        spec: SelfSubjectRulesReviewSpec {
            namespace: Some(NAMESPACE.into()),
        },
        ..Default::default()
    };
    let answer = kube
        .call(REVIEW, kube.all().create(&Default::default(), &review))
        .await?;
    let mut rules = answer.status.into_iter().flat_map(|it| it.resource_rules);
    Ok(rules.any(|rule| !is_everyones(&rule)))
}

/// Whoever logs in may ask about themselves, and in an older EKS cluster use a pod security policy.
fn is_everyones(rule: &ResourceRule) -> bool {
    let mut resources = rule.resources.iter().flatten();
    resources.all(|it| it.starts_with("selfsubject") || it == "podsecuritypolicies")
}

/// Makes no token.
pub fn of_account<'a>(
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
    let request = token_request(1);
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
