//! Whether a cluster accepts a role's token, and whether its holder has any rights there.

use k8s_openapi::api::authorization::v1::{
    ResourceRule, SelfSubjectRulesReview, SelfSubjectRulesReviewSpec,
};
use steward_access::Context;
use steward_access::check::{self, Need};
use steward_access::fleet::Connection;
use steward_access::kube::{Kube, User};
use steward_core::config::{Environment, Identity};
use steward_core::names::Role;
use steward_core::report::Subject;
use steward_core::rights::{self, GRANT_READER, READERS_GROUP, Right};
use steward_core::{Outcome, Result};

use crate::login;

const REVIEW: Right = Right::new("create", "authorization.k8s.io", "selfsubjectrulesreviews");
/// A review covers one namespace, with the rights that hold in all. Every cluster has this one.
const NAMESPACE: &str = "default";

pub async fn check(context: &Context<'_>, source: &Connection, role: &Role) {
    let subject = |what| Subject::cluster(&source.cluster).check(format!("{what} of {}", role.arn));
    let minted = login::as_role(context, source, role).await;
    let token = match minted.and_then(|it| it.untried.map_or(Ok(it.token), Err)) {
        Ok(token) => token,
        Err(failure) => return context.report.fail(subject("token"), &failure),
    };
    check::step(context, subject("token"), Ok("accepted"));

    let observed = async {
        let kube = login::client(source, &Identity::Role(role.clone()), &token)?;
        Ok((kube.whoami().await?, has_a_right(&kube).await?))
    };
    let (report, subject) = (context.report, subject("rights"));
    match observed.await {
        Ok((_, true)) => _ = check::step(context, subject, Ok("it has some")),
        // A new install is like this. So is one that binds the group in other namespaces only.
        Ok((user, false)) if user.is_in(READERS_GROUP) => {
            let why = format!(
                "its token logs in, but the reader has no rights across the cluster or in the \
                 namespace {NAMESPACE}. Other namespaces are not searched. {GRANT_READER}"
            );
            report.add(subject, Outcome::NotVerified, why);
        }
        Ok((user, false)) if is_default(source, role) || seems_meant_as_ours(&user) => {
            let failure = check::wrong_group(&user, READERS_GROUP);
            report.fail(subject, &failure.prefixed("the reader may do nothing"));
        }
        Ok((user, false)) => {
            let why = format!(
                "the cluster sees {}, with no right in the namespace {NAMESPACE} or across the \
                 cluster. Other namespaces are not searched",
                user.describe()
            );
            report.add(subject, Outcome::NotVerified, why);
        }
        Err(failure) => check::unknown(context, subject, &failure),
    }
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
    let list_pods = Need {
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
