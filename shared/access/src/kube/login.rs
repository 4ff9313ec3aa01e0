//! Explains a 401, which says nothing of whose credential was refused or how to fix that.

use std::rc::Rc;

use steward_core::config::Cluster;
use steward_core::function::Function;
use steward_core::names::Role;

use crate::aws::Aws;

/// Whose credential a client holds.
pub enum Caller {
    /// The function, through the cluster's role or else as itself.
    Iam {
        /// Knows the function's own role.
        aws: Rc<Aws>,
        /// The cluster that is called.
        cluster: Box<Cluster>,
    },
    /// Someone else. Holds the explanation.
    Other(String),
}

impl Caller {
    pub(super) async fn explain_401(&self, function: Function) -> String {
        let (aws, cluster) = match self {
            Self::Other(explanation) => return explanation.clone(),
            Self::Iam { aws, cluster } => (aws, cluster),
        };
        let role = match &cluster.role {
            Some(role) => {
                aws.doubt_session(role);
                Ok(role)
            }
            None => aws.own_role().await,
        };
        match role {
            Ok(role) => unmapped(role, cluster, &format!("eks-steward:{function}")),
            Err(_) => {
                "the cluster answered 401: add an access entry for the function's role".into()
            }
        }
    }
}

/// The fix for a role that a cluster doesn't know, in both authentication modes.
pub fn unmapped(role: &Role, cluster: &Cluster, group: &str) -> String {
    format!(
        "the cluster answered 401: it has no access entry for {arn}. Add one with \
         `aws eks create-access-entry --cluster-name {name} --principal-arn {arn} \
         --kubernetes-groups {group} --region {region}`, or on aws-auth add to mapRoles \
         `- {{rolearn: '{plain}', username: '{group}', groups: ['{group}']}}`",
        name = cluster.name,
        region = cluster.region,
        arn = role.arn,
        plain = role.arn_without_path(),
    )
}
