//! Whether an event bus's policy lets another account put events on it.

use std::slice;

use serde_json::Value;
use steward_core::names::Arn;

use super::pattern::Match;

/// The one condition that template.yaml sets for an account, and that our events meet.
const SOURCE_KEY: &str = "events:source";

/// `Maybe` if that depends on another condition, such as the account's organization.
pub fn admits(policy: &Value, account: &str) -> Match {
    let best_match = |effect: &str| {
        let statements = as_list(&policy["Statement"]).iter();
        let of_effect = statements.filter(|statement| statement["Effect"] == effect);
        let each = of_effect.map(|statement| covers(statement, account));
        each.max().unwrap_or(Match::No)
    };
    match best_match("Deny") {
        Match::No => best_match("Allow"),
        Match::Maybe | Match::Yes => best_match("Allow").min(Match::Maybe),
    }
}

fn covers(statement: &Value, account: &str) -> Match {
    let is_put = |it: &Value| matches!(it.as_str(), Some("events:PutEvents" | "events:*" | "*"));
    // IAM stores an account's ID as the ARN of its root.
    let is_account = |it: &str| {
        it == "*" || it == account || Arn::parse(it).is_some_and(|arn| arn.account == account)
    };
    let principal = &statement["Principal"];
    let principals = as_list(principal.get("AWS").unwrap_or(principal));
    if !as_list(&statement["Action"]).iter().any(is_put)
        || !principals.iter().filter_map(Value::as_str).any(is_account)
    {
        return Match::No;
    }
    let operators = statement["Condition"].as_object().into_iter().flatten();
    let mut tests = operators.filter_map(|(_, keys)| keys.as_object()).flatten();
    if tests.all(|(key, _)| key == SOURCE_KEY) {
        Match::Yes
    } else {
        Match::Maybe
    }
}

/// In a policy, one value stands for a list with that value alone.
fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(slice::from_ref(value), |it| it)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Match::{Maybe, No, Yes};
    use super::*;

    const ACCOUNT: &str = "111122223333";

    fn statement(effect: &str, principal: Value, key: &str) -> Value {
        json!({
            "Effect": effect,
            "Principal": principal,
            "Action": "events:PutEvents",
            "Condition": { "StringEquals": { key: "it" } },
        })
    }

    #[test]
    fn an_account_is_admitted_by_name_and_maybe_by_its_organization() {
        let root = format!("arn:aws:iam::{ACCOUNT}:root");
        for (principal, key, expected) in [
            (json!({ "AWS": ACCOUNT }), SOURCE_KEY, Yes),
            (json!({ "AWS": ["444455556666", root] }), SOURCE_KEY, Yes),
            (json!({ "AWS": "444455556666" }), SOURCE_KEY, No),
            (json!({ "Service": "s3.amazonaws.com" }), SOURCE_KEY, No),
            (json!("*"), "aws:PrincipalOrgID", Maybe),
            (json!({ "AWS": "*" }), "aws:PrincipalOrgID", Maybe),
        ] {
            let policy = json!({ "Statement": [statement("Allow", principal, key)] });
            assert_eq!(admits(&policy, ACCOUNT), expected, "{policy}");
        }
    }

    #[test]
    fn no_policy_admits_nobody_and_a_denial_makes_it_maybe() {
        let both = ["Allow", "Deny"].map(|effect| statement(effect, json!("*"), SOURCE_KEY));
        assert_eq!(admits(&Value::Null, ACCOUNT), No);
        assert_eq!(admits(&json!({ "Statement": both }), ACCOUNT), Maybe);
    }
}
