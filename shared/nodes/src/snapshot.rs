//! Reads all that [`placement`](steward_placement) needs to know of a cluster.

use std::borrow::Cow;
use std::fmt::Debug;
use std::marker::PhantomData;

use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSINode, VolumeAttachment};
use kube::Resource;
use kube::api::{ListParams, ObjectMeta};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use steward_access::kube::Kube;
use steward_core::Result;
use steward_core::rights::{self, Right};
use steward_placement::{Builder, Snapshot};

/// A page of pods is then some 5 MB.
const PAGE_SIZE: u32 = 500;

/// Lists every Node, pod and volume of the cluster. Keep it off the path of a termination.
pub async fn read(kube: &Kube) -> Result<Snapshot> {
    let mut all = Builder::default();
    each::<Namespace, _>(kube, rights::LIST_NAMESPACES, |it| all.add_namespace(it)).await?;
    each::<Node, _>(kube, rights::LIST_NODES, |it| all.add_node(it)).await?;
    each::<CSINode, _>(kube, rights::LIST_CSI_NODES, |it| all.add_csi_node(it)).await?;
    each::<PersistentVolume, _>(kube, rights::LIST_VOLUMES, |it| all.add_volume(it)).await?;
    each::<PersistentVolumeClaim, _>(kube, rights::LIST_CLAIMS, |it| all.add_claim(it)).await?;
    each::<VolumeAttachment, _>(kube, rights::LIST_ATTACHMENTS, |it| all.add_attachment(it))
        .await?;
    each::<Pod, _>(kube, rights::LIST_PODS, |it| all.add_pod(it)).await?;
    Ok(all.finish())
}

async fn each<K, Part>(kube: &Kube, right: Right, mut visit: impl FnMut(Part)) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug,
    Part: DeserializeOwned + Clone + Debug,
{
    let params = ListParams::default().limit(PAGE_SIZE);
    let visit = |item: Partial<K, Part>| visit(item.part);
    kube.for_each(right, kube.all(), params, visit).await?;
    Ok(())
}

/// An object of kind `K`, of which only a part is parsed.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent, bound = "Part: DeserializeOwned")]
struct Partial<K, Part> {
    part: Part,
    /// Always empty. `Api` requires it, but a list doesn't read it.
    #[serde(skip)]
    metadata: ObjectMeta,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K: Resource<DynamicType = ()>, Part> Resource for Partial<K, Part> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
