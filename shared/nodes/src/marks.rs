//! Reads our marks from a Node, and works out the patch that changes them.

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde_json::{Map, Value, json};
use steward_core::marks::{
    DRAINER_ANNOTATION, EXCLUSION_LABEL, Exclusion, Marks, OwnTaint, REMOVER_ANNOTATION,
    TAINT_VALUE, load, store,
};

use crate::wire::{self, Node};

pub fn taint(own: OwnTaint) -> Taint {
    Taint {
        key: own.key().into(),
        value: Some(TAINT_VALUE.into()),
        effect: own.effect().into(),
        time_added: None,
    }
}

fn as_own(found: &wire::Taint) -> Option<OwnTaint> {
    let matches = |own: &OwnTaint| own.key() == found.key && own.effect() == found.effect;
    let has_our_value = found.value.as_deref() == Some(TAINT_VALUE);
    OwnTaint::BARRIERS
        .into_iter()
        .chain([OwnTaint::NotATemplate])
        .find(matches)
        .filter(|_| has_our_value)
}

/// Our marks, and everyone else's taints.
pub(crate) fn read(node: &Node) -> (Marks, Vec<wire::Taint>) {
    let taints = &node.spec.taints;
    let annotation = |key| node.annotations().get(key);
    let remover = annotation(REMOVER_ANNOTATION).map(|text| load(text));
    let drainer = annotation(DRAINER_ANNOTATION).map(|text| load(text));

    let marks = Marks {
        taints: taints.iter().filter_map(as_own).collect(),
        unreadable: remover == Some(None),
        remover: remover.flatten(),
        drainer_unreadable: drainer == Some(None),
        drainer: drainer.flatten(),
        unschedulable: node.spec.unschedulable,
        exclusion: match node.labels().get(EXCLUSION_LABEL) {
            None => Exclusion::None,
            Some(value) if value == TAINT_VALUE => Exclusion::Ours,
            Some(_) => Exclusion::Theirs,
        },
    };
    let others = taints.iter().filter(|taint| as_own(taint).is_none());
    (marks, others.cloned().collect())
}

