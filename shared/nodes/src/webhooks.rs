//! The admission webhooks that a new pod must pass, and the pods that serve them. A pod that is
//! replaced while one is down is refused, or starts without what the webhook would have injected.

use std::collections::BTreeSet;

use futures::future::{try_join, try_join_all};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::core::Selector;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::failure::found;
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
    /// The pods that it selects. There is at least one.
    pub backends: Vec<PodFacts>,
}

/// Every webhook's selectors are taken to match every pod. One that is served from outside the
/// cluster, or by no pod at all, is left out: no Node's loss can change it.
pub async fn for_new_pods(kube: &Kube) -> Result<Vec<WebhookService>> {
    let (mutating, validating, all) = (kube.all(), kube.all(), ListParams::default());
    let (mutating, validating) = try_join(
        kube.call(LIST_MUTATING_WEBHOOKS, mutating.list(&all)),
        kube.call(LIST_VALIDATING_WEBHOOKS, validating.list(&all)),
    )
    .await?;
    let services = services(mutating.items, validating.items);
    let reads = services
        .iter()
        .map(|(namespace, name)| read(kube, namespace, name));
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// Each namespace and name once. A validating webhook that fails open does a pod no harm.
fn services(
    mutating: Vec<MutatingWebhookConfiguration>,
    validating: Vec<ValidatingWebhookConfiguration>,
) -> BTreeSet<(String, String)> {
    let mutating = mutating.into_iter().flat_map(|it| it.webhooks).flatten();
    let validating = validating.into_iter().flat_map(|it| it.webhooks).flatten();
    let fail_closed = validating.filter(|it| it.failure_policy.as_deref() != Some("Ignore"));
    let webhooks = mutating
        .map(|it| (it.rules, it.client_config))
        .chain(fail_closed.map(|it| (it.rules, it.client_config)));
    let service = |(rules, client): (Option<Vec<_>>, WebhookClientConfig)| {
        let service = client.service?;
        rules?
            .iter()
            .any(admits_new_pods)
            .then_some((service.namespace, service.name))
    };
    webhooks.filter_map(service).collect()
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

async fn read(kube: &Kube, namespace: &str, name: &str) -> Result<Option<WebhookService>> {
    let services = kube.within::<Service>(namespace);
    let service = found(kube.call(GET_SERVICE, services.get(name)).await)?;
    let selector = service.and_then(|service| service.spec?.selector);
    let Some(selector) = selector.filter(|selector| !selector.is_empty()) else {
        return Ok(None);
    };
    let params = ListParams::default().labels_from(&Selector::from_iter(selector));
    let pods = kube
        .call(LIST_PODS, kube.within::<Pod>(namespace).list(&params))
        .await?;
    let backends: Vec<_> = pods.into_iter().map(PodFacts::from).collect();
    Ok((!backends.is_empty()).then(|| WebhookService {
        name: format!("{namespace}/{name}"),
        backends,
    }))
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
