//! Which Nodes can reach a PersistentVolume, and whether it is pinned to one of them.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};

use crate::selector::{Labelled, Labels, NodeSelector, NodeTerm, Operator, Requirement};

/// The EBS driver, and EKS Auto Mode's own.
pub const EBS_DRIVERS: [&str; 2] = ["ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com"];

/// Labels that a Node shares with the one that replaces it.
const SHARED_LABELS: [&str; 14] = [
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "node.kubernetes.io/instance-type",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/capacityType",
    "karpenter.sh/nodepool",
    "karpenter.sh/capacity-type",
    "topology.k8s.aws/zone-id",
    "topology.ebs.csi.aws.com/partition",
    "topology.ebs.csi.aws.com/account-id",
    "topology.ebs.csi.aws.com/outpost-id",
];
/// Each driver has its own labels for these.
const SHARED_SUFFIXES: [&str; 2] = ["/zone", "/region"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum VolumeSource {
    Ebs,
    /// `local` or `hostPath`.
    NodeDisk,
    #[default]
    Other,
}

/// A PersistentVolume's required node affinity, and what its source says of where the data is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeAffinity {
    pub(crate) required: Option<NodeSelector>,
    source: VolumeSource,
}

impl VolumeAffinity {
    /// Whether the affinity allows this Node. A volume without one allows every Node.
    pub fn admits(&self, node_name: &str, labels: &Labels) -> bool {
        let mut required = self.required.iter();
        required.all(|selector| selector.admits(node_name, labels))
    }

    /// Whether the affinity may single out a Node. If not, the volume is pinned to none, and there
    /// is no need to list Nodes.
    pub fn may_be_local(&self) -> bool {
        self.source != VolumeSource::Ebs && self.terms().any(singles_out)
    }

    /// Whether only this Node can reach the volume: none of the `others` can, and nor could a new
    /// Node in the same zone.
    pub fn is_pinned_to<'a>(
        &self,
        node: (&str, &Labels),
        others: impl IntoIterator<Item = (&'a str, &'a Labels)>,
    ) -> bool {
        let mut others = others.into_iter();
        self.singles_out(node.0, node.1) && !others.any(|(name, labels)| self.admits(name, labels))
    }

    /// Whether it is a `local` or `hostPath` volume. Its data is then on one machine's disk,
    /// however many Nodes its affinity admits.
    pub fn is_on_node_disk(&self) -> bool {
        self.source == VolumeSource::NodeDisk
    }

    /// Whether erasing this Node's disks may lose the volume's data: it is pinned to the Node, or
    /// [on some Node's disk](Self::is_on_node_disk) and admits this one. A `hostPath` volume
    /// without an affinity admits every Node, and only its pods show where it has been used.
    pub fn may_have_data_on<'a>(
        &self,
        node: (&str, &Labels),
        others: impl IntoIterator<Item = (&'a str, &'a Labels)>,
    ) -> bool {
        (self.is_on_node_disk() && self.admits(node.0, node.1)) || self.is_pinned_to(node, others)
    }

    /// Whether it admits this Node, and only by something that a new Node would not share.
    pub(crate) fn singles_out(&self, name: &str, labels: &impl Labelled) -> bool {
        let mut matching = self.terms().filter(|term| term.admits(name, labels));
        self.may_be_local() && matching.next().is_some_and(singles_out) && matching.all(singles_out)
    }

    fn terms(&self) -> impl Iterator<Item = &NodeTerm> {
        self.required.iter().flat_map(|selector| &selector.0)
    }
}

/// Only `In` can name a Node. A new Node would pass any other operator as this one does.
fn singles_out(term: &NodeTerm) -> bool {
    let is_shared = |each: &Requirement| {
        SHARED_LABELS.contains(&&*each.key)
            || SHARED_SUFFIXES.iter().any(|it| each.key.ends_with(it))
    };
    let mut requirements = term.labels.iter().chain(&term.fields);
    requirements.any(|each| each.operator == Operator::In && !is_shared(each))
}

