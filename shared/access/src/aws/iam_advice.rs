//! What to change when IAM refuses a call. The templates grant some rights only for the ARNs in a
//! parameter, so there the fix is that parameter, and not a policy.

use steward_core::{Cause, Failure};

/// A template's parameter that limits a right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// The roles under `clusters`.
    AccessRoleArns,
    /// The roles under `tokens`.
    TokenRoleArns,
    /// The kubeconfigs of self-managed clusters.
    KubeconfigSecretArns,
    /// The secrets that hold tokens.
    SecretNamePrefix,
    /// The keys of any of those secrets, and of the config.
    KmsKeyArns,
    ConfigParameter,
}

impl Parameter {
    fn fix(self) -> String {
        // STS gives the same error whichever of the two policies is at fault.
        let role = |parameter| {
            format!(
                "Add the role to the main stack's {parameter}. If it is there, check that the role \
                 exists and trusts the function's, with the config's `externalId`"
            )
        };
        let which_stack = "of the main stack, or of account.yaml in a further account";
        match self {
            Self::AccessRoleArns => role("AccessRoleArns"),
            Self::TokenRoleArns => role("TokenRoleArns"),
            Self::KubeconfigSecretArns => format!(
                "Add the secret's whole ARN, which ends in six characters that its name lacks, to \
                 the KubeconfigSecretArns {which_stack}"
            ),
            Self::SecretNamePrefix => format!(
                "Give the secret a name that starts with the SecretNamePrefix {which_stack}, or change \
                 that parameter"
            ),
            Self::KmsKeyArns => format!(
                "Add the key's ARN to the KmsKeyArns {which_stack}. If it is there, check that the \
                 key's own policy admits the role"
            ),
            Self::ConfigParameter => "Give the parameter's name to the main stack as \
                ConfigParameter, which also grants the right to read it"
                .into(),
        }
    }

    /// Names this parameter as the fix, if IAM refused a call that it limits. This is for a
    /// caller that knows the call's purpose, which the action's name doesn't show.
    pub fn advise(self, failure: Failure) -> Failure {
        if failure.cause == Cause::MissingIamRight && !is_about_a_key(&failure) {
            return failure.with_fix(self.fix());
        }
        failure
    }
}

/// Secrets Manager and Parameter Store pass a refusal by KMS on as their own.
fn is_about_a_key(failure: &Failure) -> bool {
    let aws_message = failure.aws.as_ref().and_then(|it| it.message.as_deref());
    aws_message.is_some_and(|aws_message| {
        aws_message.contains("Access to KMS") || aws_message.contains("perform: kms:")
    })
}

/// Adds the fix to IAM's refusal of `action`.
pub(crate) fn with_iam_fix(action: &str, mut refusal: Failure) -> Failure {
    let parameter = match action {
        _ if is_about_a_key(&refusal) => Parameter::KmsKeyArns,
        "sts:AssumeRole" => Parameter::AccessRoleArns,
        "ssm:GetParameter" => Parameter::ConfigParameter,
        _ if action.starts_with("secretsmanager:") => Parameter::SecretNamePrefix,
        _ => {
            refusal.message += &format!(". Allow {action} to the calling role");
            return refusal.with_fix(template_fix(action));
        }
    };
    refusal.with_fix(parameter.fix())
}

fn template_fix(action: &str) -> &'static str {
    match action {
        "ec2:DescribeInstanceAttribute" | "ec2:StopInstances" | "ec2:TerminateInstances" => {
            "The templates grant that only for the instances of EKS clusters. For a self-managed \
             one, tag its instances and deploy infra/cloudformation/heal-self-managed.yaml"
        }
        _ => {
            "Deploy this release's template.yaml, and its account.yaml in each further account. If \
             they are current, look for a service control policy or a permissions boundary"
        }
    }
}

#[cfg(test)]
mod tests {
    use steward_core::failure::AwsError;

    use super::*;

    fn refused(action: &str, aws_message: &str) -> Failure {
        let aws = AwsError {
            message: Some(aws_message.into()),
            ..AwsError::default()
        };
        let refusal = Failure {
            aws: Some(aws.into()),
            ..Failure::new(Cause::MissingIamRight, "refused")
        };
        with_iam_fix(action, refusal)
    }

    #[test]
    fn a_refusal_names_the_parameter_that_limits_the_call() {
        let get_secret = "secretsmanager:GetSecretValue";
        for (action, aws_message, words) in [
            ("sts:AssumeRole", "", "AccessRoleArns"),
            ("ssm:GetParameter", "", "ConfigParameter"),
            ("ssm:GetParameter", "to perform: kms:Decrypt", "KmsKeyArns"),
            (get_secret, "on secret:kms-admin", "SecretNamePrefix"),
            (get_secret, "Access to KMS is not allowed", "KmsKeyArns"),
            ("ec2:StopInstances", "", "heal-self-managed.yaml"),
            ("ec2:DescribeInstances", "", "account.yaml"),
        ] {
            let fix = refused(action, aws_message).fix.unwrap();
            assert!(fix.contains(words) && !fix.contains(action), "{fix}");
        }
    }

    #[test]
    fn a_caller_can_name_another_parameter_but_not_for_a_key_or_an_outage() {
        let advised = |failure| Parameter::KubeconfigSecretArns.advise(failure).message;
        let secret = |aws_message| advised(refused("secretsmanager:GetSecretValue", aws_message));
        assert!(secret("").contains("KubeconfigSecretArns") && !secret("").contains("Prefix"));
        assert!(secret("Access to KMS is not allowed").contains("KmsKeyArns"));
        assert_eq!(advised(Failure::throttle("slow down")), "slow down");
    }
}
