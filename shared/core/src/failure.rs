//! One error type for everything that can go wrong outside the process.

use crate::text::truncate;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A message can quote a server, a webhook or a payload, and is repeated for each item that fails.
const MAX_MESSAGE_BYTES: usize = 8192;

/// Why something failed, grouped by what an operator would do about it. The variants' names are
/// published, as a report's `cause` and Lambda's `errorType`, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The config, or something that it names, is wrong.
    BadConfig,
    /// The payload or an event is malformed.
    BadPayload,
    /// IAM refused a call.
    MissingIamRight,
    /// EKS has no such cluster.
    NoSuchCluster,
    /// No connection could be made.
    NoNetworkPath,
    /// A cluster answered 401.
    LoginRefused,
    /// RBAC refused a call.
    MissingRbac,
    /// A destination belongs to someone else.
    NotOurs,
    NotFound,
    /// The object changed between our read and our write.
    Conflict,
    /// The server throttled the call, had an internal error, or never answered.
    Unavailable,
    /// The server understood the request and refused it.
    Rejected,
    /// The invocation's deadline passed.
    OutOfTime,
}

impl Cause {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether the failure is likely to last until someone fixes something.
    pub fn needs_attention(self) -> bool {
        !matches!(
            self,
            Self::NotFound | Self::Conflict | Self::Unavailable | Self::OutOfTime
        )
    }
}

/// A cause, and a message that gives the fix. The message is logged and returned to the caller, so
/// it must never quote a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Code branches on this, never on the message.
    pub cause: Cause,
    pub message: String,
    /// The end of `message`, if [`Self::with_fix`] was used.
    pub fix: Option<Box<str>>,
    /// Set if an AWS service answered with an error.
    pub aws: Option<Box<AwsError>>,
    /// A rate limit rejected the call before the server acted on it.
    pub is_throttle: bool,
    /// The API server could not reach an admission webhook that fails closed.
    pub is_webhook_down: bool,
}

/// An error as an AWS service reported it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AwsError {
    /// Like `ThrottlingException`.
    pub code: Option<String>,
    /// Distinguishes the errors that share one code.
    pub message: Option<String>,
    /// Identifies the call to CloudTrail and AWS Support.
    pub request_id: Option<String>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: truncate(&message.into(), MAX_MESSAGE_BYTES),
            fix: None,
            aws: None,
            is_throttle: false,
            is_webhook_down: false,
        }
    }

    pub fn throttle(message: impl Into<String>) -> Self {
        Self {
            is_throttle: true,
            ..Self::new(Cause::Unavailable, message)
        }
    }

    /// Appends advice to the message, replacing any earlier advice. The `eks-steward` command
    /// prints equal advice once, so it should not name the cluster or the right that is at fault.
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        let fix = fix.into();
        let problem = problem(&self.message, self.fix.as_deref());
        Self {
            message: format!("{problem}. {fix}"),
            fix: Some(fix.into()),
            ..self
        }
    }

    pub fn prefixed(self, what: impl std::fmt::Display) -> Self {
        let message = format!("{what}: {}", self.message);
        Self { message, ..self }
    }

    /// Whether the object has been deleted or changed since it was read.
    pub fn is_outdated(&self) -> bool {
        matches!(self.cause, Cause::NotFound | Cause::Conflict)
    }

    /// Whether RBAC or an admission check denied the call, so that a retry would be denied too.
    pub fn is_denied(&self) -> bool {
        matches!(self.cause, Cause::MissingRbac | Cause::Rejected)
    }

    /// The same, for a caller that won't wait for a webhook that is down.
    pub fn is_denied_for_now(&self) -> bool {
        self.is_denied() || self.is_webhook_down
    }

    /// Whether a retry may succeed without anything being fixed.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.cause,
            Cause::NoNetworkPath | Cause::Unavailable | Cause::OutOfTime
        )
    }
}

/// A message without the `fix` that it ends in.
pub(crate) fn problem<'a>(message: &'a str, fix: Option<&str>) -> &'a str {
    let before_fix = fix.and_then(|fix| message.strip_suffix(fix)?.strip_suffix(". "));
    before_fix.unwrap_or(message)
}

/// The last of an error's sources. The outer layers of a transport error say only "dispatch
/// failure".
pub fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

/// Turns "not found" into `None`. A 401, a 403 or a timeout stays an error.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(failure) if failure.cause == Cause::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let message = Failure::new(Cause::Rejected, "€".repeat(MAX_MESSAGE_BYTES)).message;
        assert!(message.len() <= MAX_MESSAGE_BYTES + "…".len());
        assert!(message.ends_with("€…"));
    }
}
