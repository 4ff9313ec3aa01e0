//! The environment variables, which a process reads once.

use super::values::parse_bool;
use crate::function::Function;

/// The variables as given, not yet validated. An empty one counts as unset, except `DRY_RUN`.
pub struct Environment {
    pub function: Function,
    /// `CLUSTERS`: names or ARNs, separated by commas or line breaks.
    pub clusters: String,
    /// `TOKEN_ROLE_ARN`: the role whose token is published by default.
    pub token_role: Option<String>,
    pub dry_run: Option<String>,
    /// `CONFIG`: the document, or `ssm:NAME`.
    pub config: Option<String>,
    /// `STACK`, or else the function's name.
    pub stack: String,
    /// `AWS_LAMBDA_LOG_LEVEL`, or else `RUST_LOG`.
    pub log_level: Option<String>,
}

impl Environment {
    pub fn read(function: Function) -> Self {
        let raw = |name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        // CloudFormation can leave a variable empty, but not unset.
        let set = |name| raw(name).filter(|value| !value.trim().is_empty());
        Self {
            function,
            clusters: set("CLUSTERS").unwrap_or_default(),
            token_role: set("TOKEN_ROLE_ARN"),
            // Here an empty value is more likely a failed substitution, and must not allow
            // writes.
            dry_run: raw("DRY_RUN"),
            config: set("CONFIG"),
            stack: set("STACK")
                .or(set("AWS_LAMBDA_FUNCTION_NAME"))
                .unwrap_or(function.to_string()),
            log_level: set("AWS_LAMBDA_LOG_LEVEL").or(set("RUST_LOG")),
        }
    }

    /// Whether `DRY_RUN` is on. A typo is an error, since reading it as false would allow writes.
    pub fn dry_run(&self) -> Result<bool, String> {
        self.dry_run.as_deref().map_or(Ok(false), parse_bool)
    }
}
