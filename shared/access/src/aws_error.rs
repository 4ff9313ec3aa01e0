//! Sorts the SDK's errors by cause.

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use aws_types::request_id::RequestId;
use steward_core::failure::AwsError;
use steward_core::{Cause, Failure};

/// Describes a failed AWS call. `action` is its IAM name, such as `eks:DescribeCluster`.
pub fn aws_failure<E>(action: &str, error: SdkError<E, HttpResponse>) -> Failure
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    if matches!(
        error,
        SdkError::TimeoutError(_) | SdkError::DispatchFailure(_)
    ) {
        let why = innermost(&error);
        let fix = "In a VPC, the function needs a NAT gateway or an endpoint for this service";
        let message = format!("{action} got no answer: {why}. {fix}");
        return Failure::new(Cause::NoNetworkPath, message);
    }
    let code = error.code().unwrap_or("an unreadable reply");
    let status = error
        .raw_response()
        .map_or(0, |response| response.status().as_u16());
    let is_throttle = status == 429
        || matches!(
            code,
            "Throttling" | "ThrottlingException" | "RequestLimitExceeded"
        );
    let cause = match code {
        _ if code.starts_with("AccessDenied") => Cause::MissingIamRight,
        "UnauthorizedOperation" => Cause::MissingIamRight,
        "ResourceNotFoundException" | "ParameterNotFound" => Cause::NotFound,
        "ResourceExistsException" => Cause::Conflict,
        _ if is_throttle => Cause::Unavailable,
        _ if (400..500).contains(&status) => Cause::Rejected,
        _ => Cause::Unavailable,
    };
    let details = error.message().unwrap_or("no details");
    let mut message = format!("{action} answered {code}: {details}");
    if cause == Cause::MissingIamRight {
        message += &format!(". Allow {action} to the calling role");
    }
    let said = AwsError {
        code: error.code().map(str::to_owned),
        message: error.message().map(str::to_owned),
        request_id: error.request_id().map(str::to_owned),
    };
    Failure {
        aws: Some(said.into()),
        is_throttle,
        ..Failure::new(cause, message)
    }
}

/// The outer layers of a transport error say only "dispatch failure". The last says what happened.
pub(crate) fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}
