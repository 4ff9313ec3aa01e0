//! VolumeAttachments, which keep a volume attached to a machine, even a dead one.

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::ResourceExt;
use steward_access::kube::Kube;
use steward_core::Result;

use steward_core::instance::InstanceId;
use steward_core::rights::{self, Right};

use crate::index::{Index, Indexed, Key};
use crate::placement::EBS_DRIVERS;
use crate::pods::PodFacts;

/// Where the attacher records the driver's name for the machine.
const NODE_ID_ANNOTATION: &str = "csi.alpha.kubernetes.io/node-id";

/// A VolumeAttachment, reduced to the facts that decisions need.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    /// The object's name, which is a hash.
    pub name: String,
    pub uid: String,
    pub version: String,
    /// The PersistentVolume's name.
    pub volume: String,
    /// The Node's name.
    pub node: String,
    /// For an EBS volume, the instance that it is attached to. This outlives the Node.
    pub instance: Option<InstanceId>,
    /// It has been deleted, which tells the attacher to detach the volume.
    pub detaching: bool,
    /// The attacher has reported neither success nor failure.
    pub attaching: bool,
    /// The API server's time of the latest write to it.
    pub changed: Timestamp,
}

impl From<&VolumeAttachment> for Attachment {
    fn from(object: &VolumeAttachment) -> Self {
        let is_ebs = EBS_DRIVERS.contains(&&*object.spec.attacher);
        let node_id = object
            .annotations()
            .get(NODE_ID_ANNOTATION)
            .filter(|_| is_ebs);
        let volume = object.spec.source.persistent_volume_name.clone();
        let status = object.status.as_ref();
        let writes = object.managed_fields().iter();
        let written = writes.filter_map(|write| Some(write.time.as_ref()?.0));
        Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
            volume: volume.unwrap_or_else(|| object.name_any()),
            node: object.spec.node_name.clone(),
            instance: node_id.and_then(|id| InstanceId::parse(id)),
            detaching: object.metadata.deletion_timestamp.is_some(),
            attaching: status.is_none_or(|it| !it.attached && it.attach_error.is_none()),
            changed: written.max().unwrap_or_default(),
        }
    }
}

impl Indexed for VolumeAttachment {
    const LIST: Right = rights::LIST_ATTACHMENTS;
    const WATCH: Right = rights::WATCH_ATTACHMENTS;

    fn keys(&self) -> Vec<Key> {
        let Attachment { node, instance, .. } = self.into();
        instance
            .map(Key::Instance)
            .into_iter()
            .chain([Key::Node(node)])
            .collect()
    }
}

/// Takes a name from a Node's status, like `kubernetes.io/csi/DRIVER^HANDLE`.
pub(crate) fn is_ebs_volume(name: &str) -> bool {
    let csi = name
        .strip_prefix("kubernetes.io/csi/")
        .and_then(|rest| rest.split_once('^'));
    csi.is_some_and(|(driver, _)| EBS_DRIVERS.contains(&driver))
}

pub async fn get(kube: &Kube, name: &str) -> Result<Option<Attachment>> {
    let object = kube.get(rights::GET_ATTACHMENT, kube.all(), name).await?;
    Ok(object.as_ref().map(Attachment::from))
}

/// The attachments under `key` that were created before `as_of` and still exist, each read again.
pub async fn find(
    kube: &Kube,
    index: &Index<VolumeAttachment>,
    key: &Key,
    as_of: Timestamp,
) -> Result<Vec<Attachment>> {
    index.catch_up(kube, as_of).await?;
    let names = index.names(key);
    let read = try_join_all(names.iter().map(|name| get(kube, name))).await?;
    Ok(read.into_iter().flatten().collect())
}

pub async fn claim(
    kube: &Kube,
    namespace: &str,
    name: &str,
) -> Result<Option<PersistentVolumeClaim>> {
    let claims = kube.within(namespace);
    kube.get(rights::GET_CLAIM, claims, name).await
}

/// The names of the PersistentVolumes that these pods keep attached. A finished pod keeps none.
pub async fn volumes_used_by(
    kube: &Kube,
    pods: impl IntoIterator<Item = &PodFacts>,
) -> Result<Vec<String>> {
    let unfinished = pods.into_iter().filter(|pod| !pod.finished);
    let reads = unfinished.flat_map(|pod| {
        pod.claims
            .iter()
            .map(|name| claim(kube, &pod.namespace, name))
    });
    let claims = try_join_all(reads).await?.into_iter().flatten();
    Ok(claims.filter_map(|claim| claim.spec?.volume_name).collect())
}
