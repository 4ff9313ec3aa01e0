//! One error type for everything that can go wrong outside the process.

use crate::text::truncate;

/// The result of anything that makes a call, or reads what a user wrote.
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A message can quote a server, a webhook or a payload, and is repeated for each thing that fails.
const MAX_MESSAGE_BYTES: usize = 8192;

/// Why something failed, sorted by what an operator would do about it.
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
    /// The object does not exist.
    NotFound,
    /// The object changed between our read and our write.
    Conflict,
    /// The server throttled the call, had a fault of its own, or took the call and never answered.
    Unavailable,
    /// The server understood the request and said no.
    Rejected,
    /// The invocation's time ran out.
    OutOfTime,
}

impl Cause {
    /// The published name: a report's `cause`, and Lambda's `errorType`.
    pub fn name(self) -> &'static str {
        match self {
            Self::BadConfig => "BadConfig",
            Self::BadPayload => "BadPayload",
            Self::MissingIamRight => "MissingIamRight",
            Self::NoSuchCluster => "NoSuchCluster",
            Self::NoNetworkPath => "NoNetworkPath",
            Self::LoginRefused => "LoginRefused",
            Self::MissingRbac => "MissingRbac",
            Self::NotOurs => "NotOurs",
            Self::NotFound => "NotFound",
            Self::Conflict => "Conflict",
            Self::Unavailable => "Unavailable",
            Self::Rejected => "Rejected",
            Self::OutOfTime => "OutOfTime",
        }
    }

    /// Whether it is likely to last until someone mends something.
    pub fn needs_attention(self) -> bool {
        !matches!(
            self,
            Self::NotFound | Self::Conflict | Self::Unavailable | Self::OutOfTime
        )
    }
}

/// A cause, and a sentence that gives the fix. It is logged and replied, so it never quotes a
/// secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What kind of failure it is. Code decides by this, never by the message.
    pub cause: Cause,
    /// For a person.
    pub message: String,
    /// The end of `message`, if [`Self::with_fix`] gave it one.
    pub fix: Option<Box<str>>,
    /// Set if an AWS service answered with an error.
    pub aws: Option<Box<AwsError>>,
    /// The server turned the call away unread, and asked us to slow down.
    pub is_throttle: bool,
}

/// An AWS service's own account of an error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AwsError {
    /// Like `ThrottlingException`.
    pub code: Option<String>,
    /// In AWS's words, for the errors that share one code.
    pub message: Option<String>,
    /// What CloudTrail and AWS Support know the call by.
    pub request_id: Option<String>,
}

impl Failure {
    /// A failure that no AWS service reported.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: truncate(&message.into(), MAX_MESSAGE_BYTES),
            fix: None,
            aws: None,
            is_throttle: false,
        }
    }

    /// A call that was turned away by a rate limit.
    pub fn throttle(message: impl Into<String>) -> Self {
        Self {
            is_throttle: true,
            ..Self::new(Cause::Unavailable, message)
        }
    }

    /// The same failure, ending in this advice in place of any earlier. The `eks-steward` command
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

    /// The same failure, with `what` it concerns or led to in front of its message.
    pub fn prefixed(self, what: impl std::fmt::Display) -> Self {
        let message = format!("{what}: {}", self.message);
        Self { message, ..self }
    }

    /// Whether the object has gone or changed since it was read.
    pub fn is_outdated(&self) -> bool {
        matches!(self.cause, Cause::NotFound | Cause::Conflict)
    }

    /// Whether the same call may well succeed later with nothing fixed.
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

/// Turns "not found" into `None`. Only the server's own word counts: a 401, a 403 or a time-out
/// stays an error.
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
