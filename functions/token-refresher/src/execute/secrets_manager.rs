//! The writes to a Secrets Manager secret.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_secretsmanager::types::Tag;
use steward_access::aws_error::aws_failure;
use steward_access::eks_token::Token;
use steward_core::config::SecretsManagerStore;
use steward_core::names::Region;
use steward_core::{Cause, Failure, Result};
use tokio::time::{Instant, sleep_until};

use crate::format::Pairs;
use crate::store::secrets_manager::Snapshot;
use crate::target::Target;

/// 40 writes a second, which leaves others some of the account's 50.
const WRITE_GAP: Duration = Duration::from_millis(25);
const QUOTA_FULL: &str = "its version quota is full, and it takes no write until its oldest \
    version is 24 hours old. Publish a ServiceAccount token under a new name: that needs 2 \
    versions a day, not 144";

/// Spaces out a process's writes. The limit is for each account and region.
#[derive(Default)]
pub struct Pacer {
    next_writes: RefCell<HashMap<(Option<String>, Region), Instant>>,
}

impl Pacer {
    pub(super) async fn wait_for_turn(&self, store: &SecretsManagerStore) {
        sleep_until(self.take_turn(store)).await;
    }

    fn take_turn(&self, store: &SecretsManagerStore) -> Instant {
        let account = store.role.as_ref().map(|role| role.account.clone());
        let (mut all, now) = (self.next_writes.borrow_mut(), Instant::now());
        let next = all.entry((account, store.region.clone())).or_insert(now);
        let turn = now.max(*next);
        *next = turn + WRITE_GAP;
        turn
    }
}

/// One call, which creates the secret or adds a version.
pub async fn write(target: &Target<'_>, snapshot: &Snapshot<'_>, token: &Token) -> Result<()> {
    let value = snapshot.with_token(target, token)?;
    let version_id = snapshot.next_version_id(target);
    let Some(arn) = snapshot.arn() else {
        let request = snapshot
            .client
            .create_secret()
            .name(&target.name)
            .secret_string(value)
            .client_request_token(version_id)
            .set_kms_key_id(snapshot.store.kms_key.clone())
            .set_tags(Some(tag_list(snapshot.missing_tags(target))));
        let reply = request.send().await;
        reply.map_err(|error| aws_failure("secretsmanager:CreateSecret", error))?;
        return Ok(());
    };
    // By ARN, so that a stranger's secret of the same name, made since the read, is out of reach.
    let request = snapshot
        .client
        .put_secret_value()
        .secret_id(arn)
        .secret_string(value)
        .client_request_token(version_id);
    let Err(error) = request.send().await else {
        return Ok(());
    };
    let refusal = error.as_service_error();
    let is_quota_full = refusal.is_some_and(|it| it.is_limit_exceeded_exception());
    let failure = aws_failure("secretsmanager:PutSecretValue", error);
    if is_quota_full {
        return Err(Failure {
            aws: failure.aws,
            ..Failure::new(Cause::Rejected, QUOTA_FULL)
        });
    }
    Err(failure)
}

/// Adds the config's tags to a secret that lacked some. A new secret was created with them.
pub async fn add_missing_tags(target: &Target<'_>, snapshot: &Snapshot<'_>) -> Result<()> {
    let tags = snapshot.missing_tags(target);
    let Some(arn) = snapshot.arn().filter(|_| !tags.is_empty()) else {
        return Ok(());
    };
    let request = snapshot.client.tag_resource().secret_id(arn);
    let reply = request.set_tags(Some(tag_list(tags))).send().await;
    reply.map_err(|error| aws_failure("secretsmanager:TagResource", error))?;
    Ok(())
}

fn tag_list(tags: Pairs) -> Vec<Tag> {
    let tag = |(key, value)| Tag::builder().key(key).value(value).build();
    tags.into_iter().map(tag).collect()
}
