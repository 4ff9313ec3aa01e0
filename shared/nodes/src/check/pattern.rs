//! Whether an EventBridge rule's pattern matches every event of a kind.
//!
//! It reads lists of plain values, which is all that region.yaml has. It doesn't guess at more.

use serde_json::{Value, json};

/// `Maybe` is for a document that goes beyond the plain forms. "And" is the minimum of several, and
/// "or" the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    Maybe,
    Yes,
}

/// Events that a function acts on.
#[derive(Clone, Copy, Debug)]
pub struct EventKind {
    source: &'static str,
    detail_type: &'static str,
    state: Option<&'static str>,
}

impl EventKind {
    pub const SPOT_WARNING: Self = Self::new("aws.ec2", "EC2 Spot Instance Interruption Warning");
    pub const REBALANCE: Self = Self::new("aws.ec2", "EC2 Instance Rebalance Recommendation");
    pub const TERMINATE_HOOK: Self =
        Self::new("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action");
    /// These include the instances that leave a warm pool.
    pub const LAUNCH: Self = Self::new("aws.autoscaling", "EC2 Instance Launch Successful");

    const fn new(source: &'static str, detail_type: &'static str) -> Self {
        Self {
            source,
            detail_type,
            state: None,
        }
    }

    /// An instance enters this state.
    pub const fn state(state: &'static str) -> Self {
        Self {
            state: Some(state),
            ..Self::new("aws.ec2", "EC2 Instance State-change Notification")
        }
    }

    /// The fields that all such events of an account and region share.
    pub(super) fn common_fields(self, account: &str, region: &str) -> Value {
        json!({
            "account": account,
            "region": region,
            "source": self.source,
            "detail-type": self.detail_type,
            "detail": { "state": self.state },
        })
    }
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.detail_type)?;
        self.state.map_or(Ok(()), |state| write!(f, " for {state}"))
    }
}

/// A test of any field but the `common` ones may match only some of the events.
pub fn pattern_matches(pattern: &Value, common: &Value) -> Match {
    match pattern {
        _ if common.is_null() => Match::Maybe,
        Value::Array(values) if values.contains(common) => Match::Yes,
        // An operator, like `prefix`.
        Value::Array(values) if values.iter().any(Value::is_object) => Match::Maybe,
        Value::Array(_) => Match::No,
        Value::Object(fields) => {
            let each = fields.iter().map(|(key, wanted)| match (&**key, wanted) {
                ("$or", Value::Array(options)) => {
                    let each = options.iter().map(|option| pattern_matches(option, common));
                    each.max().unwrap_or(Match::No)
                }
                _ => pattern_matches(wanted, &common[key]),
            });
            each.min().unwrap_or(Match::Maybe)
        }
        _ => Match::Maybe,
    }
}

#[cfg(test)]
mod tests {
    use super::Match::{Maybe, No, Yes};
    use super::*;

    #[test]
    fn a_pattern_is_evaluated_only_as_far_as_it_is_plain() {
        let stopped = EventKind::state("stopped").common_fields("111122223333", "eu-west-1");
        let either = json!([{"source": ["aws.s3"]}, {"region": ["eu-west-1"]}]);
        for (pattern, expected) in [
            (json!({"source": ["aws.s3", "aws.ec2"]}), Yes),
            (json!({"account": ["111122223333"]}), Yes),
            (json!({ "$or": either }), Yes),
            (json!({"source": ["aws.ec2"], "detail-type": ["Other"]}), No),
            (json!({"detail": {"state": ["terminated"]}}), No),
            (json!({"source": ["aws.s3"], "resources": ["one"]}), No),
            (json!({"source": [{"prefix": "aws."}]}), Maybe),
            (json!({"detail": {"instance-id": ["i-0123abcd"]}}), Maybe),
            (json!(null), Maybe),
        ] {
            assert_eq!(pattern_matches(&pattern, &stopped), expected, "{pattern}");
        }
    }
}
