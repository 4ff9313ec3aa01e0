//! The Auto Scaling client for an event.

use aws_sdk_autoscaling::Client;
use steward_access::Context;
use steward_core::{Cause, Failure, Result};
use steward_nodes::event::Event;

/// A hook must be finished even if no cluster has its Node, so its credentials follow from the
/// account alone.
pub async fn client(context: &Context<'_>, event: &Event) -> Result<Client> {
    let (aws, account) = (&context.fleet.aws, &event.account);
    let mut role = None;
    if aws.own_role().await?.account != *account {
        role = context
            .config
            .access_roles()
            .find(|role| role.account == *account);
        if role.is_none() {
            let why = format!("no cluster has a `role` in {account}; add one");
            return Err(Failure::new(Cause::BadConfig, why));
        }
    }
    Ok(Client::new(&aws.config(&event.region, role).await?))
}
