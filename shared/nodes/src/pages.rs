//! Reads a list a page at a time, so that memory doesn't grow with the cluster.

use std::fmt::Debug;

use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::rights::Right;

/// Calls `visit` with every object, and returns the list's version. `params` gives the page size.
pub async fn for_each<K: Clone + Debug + DeserializeOwned>(
    kube: &Kube,
    right: Right,
    api: Api<K>,
    mut params: ListParams,
    mut visit: impl FnMut(K),
) -> Result<Option<String>> {
    loop {
        let page = kube.call(right, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version);
        }
    }
}