/// The merge patch that turns the `old` marks into the `new`. It is `None` if nothing would change.
pub(crate) fn patch(old: &Marks, new: &Marks, other_taints: &[wire::Taint]) -> Option<Value> {
    let (mut spec, mut annotations) = (Map::new(), Map::new());
    // The API server allows a key once for each effect, and someone else's taint does the same job.
    let is_duplicate = |own: &Taint| {
        other_taints
            .iter()
            .any(|other| other.key == own.key && other.effect == own.effect)
    };
    let mut own = new.taints.clone();
    own.retain(|own| !is_duplicate(&taint(*own)));
    if own != old.taints {
        let all: Vec<_> = other_taints
            .iter()
            .map(|other| json!(other))
            .chain(own.into_iter().map(|own| json!(taint(own))))
            .collect();
        spec.insert("taints".into(), json!(all));
    }
    if new.unschedulable != old.unschedulable {
        spec.insert("unschedulable".into(), json!(new.unschedulable));
    }
    if new.remover != old.remover {
        let mark = store(new.remover.as_ref());
        annotations.insert(REMOVER_ANNOTATION.into(), json!(mark));
    }
    if new.drainer != old.drainer {
        let mark = store(new.drainer.as_ref());
        annotations.insert(DRAINER_ANNOTATION.into(), json!(mark));
    }
    let mut labels = Map::new();
    if new.exclusion != old.exclusion {
        let value = (new.exclusion == Exclusion::Ours).then_some(TAINT_VALUE);
        labels.insert(EXCLUSION_LABEL.into(), json!(value));
    }
    let is_empty = spec.is_empty() && annotations.is_empty() && labels.is_empty();
    let metadata = json!({ "annotations": annotations, "labels": labels });
    (!is_empty).then(|| json!({ "metadata": metadata, "spec": spec }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(annotations: Value, taints: Value) -> (Marks, Vec<wire::Taint>) {
        let spec = json!({"taints": taints, "unschedulable": true});
        let node = json!({"metadata": {"annotations": annotations}, "spec": spec});
        read(&serde_json::from_value::<Node>(node).unwrap())
    }

    #[test]
    fn format_v1_opens_whole() {
        let remover = concat!(
            r#"{"at":"2026-01-01T00:00:00Z","format":"v1","instance":"i-0123abcd","#,
            r#""launched":"2025-01-01T00:00:00Z","machine":"ec2a","#,
            r#""offBy":"2025-12-31T23:59:58Z","reason":"r","state":"terminated","#,
            r#""step":"held"}"#,
        );
        let drainer = concat!(
            r#"{"at":"2026-01-01T00:00:00Z","expires":"2026-01-01T00:25:00Z","format":"v1","#,
            r#""reason":"r","uncordon":true}"#,
        );
        let marks = node(
            json!({REMOVER_ANNOTATION: remover, DRAINER_ANNOTATION: drainer}),
            json!([]),
        )
        .0;
        assert_eq!(store(marks.remover.as_ref()).unwrap(), remover);
        assert_eq!(store(marks.drainer.as_ref()).unwrap(), drainer);
        assert!(!marks.without_drain().unschedulable);
    }

    #[test]
    fn format_v1_opens_whole_with_the_drainers_optional_keys() {
        let drainer = concat!(
            r#"{"advisory":"maintenance","at":"2026-01-01T00:00:00Z","boot":"b","#,
            r#""expires":"2026-01-01T08:00:00Z","format":"v1","reason":"r","uncordon":true}"#,
        );
        let marks = node(json!({DRAINER_ANNOTATION: drainer}), json!([])).0;
        assert_eq!(store(marks.drainer.as_ref()).unwrap(), drainer);
    }

    #[test]
    fn a_later_format_is_unreadable_rather_than_absent() {
        assert!(
            node(json!({REMOVER_ANNOTATION: r#"{"format":"v2"}"#}), json!([]))
                .0
                .unreadable
        );
        assert!(
            node(json!({DRAINER_ANNOTATION: r#"{"format":"v2"}"#}), json!([]))
                .0
                .drainer_unreadable
        );
    }

    #[test]
    fn a_mark_with_a_date_too_late_to_count_from_is_unreadable() {
        for at in ["9999-12-30T00:00:00Z", "9999-12-31T23:59:59Z"] {
            let mark = json!({
                "format": "v1", "at": at, "expires": "2026-01-01T00:25:00Z",
                "reason": "r", "uncordon": true,
            });
            let marks = node(json!({DRAINER_ANNOTATION: mark.to_string()}), json!([])).0;
            assert!(marks.drainer_unreadable, "{at}");
        }
    }

    #[test]
    fn another_partys_taint_is_written_back_as_it_was() {
        let theirs =
            json!({"key": "k", "effect": "NoExecute", "timeAdded": "9999-12-31T23:59:59Z"});
        let (marks, others) = node(json!({}), json!([theirs]));
        let fenced = Marks {
            taints: [OwnTaint::OutOfService].into(),
            ..marks.clone()
        };
        assert_eq!(
            patch(&marks, &fenced, &others).unwrap()["spec"]["taints"][0],
            theirs
        );
    }

    #[test]
    fn an_operators_own_out_of_service_taint_is_neither_doubled_nor_lifted() {
        let key = "node.kubernetes.io/out-of-service";
        let theirs = json!([{"key": key, "value": "manual", "effect": "NoSchedule"}]);
        let (marks, others) = node(json!({}), theirs);
        for taints in [[OwnTaint::OutOfService].into(), [].into()] {
            let wanted = Marks {
                taints,
                ..marks.clone()
            };
            assert_eq!(patch(&marks, &wanted, &others), None);
        }
    }
}
