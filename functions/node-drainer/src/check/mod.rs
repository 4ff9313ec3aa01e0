//! What the drainer needs.

mod hooks;

use steward_access::Context;
use steward_access::aws::aws_failure;
use steward_access::check::{self, Checklist, ClusterNeeds, Need};
use steward_access::fleet::Connection;
use steward_core::config::WhenRebalance;
use steward_core::{iam, rights};
use steward_nodes::check::{EventKind, Forwarding, describe_instances, queue_needs};
use steward_nodes::ec2;

use crate::observe;

pub async fn check(context: &Context<'_>) {
    check::run(context, &DrainerChecklist::default()).await;
}

#[derive(Default)]
struct DrainerChecklist {
    forwarding: Forwarding,
}

impl Checklist for DrainerChecklist {
    fn cluster_needs<'a>(
        &'a self,
        context: &'a Context<'_>,
        connection: &'a Connection,
    ) -> ClusterNeeds<'a> {
        let drain = context.settings(connection).drain;
        let mut events = vec![EventKind::SPOT_WARNING];
        if !drain.hooks.is_empty() {
            events.extend([EventKind::TERMINATE_HOOK, EventKind::LAUNCH]);
        }
        if drain.rebalance == WhenRebalance::Drain {
            events.push(EventKind::REBALANCE);
        }
        let read_scheduled_events = async {
            let ec2 = ec2::client(&context.fleet.aws, &connection.cluster).await?;
            observe::scheduled_events(&ec2).await
        };
        let hooks = hooks::needs(context, connection, drain.hooks);
        ClusterNeeds {
            before_login: vec![
                describe_instances(context, connection),
                self.forwarding.rule_for(context, connection, events),
                self.forwarding.bus_policy(context, connection),
                Need::iam_read(iam::DESCRIBE_INSTANCE_STATUS, read_scheduled_events),
            ],
            rights: [rights::NODE_FUNCTIONS, rights::DRAINER].concat(),
            // The groups are found through EC2.
            after_login: hooks
                .map(|it| it.unless_failed(iam::DESCRIBE_INSTANCE_STATUS.name))
                .into(),
        }
    }

    fn stack_needs<'a>(&'a self, context: &'a Context<'_>) -> Vec<Need<'a>> {
        let any_call = async {
            let client = aws_sdk_autoscaling::Client::new(context.fleet.aws.own());
            let reply = client.describe_account_limits().send().await;
            reply.map_err(|error| aws_failure(iam::PROBE_AUTO_SCALING, error))
        };
        let mut needs = queue_needs(context);
        needs.extend([
            Need::network_path("autoscaling", any_call),
            Need::iam_write(iam::RECORD_HEARTBEAT),
            Need::iam_write(iam::COMPLETE_LIFECYCLE_ACTION),
        ]);
        needs
    }
}
