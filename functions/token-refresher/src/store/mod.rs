//! The stored formats: reads a destination, and says what it would be with a new token. Nothing
//! here writes. Each destination records its owner, and reading one that is not ours fails.

mod content;
mod fields;
pub mod kubernetes;
pub mod secrets_manager;
mod version;

pub use self::content::{Content, Owner};
pub use self::version::VersionCache;
use crate::target::Target;

/// A destination of ours as it was read, whether or not it exists.
pub enum Snapshot<'a> {
    SecretsManager(Box<secrets_manager::AwsSecret<'a>>),
    Kubernetes(Box<kubernetes::KubernetesSecret<'a>>),
}

impl Snapshot<'_> {
    pub fn content(&self, target: &Target<'_>) -> Content {
        match self {
            Self::SecretsManager(secret) => secret.content(target),
            Self::Kubernetes(secret) => secret.content(target),
        }
    }

    pub fn lacks_kms_key(&self) -> bool {
        matches!(self, Self::SecretsManager(secret) if secret.lacks_kms_key())
    }
}
