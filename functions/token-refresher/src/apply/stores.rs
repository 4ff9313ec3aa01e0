//! The writes to Secrets Manager and to Kubernetes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_secretsmanager::types::Tag;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use steward_access::aws::aws_failure;
use steward_access::aws::token::Token;
use steward_core::config::SecretsManagerStore;
use steward_core::failure::found;
use steward_core::names::Region;
use steward_core::{Cause, Failure, Result, iam};
use tokio::time::{Instant, sleep_until};

use crate::format::Pairs;
use crate::store::kubernetes::{KubernetesSecret, right};
use crate::store::secrets_manager::AwsSecret;
use crate::target::Target;

/// 40 writes a second, which leaves others some of the account's 50.
const WRITE_GAP: Duration = Duration::from_millis(25);
const QUOTA_FULL: &str = "the secret's version quota is full, and it takes no write until its \
    oldest version is 24 hours old. Publish a ServiceAccount token under a new name: that needs 2 \
    versions a day, not 144";

/// Spaces out a process's writes. The limit is for each account and region.
#[derive(Default)]
pub struct Pacer {
    next_writes: RefCell<HashMap<(Option<String>, Region), Instant>>,
}

impl Pacer {
    pub(super) fn wait(&self, store: &SecretsManagerStore) -> impl Future<Output = ()> {
        let account = store.role.as_ref().map(|role| role.account.clone());
        let (mut all, now) = (self.next_writes.borrow_mut(), Instant::now());
        let next = all.entry((account, store.region.clone())).or_insert(now);
        let start = now.max(*next);
        *next = start + WRITE_GAP;
        sleep_until(start)
    }
}

/// One call, which creates the secret or adds a version.
pub async fn write_to_aws(
    target: &Target<'_>,
    secret: &AwsSecret<'_>,
    token: &Token,
) -> Result<()> {
    let (client, value) = (&secret.client, secret.with_token(target, token)?);
    let version_id = secret.next_version_id(target);
    let Some(arn) = secret.arn() else {
        let request = client
            .create_secret()
            .name(&target.name)
            .secret_string(value)
            .client_request_token(version_id)
            .set_kms_key_id(secret.store.kms_key.clone())
            .set_tags(Some(tag_list(secret.missing_tags(target))));
        let reply = request.send().await;
        reply.map_err(|error| aws_failure(iam::CREATE_SECRET, error))?;
        return Ok(());
    };
    // By ARN, so that a stranger's secret of the same name, made since the read, is out of reach.
    let request = client
        .put_secret_value()
        .secret_id(arn)
        .secret_string(value);
    let Err(error) = request.client_request_token(version_id).send().await else {
        return Ok(());
    };
    let refusal = error.as_service_error();
    let is_quota_full = refusal.is_some_and(|it| it.is_limit_exceeded_exception());
    let failure = aws_failure(iam::PUT_SECRET_VALUE, error);
    if is_quota_full {
        return Err(Failure {
            aws: failure.aws,
            ..Failure::new(Cause::Rejected, QUOTA_FULL)
        });
    }
    Err(failure)
}

pub async fn add_tags(target: &Target<'_>, secret: &AwsSecret<'_>) -> Result<()> {
    let (arn, tags) = (secret.arn().map(Into::into), secret.missing_tags(target));
    let request = secret.client.tag_resource().set_secret_id(arn);
    let reply = request.set_tags(Some(tag_list(tags))).send().await;
    reply.map_err(|error| aws_failure(iam::TAG_SECRET, error))?;
    Ok(())
}

fn tag_list(tags: Pairs) -> Vec<Tag> {
    let tag = |(key, value)| Tag::builder().key(key).value(value).build();
    tags.into_iter().map(tag).collect()
}

pub async fn write_to_cluster(
    target: &Target<'_>,
    read: &KubernetesSecret<'_>,
    token: &Token,
) -> Result<()> {
    let (kube, store, name) = (&read.host.kube, read.store, &target.name);
    let secret = read.with_token(target, token)?;
    let secrets = kube.within::<Secret>(&store.namespace);
    let params = PostParams {
        field_manager: Some("eks-steward-token-refresher".into()),
        ..Default::default()
    };
    if read.exists() {
        let replace = secrets.replace(name, &params, &secret);
        kube.call(right("update", name, store), replace).await?;
        return Ok(());
    }
    let create = secrets.create(&params, &secret);
    let created = kube.call(right("create", name, store), create).await;
    if found(created)?.is_none() {
        let why = format!("there is no namespace {}; create it", store.namespace);
        return Err(Failure::new(Cause::BadConfig, why));
    }
    Ok(())
}
