//! Who a client logs in as, and the explanation of a 401, which by itself says neither whose
//! credential was refused nor how to fix that.

use std::rc::Rc;

use steward_core::config::Cluster;
use steward_core::function::Function;
use steward_core::names::Role;
use steward_core::rights::{READERS_GROUP, group_of};
use steward_core::{Cause, Failure};

use crate::aws::Aws;

const MAP_THE_ROLES: &str = "To add all of a cluster's access entries at once, deploy \
    infra/cloudformation/cluster.yaml in its account and region";

/// Whose credential a client holds.
pub enum Caller {
    /// The function, through the cluster's role or else as itself.
    Iam { aws: Rc<Aws>, cluster: Box<Cluster> },
    /// A reader, with a token that this role has signed.
    Reader {
        role: Box<Role>,
        cluster: Box<Cluster>,
    },
    /// Someone else. Holds the explanation of a 401.
    Other(String),
}

impl Caller {
    pub(super) async fn explain_401(&self, function: Function) -> Failure {
        let (aws, cluster) = match self {
            Self::Other(explanation) => return Failure::new(Cause::LoginRefused, explanation),
            Self::Reader { role, cluster } => return unmapped(role, cluster, READERS_GROUP),
            Self::Iam { aws, cluster } => (aws, cluster),
        };
        let role = match &cluster.role {
            Some(role) => {
                aws.invalidate_session(role);
                Ok(role)
            }
            None => aws.own_role().await,
        };
        match role {
            Ok(role) => unmapped(role, cluster, &group_of(function)),
            Err(_) => {
                let why =
                    "the cluster answered 401: it has no access entry for the function's role";
                Failure::new(Cause::LoginRefused, why).with_fix(MAP_THE_ROLES)
            }
        }
    }
}

/// For a role that the cluster doesn't know. It gives the fix for both authentication modes.
fn unmapped(role: &Role, cluster: &Cluster, group: &str) -> Failure {
    let why = format!(
        "the cluster answered 401: it has no access entry for {arn}. Add one with \
         `aws eks create-access-entry --cluster-name {name} --principal-arn {arn} \
         --kubernetes-groups {group} --region {region}`, or on aws-auth add to mapRoles \
         `- {{rolearn: '{plain}', username: '{group}', groups: ['{group}']}}`",
        name = cluster.name,
        region = cluster.region,
        arn = role.arn,
        plain = role.arn_without_path(),
    );
    Failure::new(Cause::LoginRefused, why).with_fix(MAP_THE_ROLES)
}

/// A user, as the cluster's authenticator gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// Includes the groups that Kubernetes adds.
    pub groups: Vec<String>,
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|it| it == group)
    }

    /// A ServiceAccount's groups are fixed, so it can't be added to a function's group.
    pub fn is_service_account(&self) -> bool {
        self.name.starts_with("system:serviceaccount:")
    }

    /// The name and groups, for finding a mistyped group. The quotes reveal a stray space.
    pub fn describe(&self) -> String {
        let groups = self
            .groups
            .iter()
            .filter(|it| *it != "system:authenticated");
        match &groups.map(|it| format!("{it:?}")).collect::<Vec<_>>()[..] {
            [] => format!("{} in no group", self.name),
            [only] => format!("{} in the group {only}", self.name),
            several => format!("{} in the groups {}", self.name, several.join(", ")),
        }
    }
}
