//! Lists and describes EKS clusters.

use std::collections::BTreeMap;

use aws_sdk_eks::Client;
use aws_sdk_eks::types::{self, ClusterStatus};
use steward_core::config::{Cluster, Discovery};
use steward_core::failure::found;
use steward_core::names::Arn;
use steward_core::{Cause, Failure, Result};

use crate::aws::{Aws, paginate};
use crate::aws_error::aws_failure;
use crate::deadline::Deadline;
use crate::driver::Retry;
use crate::endpoint::{Endpoint, Login, Lookup, Server, decode_ca};

pub type Tags = BTreeMap<String, String>;

/// Each page is retried separately, since a long list might never finish without being throttled.
pub async fn list(discovery: &Discovery, aws: &Aws, deadline: Deadline) -> Result<Vec<String>> {
    let (region, role) = (&discovery.region, discovery.role.as_ref());
    let mut names = Vec::new();
    paginate(async |token| {
        let page = Retry::until(deadline).while_throttled(async || {
            let client = aws.client(Client::new, region, role).await?;
            let request = client.list_clusters().set_next_token(token.clone());
            let reply = request.send().await;
            reply.map_err(|error| aws_failure("eks:ListClusters", error))
        });
        let page = page.await?;
        names.extend(page.clusters.unwrap_or_default());
        Ok(page.next_token)
    })
    .await?;
    Ok(names)
}

pub async fn describe(cluster: &Cluster, aws: &Aws) -> Result<(Lookup<Endpoint>, Tags)> {
    let (region, role) = (&cluster.region, cluster.role.as_ref());
    let client = aws.client(Client::new, region, role).await?;
    let reply = client.describe_cluster().name(&cluster.name).send().await;
    let reply = found(reply.map_err(|error| aws_failure("eks:DescribeCluster", error)))?;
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
