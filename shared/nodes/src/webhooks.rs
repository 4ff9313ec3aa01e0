//! The admission webhooks that a new pod must pass, and the pods that serve them. A pod that is
//! replaced while one is down is refused, or starts without what the webhook would have injected.

use std::collections::BTreeMap;

use futures::future::{try_join, try_join_all};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::core::Selector;
use steward_access::kube::Kube;
use steward_core::Result;

use steward_core::rights::{
    GET_SERVICE, LIST_MUTATING_WEBHOOKS, LIST_PODS, LIST_VALIDATING_WEBHOOKS,
};

use crate::pods::PodFacts;
use crate::wire::Pod;

/// A Service behind one or more such webhooks.
#[derive(Clone, Debug, PartialEq)]
pub struct WebhookService {
    /// As `NAMESPACE/NAME`.
    pub name: String,
    /// The pods that it selects. There may be none only if one of its webhooks fails closed.
    pub backends: Vec<PodFacts>,
}

/// Assumes that every webhook's selectors match every pod. Omits a webhook that is served from
/// outside the cluster, or that fails open and has no pod.
pub async fn for_new_pods(kube: &Kube) -> Result<Vec<WebhookService>> {
    let (mutating, validating) = try_join(
        kube.list(LIST_MUTATING_WEBHOOKS, kube.all(), ListParams::default()),
        kube.list(LIST_VALIDATING_WEBHOOKS, kube.all(), ListParams::default()),
    )
    .await?;
    read_all(kube, services(mutating, validating)).await
}

/// Only the mutating webhooks that fail open. While one is down, a pod is created without its
/// changes.
pub async fn injectors(kube: &Kube) -> Result<Vec<WebhookService>> {
    let list = kube.list(LIST_MUTATING_WEBHOOKS, kube.all(), ListParams::default());
    let mut mutating: Vec<MutatingWebhookConfiguration> = list.await?;
    for webhooks in mutating.iter_mut().flat_map(|it| &mut it.webhooks) {
        webhooks.retain(|it| !fails_closed(&it.failure_policy));
    }
    read_all(kube, services(mutating, Vec::new())).await
}

async fn read_all(kube: &Kube, services: BTreeMap<ServiceId, bool>) -> Result<Vec<WebhookService>> {
    let reads = services
        .into_iter()
        .map(|(id, fails_closed)| read(kube, id, fails_closed));
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

fn fails_closed(policy: &Option<String>) -> bool {
    policy.as_deref() != Some("Ignore")
}

/// A Service's namespace and name.
type ServiceId = (String, String);

/// The Services, each with whether it fails closed. A validating webhook that fails open can't harm
/// a pod.
fn services(
    mutating: Vec<MutatingWebhookConfiguration>,
    validating: Vec<ValidatingWebhookConfiguration>,
) -> BTreeMap<ServiceId, bool> {
    let mutating = mutating.into_iter().flat_map(|it| it.webhooks).flatten();
    let mutating =
        mutating.map(|it| (it.rules, it.client_config, fails_closed(&it.failure_policy)));
    let validating = validating.into_iter().flat_map(|it| it.webhooks).flatten();
    let validating =
        validating.map(|it| (it.rules, it.client_config, fails_closed(&it.failure_policy)));
    let mut services = BTreeMap::new();
    for (rules, client, fails_closed) in mutating.chain(validating.filter(|(.., closed)| *closed)) {
        if let Some(service) = client.service
            && rules.iter().flatten().any(admits_new_pods)
        {
            *services
                .entry((service.namespace, service.name))
                .or_default() |= fails_closed;
        }
    }
    services
}

fn admits_new_pods(rule: &RuleWithOperations) -> bool {
    let has = |values: &Option<Vec<String>>, wanted: &[&str]| {
        let mut values = values.iter().flatten();
        values.any(|value| value == "*" || wanted.contains(&&**value))
    };
    has(&rule.operations, &["CREATE"])
        && has(&rule.api_groups, &[""])
        && has(&rule.resources, &["pods", "*/*"])
        && rule.scope.as_deref() != Some("Cluster")
}

async fn read(
    kube: &Kube,
    (namespace, name): ServiceId,
    fails_closed: bool,
) -> Result<Option<WebhookService>> {
    let services = kube.within::<Service>(&namespace);
    let mut backends = Vec::new();
    if let Some(service) = kube.get(GET_SERVICE, services, &name).await? {
        let selector = service.spec.and_then(|spec| spec.selector);
        let Some(selector) = selector.filter(|selector| !selector.is_empty()) else {
            return Ok(None);
        };
        let params = ListParams::default().labels_from(&Selector::from_iter(selector));
        let pods = kube.list(LIST_PODS, kube.within::<Pod>(&namespace), params);
        backends.extend(pods.await?.into_iter().map(PodFacts::from));
    }
    let name = format!("{namespace}/{name}");
    Ok((fails_closed || !backends.is_empty()).then_some(WebhookService { name, backends }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn webhook(change: Value) -> Value {
        let rule = json!({"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]});
        let mut webhook = json!({
            "name": "w", "admissionReviewVersions": [], "sideEffects": "None", "rules": [rule],
            "clientConfig": {"service": {"namespace": "ns", "name": "svc"}},
        });
        webhook
            .as_object_mut()
            .unwrap()
            .extend(change.as_object().unwrap().clone());
        json!([{"metadata": {}, "webhooks": [webhook]}])
    }

    #[test]
    fn only_a_webhook_in_the_cluster_that_can_change_or_refuse_a_new_pod_counts() {
        let rule = |operation, group, resource| json!({"rules": [{"operations": [operation], "apiGroups": [group], "resources": [resource]}]});
        for (change, if_mutating, if_validating) in [
            (json!({}), 1, 1),
            (json!({"failurePolicy": "Ignore"}), 1, 0),
            (
                json!({"clientConfig": {"url": "https://example.com"}}),
                0,
                0,
            ),
            (rule("*", "*", "*/*"), 1, 1),
            (rule("DELETE", "", "pods"), 0, 0),
            (rule("CREATE", "", "pods/exec"), 0, 0),
            (rule("CREATE", "apps", "*"), 0, 0),
        ] {
            let webhook = webhook(change);
            let mutating = services(serde_json::from_value(webhook.clone()).unwrap(), Vec::new());
            let validating = services(Vec::new(), serde_json::from_value(webhook.clone()).unwrap());
            assert_eq!(
                (mutating.len(), validating.len()),
                (if_mutating, if_validating),
                "{webhook}"
            );
        }
    }
}
