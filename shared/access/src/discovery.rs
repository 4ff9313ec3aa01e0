//! The names of the clusters in each account and region where the config selects by tags.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use steward_core::Result;
use steward_core::config::Discovery;

use crate::aws::Aws;
use crate::connection::REUSE_FOR;
use crate::deadline::Deadline;
use crate::eks;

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
        let mut names = eks::list(discovery, aws, deadline).await?;
        self.0
            .borrow_mut()
            .insert(discovery.clone(), (now, names.clone()));
        names.retain(|name| !known.contains(name));
        Ok(names)
    }
}
