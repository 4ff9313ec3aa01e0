//! Sets when messages come back. Sending new ones instead would trip Lambda's loop detection.

use std::time::Duration;

use aws_lambda_events::sqs::SqsMessage;
use aws_sdk_sqs::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::types::ChangeMessageVisibilityBatchRequestEntry as Entry;
use steward_access::aws::{Aws, SdkConfig, aws_failure, public_url};
use steward_access::driver::Retry;
use steward_access::time::{Deadline, RESERVE};
use steward_core::names::{Arn, Region};
use steward_core::{Cause, Failure, Result, iam};

/// The most that one call takes.
const MAX_BATCH: usize = 10;
/// SQS answers in milliseconds. A message that is not rescheduled is hidden for three minutes,
/// which is longer than a Spot warning, so an attempt that hangs is soon made again.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(1);
/// After this the reply matters more: it is what deletes the batch's other messages.
const TRY_FOR: Duration = Duration::from_secs(10);

/// Has each message delivered again after its delay. It may run after the deadline, in the reserve.
pub async fn deliver_again(
    aws: &Aws,
    messages: &[(&SqsMessage, Duration)],
    deadline: Deadline,
) -> Result<()> {
    let source = messages
        .first()
        .and_then(|(record, _)| record.event_source_arn.as_deref());
    let Some(queue) = source.and_then(Arn::parse) else {
        return Ok(());
    };
    let url = queue_url(&aws.home, &queue)?;
    let deadline = Deadline::after(TRY_FOR.min(deadline.time_left() + RESERVE * 2 / 3));
    for messages in messages.chunks(MAX_BATCH) {
        Retry::until(deadline)
            .while_throttled(async || change_visibility(aws, &url, messages).await)
            .await?;
    }
    Ok(())
}

/// A record names its queue by ARN, and the API wants its URL.
fn queue_url(region: &Region, queue: &Arn<'_>) -> Result<String> {
    let params = Params::builder().region(region.as_str()).build();
    let params = params.map_err(|_| public_url::unknown(region))?;
    let resolver = DefaultResolver::new();
    let service = public_url::resolved(region, resolver.resolve_endpoint(&params))?;
    Ok(format!("{service}/{}/{}", queue.account, queue.resource))
}

fn short_timeout_client(aws: &SdkConfig) -> aws_sdk_sqs::Client {
    let limits = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_LIMIT);
    let config = aws_sdk_sqs::config::Builder::from(aws).timeout_config(limits.build());
    aws_sdk_sqs::Client::from_conf(config.build())
}

async fn change_visibility(
    aws: &Aws,
    url: &str,
    messages: &[(&SqsMessage, Duration)],
) -> Result<()> {
    let entries = messages
        .iter()
        .enumerate()
        .filter_map(|(id, (record, delay))| {
            // SQS counts whole seconds, and a message that came back at once would use up its
            // receives.
            let seconds = delay.as_millis().div_ceil(1000).try_into().ok()?;
            Entry::builder()
                .id(id.to_string())
                .set_receipt_handle(record.receipt_handle.clone())
                .visibility_timeout(seconds)
                .build()
                .ok()
        });
    let reply = aws
        .client(short_timeout_client, &aws.home, None)
        .await?
        .change_message_visibility_batch()
        .queue_url(url)
        .set_entries(Some(entries.collect()))
        .send()
        .await
        .map_err(|error| aws_failure(iam::CHANGE_MESSAGE_VISIBILITY, error))?;
    match reply.failed().first() {
        None => Ok(()),
        Some(refused) => {
            let why = format!(
                "{} answered {}",
                iam::CHANGE_MESSAGE_VISIBILITY.name,
                refused.code()
            );
            Err(Failure::new(Cause::Rejected, why))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queues_url_is_under_its_partitions_suffix() {
        for (partition, region, suffix) in [
            ("aws", "us-east-1", "amazonaws.com"),
            ("aws-cn", "cn-north-1", "amazonaws.com.cn"),
            ("aws-eusc", "eusc-de-east-1", "amazonaws.eu"),
        ] {
            let arn = format!("arn:{partition}:sqs:{region}:111122223333:events");
            let url = queue_url(&region.parse().unwrap(), &Arn::parse(&arn).unwrap());
            let expected = format!("https://sqs.{region}.{suffix}/111122223333/events");
            assert_eq!(url, Ok(expected));
        }
    }
}
