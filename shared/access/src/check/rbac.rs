//! Asks a cluster who the function is, and which rights it has. A review stores nothing.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use steward_core::report::Subject;
use steward_core::rights::{Right, group_of};
use steward_core::{Cause, Failure, Result};

use super::need::{StepResult, step};
use crate::context::Context;
use crate::fleet::Connection;
use crate::kube::{Kube, User};

const REVIEW: Right = Right::new("create", "authorization.k8s.io", "selfsubjectaccessreviews");

/// A right, limited to a namespace or to one object where these are set.
#[derive(Clone, Copy)]
pub struct Permission<'a> {
    pub right: Right,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl From<Right> for Permission<'_> {
    fn from(right: Right) -> Self {
        Self {
            right,
            namespace: right.namespace,
            name: right.name,
        }
    }
}

impl Permission<'_> {
    fn action(&self) -> String {
        format!("{} {}", self.right.verb, self.right.resource)
    }

    fn scope(&self) -> String {
        let name = self.name.map(|name| format!(" named {name}"));
        let namespace = self.namespace.map(|namespace| format!(" in {namespace}"));
        name.into_iter().chain(namespace).collect()
    }
}

/// Tests the network path and the function's own login, and reports the step `login`.
pub async fn login(context: &Context<'_>, connection: &Connection) -> Option<User> {
    let user = connection.kube.whoami().await;
    let result = user.clone().map(|it| format!("logged in as {}", it.name));
    let subject = Subject::cluster(&connection.cluster).check("login");
    step(context, subject, result);
    user.ok()
}

/// Reports a step for each permission, and returns whether `user` has them all.
pub async fn rbac(
    context: &Context<'_>,
    subject: &Subject,
    kube: &Kube,
    user: &User,
    permissions: &[Permission<'_>],
) -> bool {
    let mut missing = Vec::new();
    for permission in permissions {
        let subject = subject.clone().check(permission.action());
        match is_allowed(kube, permission).await {
            Ok(true) => step(context, subject, StepResult::passed("allowed")),
            Ok(false) => missing.push(permission),
            // The other reviews would only fail in the same way.
            Err(failure) => {
                context.report.fail(subject, &failure);
                return false;
            }
        }
    }
    let group = group_of(kube.function);
    // Rights may be bound to any group, so being outside the function's group is a fault only if
    // some are missing.
    if missing.is_empty() || user.is_in(&group) || user.is_service_account() {
        for permission in &missing {
            let failure = permission.right.missing(kube.function, &permission.scope());
            let subject = subject.clone().check(permission.action());
            context.report.fail(subject, &failure);
        }
    } else {
        let mut failure = wrong_group(user, &group);
        if missing.len() < permissions.len() {
            // Someone who binds a group of their own must learn what to add to it.
            let each = missing.iter().map(|it| it.action() + &it.scope());
            let each = each.collect::<Vec<_>>().join(", ");
            failure = failure.prefixed(format!("{} may not {each}", kube.function));
        }
        // Without the destination, so that a hub's fault is reported once.
        let of_cluster = Subject {
            cluster: subject.cluster.clone(),
            ..Subject::default()
        };
        context.report.fail(of_cluster.check("group"), &failure);
    }
    missing.is_empty()
}

/// The failure of a user who lacks rights, and is not in the group that has them.
pub fn wrong_group(user: &User, wanted: &str) -> Failure {
    let why = format!("the cluster sees {}, but not in {wanted}", user.describe());
    Failure::new(Cause::MissingRbac, why).with_fix(
        "Correct the group where the cluster maps the login: in the access entry \
         (`aws eks update-access-entry --kubernetes-groups`), in aws-auth, or as the organization \
         of a kubeconfig's certificate",
    )
}

pub async fn is_allowed(kube: &Kube, permission: &Permission<'_>) -> Result<bool> {
    let right = permission.right;
    let (resource, subresource) = right
        .resource
        .split_once('/')
        .unwrap_or((right.resource, ""));
    let attributes = ResourceAttributes {
        verb: Some(right.verb.into()),
        group: Some(right.group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: permission.namespace.map(Into::into),
        name: permission.name.map(Into::into),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        ..Default::default()
    };
    let review = SelfSubjectAccessReview {
        spec,
        ..Default::default()
    };
    let answer = kube
        .call(REVIEW, kube.all().create(&Default::default(), &review))
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