impl From<&PersistentVolumeSpec> for VolumeAffinity {
    fn from(spec: &PersistentVolumeSpec) -> Self {
        let mut csi = spec.csi.iter();
        let has_ebs_driver = csi.any(|csi| EBS_DRIVERS.contains(&&*csi.driver));
        let source = if has_ebs_driver || spec.aws_elastic_block_store.is_some() {
            VolumeSource::Ebs
        } else if spec.local.is_some() || spec.host_path.is_some() {
            VolumeSource::NodeDisk
        } else {
            VolumeSource::Other
        };
        let affinity = spec.node_affinity.as_ref();
        Self {
            required: affinity.and_then(|it| it.required.as_ref().map(NodeSelector::from)),
            source,
        }
    }
}

impl From<&PersistentVolume> for VolumeAffinity {
    fn from(volume: &PersistentVolume) -> Self {
        volume.spec.as_ref().map(Self::from).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ZONE: &str = "topology.kubernetes.io/zone";
    const ID: &str = "openebs.io/custom-node-unique-id";

    fn volume(mut spec: Value, terms: Value) -> VolumeAffinity {
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": terms}});
        (&serde_json::from_value::<PersistentVolumeSpec>(spec).unwrap()).into()
    }

    fn csi(driver: &str) -> Value {
        json!({"csi": {"driver": driver, "volumeHandle": "h"}})
    }

    fn term(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    fn labels(zone: &str, id: &str) -> Labels {
        [(ZONE.into(), zone.into()), (ID.into(), id.into())].into()
    }

    #[test]
    fn a_volume_is_pinned_if_neither_another_node_nor_a_new_one_would_match() {
        let (own, other) = (labels("a", "1"), labels("b", "2"));
        let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["own"]});
        for (terms, expected) in [
            (json!([term(ID, "In", &["1"])]), true),
            (json!([term(ID, "In", &["1", "gone"])]), true),
            (json!([{"matchFields": [by_name]}]), true),
            (json!([term(ID, "In", &["1"]), {}]), true),
            (json!([term(ID, "In", &["1", "2"])]), false),
            (json!([term(ID, "In", &["gone"])]), false),
            (json!([term(ID, "NotIn", &["2"])]), false),
            (json!([term(ZONE, "In", &["a"])]), false),
            (
                json!([term(ID, "In", &["1"]), term(ZONE, "In", &["a"])]),
                false,
            ),
        ] {
            let volume = volume(csi("local.csi.openebs.io"), terms.clone());
            let is_pinned = volume.is_pinned_to(("own", &own), [("other", &other)]);
            assert_eq!(is_pinned, expected, "{terms}");
        }
    }

    #[test]
    fn only_the_well_known_label_of_a_name_is_shared_with_a_new_node() {
        let may_be_local =
            |key| volume(csi("lvm"), json!([term(key, "In", &["1"])])).may_be_local();
        assert!(may_be_local("lvm.example.com/partition") && may_be_local("example.com/nodegroup"));
        assert!(!may_be_local("eks.amazonaws.com/nodegroup") && !may_be_local("example.com/zone"));
    }

    #[test]
    fn an_ebs_volume_is_never_pinned() {
        let volume = volume(csi(EBS_DRIVERS[0]), json!([term(ID, "In", &["1"])]));
        assert!(!volume.may_be_local());
        assert!(!volume.may_have_data_on(("own", &labels("a", "1")), []));
    }

    #[test]
    fn a_local_volume_may_have_data_on_any_node_that_it_admits() {
        let local = json!({"local": {"path": "/mnt"}});
        let volume = volume(local, json!([term(ZONE, "In", &["a"])]));
        let (own, other) = (labels("a", "1"), labels("a", "2"));
        assert!(!volume.is_pinned_to(("own", &own), [("other", &other)]));
        assert!(volume.may_have_data_on(("own", &own), [("other", &other)]));
        assert!(!volume.may_have_data_on(("far", &labels("b", "3")), []));
    }

    #[test]
    fn every_operator_matches_as_in_kubernetes() {
        for (term, expected) in [
            (term(ID, "Gt", &["4"]), true),
            (term(ID, "Gt", &["5"]), false),
            (term(ID, "Lt", &["10"]), true),
            (term(ZONE, "Lt", &["10"]), false),
            (term(ID, "Exists", &[]), true),
            (term(ID, "DoesNotExist", &[]), false),
            (term("absent", "NotIn", &["5"]), true),
            (json!({}), false),
        ] {
            let admits = volume(json!({}), json!([term])).admits("own", &labels("a", "5"));
            assert_eq!(admits, expected, "{term}");
        }
        assert!(VolumeAffinity::default().admits("own", &Labels::new()));
    }
}
