//! The names of the clusters in each account and region where the config selects by tags.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use aws_sdk_eks::Client;
use jiff::Timestamp;
use steward_core::config::Discovery;
use steward_core::{Result, iam};

use super::connection::REUSE_FOR;
use crate::aws::{Aws, aws_failure, paginate};
use crate::driver::Retry;
use crate::time::Deadline;

/// The last complete list of each discovery, and its time. A partial list would make clusters
/// vanish.
#[derive(Default)]
pub struct ClusterLists(RefCell<HashMap<Discovery, (Timestamp, Vec<String>)>>);

impl ClusterLists {
    /// `None` if this process has never read the complete list.
    pub fn known(&self, discovery: &Discovery) -> Option<Vec<String>> {
        self.0
            .borrow()
            .get(discovery)
            .map(|(_, names)| names.clone())
    }

    pub fn has(&self, discovery: &Discovery) -> bool {
        self.0.borrow().contains_key(discovery)
    }

    /// Lists again unless the list is recent, and returns the names that were not `known`.
    pub async fn refresh(
        &self,
        discovery: &Discovery,
        aws: &Aws,
        now: Timestamp,
        deadline: Deadline,
    ) -> Result<Vec<String>> {
        let listed_at = self.0.borrow().get(discovery).map(|(at, _)| *at);
        if listed_at.is_some_and(|at| now < at + REUSE_FOR) {
            return Ok(Vec::new());
        }
        let known: HashSet<_> = self.known(discovery).into_iter().flatten().collect();
        let mut names = list(discovery, aws, deadline).await?;
        self.0
            .borrow_mut()
            .insert(discovery.clone(), (now, names.clone()));
        names.retain(|name| !known.contains(name));
        Ok(names)
    }
}

/// Each page is retried separately, since a long list might never finish without being throttled.
async fn list(discovery: &Discovery, aws: &Aws, deadline: Deadline) -> Result<Vec<String>> {
    let (region, role) = (&discovery.region, discovery.role.as_ref());
    let mut names = Vec::new();
    paginate(async |token| {
        let page = Retry::until(deadline).while_throttled(async || {
            let client = aws.client(Client::new, region, role).await?;
            let request = client.list_clusters().set_next_token(token.clone());
            let reply = request.send().await;
            reply.map_err(|error| aws_failure(iam::LIST_CLUSTERS, error))
        });
        let page = page.await?;
        names.extend(page.clusters.unwrap_or_default());
        Ok(page.next_token)
    })
    .await?;
    Ok(names)
}
