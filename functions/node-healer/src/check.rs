//! What the healer needs.

use std::future::ready;

use futures::TryFutureExt;
use steward_access::Context;
use steward_access::check::{Checklist, ClusterNeeds, Need, StepResult};
use steward_access::fleet::Connection;
use steward_core::config::Cluster;
use steward_core::{iam, rights};
use steward_nodes::check::describe_instances;
use steward_nodes::ec2;

use crate::{observe, plan};

pub struct HealerChecklist;

impl Checklist for HealerChecklist {
    fn has_work_in(&self, context: &Context<'_>, cluster: &Cluster) -> bool {
        plan::may_be_enabled(&context.config, cluster)
    }

    fn cluster_needs<'a>(
        &'a self,
        context: &'a Context<'_>,
        connection: &'a Connection,
    ) -> ClusterNeeds<'a> {
        if !plan::is_enabled(&context.settings(connection).heal) {
            let nothing = StepResult::passed("`heal.when` is never, so it needs nothing here");
            return ClusterNeeds {
                before_login: vec![Need::new("heal", ready(nothing))],
                ..ClusterNeeds::default()
            };
        }
        let read_status = async {
            let ec2 = ec2::client(&context.fleet.aws, &connection.cluster).await?;
            observe::probe_checks(&ec2).await
        };
        let read_ledger = observe::ledger(&connection.kube).map_ok(|_| "it is readable");
        ClusterNeeds {
            before_login: vec![
                describe_instances(context, connection),
                Need::iam_read(iam::DESCRIBE_INSTANCE_STATUS, read_status),
            ],
            rights: rights::HEALER.to_vec(),
            after_login: vec![Need::new("ledger", read_ledger)],
        }
    }

    /// These are granted only for a cluster's own instances, so only a real call would test them.
    fn stack_needs<'a>(&'a self, _: &'a Context<'_>) -> Vec<Need<'a>> {
        vec![
            Need::iam_write(iam::DESCRIBE_INSTANCE_ATTRIBUTE),
            Need::iam_write(iam::STOP_INSTANCES),
            Need::iam_write(iam::TERMINATE_INSTANCES),
        ]
    }
}
