//! The needs that the Node functions share, for their checklists.

mod bus_policy;
mod forwarding;
mod pattern;

use steward_access::Context;
use steward_access::aws::aws_failure;
use steward_access::check::Need;
use steward_access::fleet::Connection;
use steward_core::iam;

use crate::ec2;
pub use forwarding::Forwarding;
pub use pattern::EventKind;

pub fn describe_instances<'a>(context: &'a Context<'_>, connection: &'a Connection) -> Need<'a> {
    let call = ec2::probe(&context.fleet.aws, &connection.cluster);
    Need::iam_read(iam::DESCRIBE_INSTANCES, call)
}

/// What a function needs in order to requeue its messages.
pub fn queue_needs<'a>(context: &'a Context<'_>) -> Vec<Need<'a>> {
    let any_call = async {
        let client = aws_sdk_sqs::Client::new(context.fleet.aws.own());
        let reply = client.list_queues().max_results(1).send().await;
        reply.map_err(|error| aws_failure(iam::PROBE_SQS, error))
    };
    vec![
        Need::network_path("sqs", any_call),
        Need::iam_write(iam::CHANGE_MESSAGE_VISIBILITY),
    ]
}
