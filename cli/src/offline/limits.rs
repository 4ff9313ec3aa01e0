//! AWS's limits on size, which a config would otherwise meet only halfway through a deploy.

use serde_json::json;

use super::config_file::{ConfigFile, Fault};
use super::parameters;

/// The `MaxLength` of the template's `Config`.
const MAX_CONFIG_CHARACTERS: usize = 3000;
const MAX_VARIABLES_BYTES: usize = 4096;
/// Parameter Store's two tiers.
pub const MAX_STANDARD_BYTES: usize = 4096;
pub const MAX_ADVANCED_BYTES: usize = 8192;
/// CloudFormation's limit on the value of a stack's parameter.
const MAX_VALUE_BYTES: usize = 4096;
const MAX_POLICY_CHARACTERS: usize = 6144;
/// The template's `CommonPolicy` without its lists, with a VPC, notifications, one KMS key and
/// long names. A test compares this with the template.
const POLICY_WITHOUT_LISTS: usize = 1600;
const LISTS_IN_POLICY: [&str; 3] = ["AccessRoleArns", "KubeconfigSecretArns", "KmsKeyArns"];

/// What to do with a config that doesn't fit the template's `Config`.
pub fn size_advice(file: &ConfigFile) -> Option<String> {
    let (bytes, variables) = (file.text.len(), variables_bytes(file));
    let is_short = file.text.chars().count() <= MAX_CONFIG_CHARACTERS;
    let advice: &str = match bytes {
        _ if is_short && variables <= MAX_VARIABLES_BYTES => return None,
        ..=MAX_STANDARD_BYTES if is_short => &format!(
            "give it as ConfigParameter: as Config it makes up to {variables} bytes of variables, \
             and Lambda allows {MAX_VARIABLES_BYTES}"
        ),
        ..=MAX_STANDARD_BYTES => "give it as ConfigParameter, since it is too long for Config",
        size if size <= MAX_ADVANCED_BYTES => "give it as ConfigParameter, in the advanced tier",
        _ => "it can't be deployed, since Parameter Store holds 8 KB; drop comments or use tags",
    };
    Some(format!("At {bytes} bytes, {advice}"))
}

/// Lambda measures the variables as JSON, where a quote or a line break takes two bytes. These are
/// node-remover's, which has the most, with the longest names that a role and a queue can have.
fn variables_bytes(file: &ConfigFile) -> usize {
    let (account, region, stack) = (&file.account, &file.region, &file.stack);
    let partition = region.partition();
    let variables = json!({
        "ALARM_TOPIC": "false",
        "CLUSTERS": file.cluster_name.as_deref().unwrap_or_default(),
        "CLUSTER_METRICS": "false",
        "CONFIG": file.text,
        "DRY_RUN": "false",
        "FUNCTION": "node-remover",
        "NOTIFICATIONS": format!("/eks-steward/{stack}/notified"),
        "NOTIFICATION_TOPIC": "false",
        "QUEUE_ARN": format!("arn:{partition}:sqs:{region}:{account}:{}", "q".repeat(80)),
        "RUST_LOG": "debug",
        "STACK": format!("{account}/{region}/{stack}"),
        "TOKEN_ROLE_ARN": format!("arn:{partition}:iam::{account}:role/{}", "r".repeat(64)),
    });
    variables.to_string().len()
}

/// The fault of a config that names more roles, kubeconfigs and keys than the template can hold.
pub fn list_fault(file: &ConfigFile) -> Option<Fault> {
    let lists = parameters::lists(file);
    let in_policy = LISTS_IN_POLICY.iter().filter_map(|name| lists.get(name));
    // Each ARN takes two quotes beside its comma.
    let arns = in_policy.flat_map(|list| list.split_terminator(','));
    let policy = POLICY_WITHOUT_LISTS + arns.map(|arn| arn.len() + 3).sum::<usize>();
    let why = if policy > MAX_POLICY_CHARACTERS {
        format!(
            "template.yaml's managed policy would have up to {policy} characters, and IAM allows \
             {MAX_POLICY_CHARACTERS}"
        )
    } else {
        let (name, list) = lists
            .iter()
            .find(|(_, list)| list.len() > MAX_VALUE_BYTES)?;
        let bytes = list.len();
        format!("{name} would have {bytes} bytes, and CloudFormation allows {MAX_VALUE_BYTES}")
    };
    Some(Fault {
        line: None,
        path: "CONFIG".into(),
        message: format!(
            "{why}. Name fewer roles, kubeconfigs and keys, or divide the clusters between two stacks"
        ),
    })
}
