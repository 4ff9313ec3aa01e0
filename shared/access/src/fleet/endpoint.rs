//! A cluster's address and login, and how they are read from DescribeCluster.

use std::collections::BTreeMap;

use aws_sdk_eks::Client;
use aws_sdk_eks::types::{self, ClusterStatus};
use kube::config::AuthInfo;
use steward_core::config::Cluster;
use steward_core::failure::found;
use steward_core::names::Arn;
use steward_core::{Cause, Failure, Result, iam};

use crate::aws::{Aws, aws_failure};
use crate::kube::config::{Server, decode_ca};

#[derive(Clone)]
pub enum Login {
    /// With a token that the function's IAM role signs.
    Eks {
        /// What the token is signed for: the cluster's name, or on some Outposts its ID.
        audience: String,
    },
    /// With the credential in the cluster's `kubeconfigSecret`.
    Kubeconfig(Box<AuthInfo>),
}

#[derive(Clone)]
pub struct Endpoint {
    /// The cluster's ARN, or for a self-managed one `self-managed:REGION:ACCOUNT:cluster/NAME`.
    pub id: String,
    /// The account of the cluster and its instances.
    pub account: String,
    /// The config's groups that include the cluster.
    pub groups: Vec<String>,
    pub server: Server,
    pub login: Login,
}

/// The result of describing a cluster, or of connecting to it.
#[derive(Clone)]
pub enum Lookup<T> {
    /// The config selects the cluster, and it is ready.
    Active(T),
    /// The cluster is being created or deleted. Holds its status.
    Inactive(String),
    /// Discovery listed the cluster, but it has been deleted or lacks the tags.
    Unselected,
}

pub type Tags = BTreeMap<String, String>;

pub async fn describe_eks(cluster: &Cluster, aws: &Aws) -> Result<(Lookup<Endpoint>, Tags)> {
    let (region, role) = (&cluster.region, cluster.role.as_ref());
    let client = aws.client(Client::new, region, role).await?;
    let reply = client.describe_cluster().name(&cluster.name).send().await;
    let reply = found(reply.map_err(|error| aws_failure(iam::DESCRIBE_CLUSTER, error)))?;
    let Some(mut described) = reply.and_then(|reply| reply.cluster) else {
        let fix = "Check its name and region; a cluster in another account needs a `role`";
        let missing = Failure::new(
            Cause::NoSuchCluster,
            format!("EKS has no cluster {cluster}"),
        );
        return if cluster.listed {
            Err(missing.with_fix(fix))
        } else {
            Ok((Lookup::Unselected, Tags::new()))
        };
    };
    let tags: Tags = described.tags.take().into_iter().flatten().collect();
    let lookup = match cluster.groups_if_selected(&tags) {
        Some(groups) => endpoint(cluster, described, groups)?,
        None => Lookup::Unselected,
    };
    Ok((lookup, tags))
}

fn endpoint(
    cluster: &Cluster,
    described: types::Cluster,
    groups: Vec<String>,
) -> Result<Lookup<Endpoint>> {
    let id = described.arn.unwrap_or_default();
    let account = Arn::parse(&id)
        .map(|arn| arn.account.to_owned())
        .unwrap_or_default();
    if let Some(wanted) = &cluster.account
        && *wanted != account
    {
        let message = format!(
            "these credentials see {id}, not the cluster in {wanted}. Give it a `role` there"
        );
        return Err(Failure::new(Cause::BadConfig, message));
    }
    let status = described.status.unwrap_or(ClusterStatus::Pending);
    let ca = described
        .certificate_authority
        .and_then(|authority| authority.data);
    let (ClusterStatus::Active | ClusterStatus::Updating, Some(url), Some(ca)) =
        (&status, described.endpoint, ca)
    else {
        return Ok(Lookup::Inactive(status.to_string()));
    };
    let ca_pem = decode_ca(&ca).ok_or(Failure::new(
        Cause::Unavailable,
        "EKS returned a CA that is not base64",
    ))?;
    // As in `aws eks update-kubeconfig`: a local cluster on Outposts wants tokens signed for its
    // ID, unless it is of the kind that has etcd instances of its own.
    let outpost = described.outpost_config;
    let outpost_id = outpost
        .filter(|it| it.etcd_instance_type.is_none())
        .and(described.id);
    let audience = outpost_id.unwrap_or(cluster.name.clone());
    let server = Server {
        url,
        ca_pem,
        tls_name: None,
    };
    Ok(Lookup::Active(Endpoint {
        id,
        account,
        groups,
        server,
        login: Login::Eks { audience },
    }))
}
