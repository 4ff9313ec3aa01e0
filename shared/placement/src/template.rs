//! The scheduling rules of a pod's spec, which its replacement will have too.

use std::rc::Rc;

use k8s_openapi::api::core::v1::{PodAffinityTerm, TopologySpreadConstraint};

use crate::interner::Interner;
use crate::resources::{Amounts, Resources};
use crate::selector::{LabelSelector, NodeSelector, NodeTerm, Operator, Requirement};
use crate::taints::Tolerations;
use crate::wire;

/// Selects pods in the listed namespaces, and in those that `namespace_selector` matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodQuery {
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    /// `None` selects no pod.
    pub selector: Option<LabelSelector>,
}

/// A pod selector, and the label that groups their Nodes into domains.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub pods: PodQuery,
    pub key: String,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub term: Rc<Term>,
    pub max_skew: i64,
    pub min_domains: usize,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    port: i32,
    protocol: String,
    /// `None` is every address.
    address: Option<String>,
}

impl HostPort {
    pub fn any_conflict(ours: &[Self], theirs: &[Self]) -> bool {
        let conflict = |a: &Self, b: &Self| {
            let share_address =
                a.address.is_none() || b.address.is_none() || a.address == b.address;
            a.port == b.port && a.protocol == b.protocol && share_address
        };
        ours.iter().any(|a| theirs.iter().any(|b| conflict(a, b)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Template {
    pub requests: Amounts,
    pub ports: Vec<HostPort>,
    pub priority: i32,
    pub preempts: bool,
    pub tolerations: Rc<Tolerations>,
    /// The node selector and the required node affinity. All must hold.
    pub node_selectors: Rc<[NodeSelector]>,
    pub affinity: Vec<Rc<Term>>,
    pub anti_affinity: Vec<Rc<Term>>,
    pub spread: Vec<Spread>,
    /// Why a replacement could only be on the same Node.
    pub tied_to_node: Option<&'static str>,
    /// A rule of the pod's that is not modelled.
    pub unmodelled: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Templates {
    whole: Interner<Template>,
    terms: Interner<Term>,
    tolerations: Interner<Tolerations>,
    node_selectors: Interner<[NodeSelector]>,
}

impl Templates {
    pub fn of(&mut self, pod: &wire::Pod, resources: &mut Resources) -> Rc<Template> {
        let spec = &pod.spec;
        let tied_to_node = tied_to_node(pod);
        let near = spec.affinity.pod_affinity.iter();
        let near = near.flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
        let apart = spec.affinity.pod_anti_affinity.iter();
        let apart = apart.flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
        let constraints = spec.topology_spread_constraints.iter();
        let required = constraints.filter(|each| each.when_unsatisfiable == "DoNotSchedule");
        let template = Template {
            requests: resources.requests(pod),
            ports: host_ports(spec),
            priority: spec.priority,
            preempts: spec.preemption_policy != "Never",
            tolerations: self
                .tolerations
                .intern(Tolerations(spec.tolerations.clone())),
            // Each pod of a DaemonSet names its Node here, and could then share no template.
            node_selectors: self.node_selectors.intern(match tied_to_node {
                Some(_) => Vec::new(),
                None => node_selectors(spec),
            }),
            affinity: near.flatten().map(|it| self.term(pod, it)).collect(),
            anti_affinity: apart.flatten().map(|it| self.term(pod, it)).collect(),
            spread: required.map(|it| self.spread(pod, it)).collect(),
            tied_to_node,
            unmodelled: unmodelled(pod),
        };
        self.whole.intern(template)
    }

    /// The API server has already merged the term's `matchLabelKeys` into its selector.
    fn term(&mut self, pod: &wire::Pod, term: &PodAffinityTerm) -> Rc<Term> {
        let mut namespaces = term.namespaces.clone().unwrap_or_default();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(pod.metadata.namespace.clone());
        }
        let pods = PodQuery {
            namespaces,
            namespace_selector: term.namespace_selector.as_ref().map(LabelSelector::from),
            selector: term.label_selector.as_ref().map(LabelSelector::from),
        };
        let key = term.topology_key.clone();
        self.terms.intern(Term { pods, key })
    }

    fn spread(&mut self, pod: &wire::Pod, constraint: &TopologySpreadConstraint) -> Spread {
        let mut selector = constraint.label_selector.as_ref().map(LabelSelector::from);
        // The API server merges these only since Kubernetes 1.34. Doing it twice is harmless.
        for key in constraint.match_label_keys.iter().flatten() {
            if let (Some(selector), Some(value)) = (&mut selector, pod.metadata.labels.get(key)) {
                selector
                    .0
                    .push(Requirement::new(key, Operator::In, &[value]));
            }
        }
        let pods = PodQuery {
            namespaces: vec![pod.metadata.namespace.clone()],
            namespace_selector: None,
            // Unlike in an affinity term, an empty selector counts no pod.
            selector: selector.filter(|selector| !selector.0.is_empty()),
        };
        let key = constraint.topology_key.clone();
        Spread {
            term: self.terms.intern(Term { pods, key }),
            max_skew: constraint.max_skew.into(),
            min_domains: constraint.min_domains.unwrap_or(1).unsigned_abs() as usize,
            honors_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}

pub(crate) fn controller(pod: &wire::Pod) -> Option<&wire::Owner> {
    let mut owners = pod.metadata.owner_references.iter();
    owners.find(|owner| owner.controller)
}

fn tied_to_node(pod: &wire::Pod) -> Option<&'static str> {
    let owner = controller(pod).filter(|_| !pod.spec.node_name.is_empty())?;
    // A mirror pod is owned by its Node.
    if matches!(&*owner.kind, "DaemonSet" | "Node") {
        return Some("it is a DaemonSet's or a static pod, which belongs to its Node");
    }
    // The scheduler's binding leaves no managed field, so a manager of `nodeName` created the pod
    // with it. If that was not its controller, the pod was adopted and shows nothing of the template.
    let is_built_in = matches!(&*owner.api_version, "v1" | "apps/v1" | "batch/v1");
    let mut managers = pod.metadata.managed_fields.iter();
    let names_node = managers.any(|it| {
        it.fields_v1.spec.node_name.is_some()
            && (!is_built_in || it.manager == "kube-controller-manager")
    });
    names_node.then_some("its controller sets nodeName, so a replacement bypasses the scheduler")
}

fn unmodelled(pod: &wire::Pod) -> Option<&'static str> {
    let (meta, spec) = (&pod.metadata, &pod.spec);
    let mut managers = meta.managed_fields.iter();
    let rules = [
        (
            !matches!(&*spec.scheduler_name, "" | "default-scheduler"),
            "it uses another scheduler",
        ),
        (!spec.resource_claims.is_empty(), "it has a resource claim"),
        (
            spec.scheduling_group.is_some(),
            "it is scheduled as part of a group",
        ),
        // A gate leaves no trace once it is removed, but Kueue also labels the pods that it gates.
        (
            meta.labels
                .keys()
                .any(|key| key.starts_with("kueue.x-k8s.io/")),
            "Kueue decides when its replacement is scheduled",
        ),
        (
            managers.any(|it| it.subresource == "resize"),
            "it was resized in place, so its replacement's requests are not known",
        ),
        (
            spec.volumes.iter().any(|it| it.ephemeral.is_some()),
            "its replacement needs a new ephemeral volume to be provisioned",
        ),
        (
            spec.volumes.iter().any(|it| it.inline_disk.is_some()),
            "it names a disk without a claim",
        ),
    ];
    rules.into_iter().find(|rule| rule.0).map(|rule| rule.1)
}

fn node_selectors(spec: &wire::PodSpec) -> Vec<NodeSelector> {
    let affinity = spec.affinity.node_affinity.iter();
    let required = affinity.flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
    let mut selectors: Vec<_> = required.map(NodeSelector::from).collect();
    if !spec.node_selector.is_empty() {
        let term = NodeTerm::on_labels(LabelSelector::equal_to(&spec.node_selector).0);
        selectors.push(NodeSelector(vec![term]));
    }
    selectors
}

fn host_ports(spec: &wire::PodSpec) -> Vec<HostPort> {
    let init = spec.init_containers.iter();
    let sidecars = init.filter(|each| each.restart_policy == "Always");
    let ports = sidecars
        .chain(&spec.containers)
        .flat_map(|each| &each.ports);
    let on_host = ports.filter(|port| port.host_port > 0);
    let ports = on_host.map(|port| HostPort {
        port: port.host_port,
        protocol: port.protocol.clone(),
        address: Some(port.host_ip.clone()).filter(|ip| !matches!(&**ip, "" | "0.0.0.0")),
    });
    ports.collect()
}
