//! The healer's steps of `{"action":"check"}`.

use steward_access::Context;
use steward_access::check::{self, Scope};
use steward_core::ledger;
use steward_core::report::Subject;
use steward_core::rights::HEALER;
use steward_nodes::ec2;

use crate::observe;

/// These hold only for a cluster's own instances, and nothing but a real call tells.
const ON_INSTANCES: [&str; 3] = [
    "ec2:DescribeInstanceAttribute",
    "ec2:StopInstances",
    "ec2:TerminateInstances",
];

pub async fn check(context: &Context<'_>) {
    check::each_cluster(context, async |connection| {
        let (subject, kube) = (Subject::cluster(&connection.cluster), &connection.kube);
        let aws = &context.fleet.aws;
        let step = |name: &str| subject.clone().check(name);
        let described = ec2::probe(aws, &connection.cluster).await;
        check::step(
            context,
            step("ec2:DescribeInstances"),
            described.map(|()| "allowed"),
        );
        let checked =
            async { observe::probe_checks(&ec2::client(aws, &connection.cluster).await?).await }
                .await;
        check::step(
            context,
            step("ec2:DescribeInstanceStatus"),
            checked.map(|()| "allowed"),
        );
        if !check::login(context, &connection).await {
            return;
        }
        let mut has_rights = true;
        for &right in HEALER {
            let name = (right.resource == "configmaps").then_some(ledger::NAME);
            let scope = Scope {
                namespace: right.namespace,
                name,
            };
            has_rights &= check::rbac(context, subject.clone(), kube, right, scope).await;
        }
        if has_rights {
            check::step(
                context,
                step("ledger"),
                observe::ledger(kube).await.map(|_| "it opens"),
            );
        }
    })
    .await;
    for right in ON_INSTANCES {
        check::not_verified(context, Subject::default(), right);
    }
}
