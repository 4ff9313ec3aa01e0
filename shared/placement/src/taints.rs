//! Matches tolerations against taints.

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
