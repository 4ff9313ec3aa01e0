//! Describes a failed call to an API server, and classifies it by cause.

use kube::core::Status;
use steward_core::function::Function;
use steward_core::rights::{EVICT_POD, Right};
use steward_core::{Cause, Failure};

/// Describes any error but a 401.
pub fn refusal(function: Function, right: Right, status: &Status) -> Failure {
    let Right { verb, resource, .. } = right;
    let cause = match status.code {
        // An admission webhook's 403 has the same reason as RBAC's, so only the message differs.
        403 if status.message.contains(&format!("cannot {verb} resource")) => {
            return right.missing(function, "");
        }
        // A proxy's 404 page has no such reason, and says nothing about the object.
        404 if status.reason == "NotFound" => Cause::NotFound,
        409 => Cause::Conflict,
        404 | 410 | 429 | 500.. => Cause::Unavailable,
        _ => Cause::Rejected,
    };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    // Validation errors and admission webhooks may quote the object that they refuse, so of a
    // Secret only the names of the fields are passed on.
    let (summary, details): (_, Vec<&str>) = match resource {
        "secrets" => (&*status.reason, causes.map(|cause| &*cause.field).collect()),
        _ => (
            &*status.message,
            causes.map(|cause| &*cause.message).collect(),
        ),
    };
    let explanation = [&[summary], &details[..]].concat().join(" ");
    let message = format!("{verb} {resource} answered {}: {explanation}", status.code);
    // To an eviction, a 429 is a disruption budget's answer.
    if status.code == 429 && resource != EVICT_POD.resource {
        return Failure::throttle(message);
    }
    Failure {
        is_webhook_down: status.code == 500 && status.message.contains("failed calling webhook"),
        ..Failure::new(cause, message)
    }
}

pub fn no_answer(cause: Cause, right: Right, why: &str) -> Failure {
    let message = format!("{} {} got no answer: {why}", right.verb, right.resource);
    let failure = Failure::new(cause, message);
    if cause != Cause::NoNetworkPath {
        return failure;
    }
    failure.with_fix(
        "A private endpoint needs the function in its VPC, with port 443 open to the control \
         plane: set SubnetIds and SecurityGroupIds",
    )
}
