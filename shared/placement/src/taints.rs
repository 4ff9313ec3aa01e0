//! Matches tolerations against taints.

use std::hash::{Hash, Hasher};

use k8s_openapi::api::core::v1::{Taint, Toleration};

/// Whether this toleration matches this taint. An operator that we don't know matches nothing.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let unset_or = |field, wanted: &str| text(field).is_empty() || text(field) == wanted;
    let value_matches = match text(&toleration.operator) {
        "Exists" => true,
        "" | "Equal" => text(&toleration.value) == text(&taint.value),
        _ => false,
    };
    value_matches
        && unset_or(&toleration.key, &taint.key)
        && unset_or(&toleration.effect, &taint.effect)
}

/// A pod's tolerations, as a key for caches.
#[derive(Debug, PartialEq)]
pub(crate) struct Tolerations(pub Vec<Toleration>);

impl Tolerations {
    /// Whether none of these taints keeps the pod off.
    pub fn allow(&self, taints: &[Taint]) -> bool {
        let mut hard = taints.iter().filter(|it| it.effect != "PreferNoSchedule");
        hard.all(|taint| self.0.iter().any(|each| tolerates(each, taint)))
    }
}

impl Eq for Tolerations {}

impl Hash for Tolerations {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for each in &self.0 {
            (&each.key, &each.value).hash(state);
        }
    }
}

/// The taint that Kubernetes gives to a cordoned Node.
pub fn cordon() -> Taint {
    Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Default::default()
    }
}
