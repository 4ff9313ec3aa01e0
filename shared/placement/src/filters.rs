//! Which Nodes could take one pod's replacement, if no other pod were placed first.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::answer::{Rule, Why};
use crate::cluster::{Pod, ZONE_LABEL};
use crate::node_set::NodeSet;
use crate::question::{Counts, Question};
use crate::taints;
use crate::template::HostPort;
use crate::topology::{Affinity, AntiAffinity, Skew};

pub(crate) struct Filters<'a> {
    pub question: &'a Question<'a>,
    pub pod: &'a Pod,
    /// The other Nodes that pass the rules that don't depend on other pods.
    pub candidates: NodeSet,
    /// Each resource that the pod needs, and how much.
    pub needs: Vec<(usize, i64)>,
    pub affinity: Affinity,
    pub skews: Vec<Skew>,
    anti_affinity: AntiAffinity,
    /// The Nodes that its volumes and its node affinity allow, its own included.
    suitable: NodeSet,
    ruled_out: Vec<(Rule, usize)>,
}

impl<'a> Filters<'a> {
    pub fn new(question: &'a Question<'a>, pod: &'a Pod) -> Self {
        let (cluster, index, template) = (question.cluster, question.index, &pod.template);
        let spread = template.spread.iter();
        let mut filters = Self {
            question,
            pod,
            candidates: index.all.clone(),
            needs: cluster.needs(pod).iter().collect(),
            affinity: Affinity::new(question, pod),
            skews: spread.map(|it| Skew::new(question, pod, it)).collect(),
            anti_affinity: AntiAffinity::new(question, pod),
            suitable: index.all.clone(),
            ruled_out: Vec::new(),
        };
        filters.candidates.remove(question.node);
        for volume in cluster.volumes_of(pod) {
            let nodes = index.selected(cluster, &volume.node_selectors);
            filters.suitable.keep(&nodes);
            filters.require(&nodes, Rule::Volume(volume.name.to_string()));
        }
        let selected = index.selected(cluster, &template.node_selectors);
        filters.suitable.keep(&selected);
        filters.require(&selected, Rule::NodeAffinity);
        // The scheduler would bind a pod that tolerates these two, but the pod would not start.
        filters.require(&index.ready, Rule::NotReady);
        for driver in cluster.volumes_of(pod).filter_map(|volume| volume.driver) {
            let nodes = index.with_driver(cluster, driver);
            if let Rule::AttachLimit(name) = &cluster.resources.0[driver]
                && nodes.contains(question.node)
            {
                filters.require(&nodes, Rule::NoDriver(name.clone()));
            }
        }
        if !filters.tolerates_cordon() {
            filters.require(&index.uncordoned, Rule::Cordon);
        }
        let tolerated = index.tolerated(cluster, &template.tolerations);
        filters.require(&tolerated, Rule::Taint);
        filters
    }

    pub fn tolerates_cordon(&self) -> bool {
        let tolerations = &self.pod.template.tolerations;
        tolerations.allow(&[taints::cordon()])
    }

    fn require(&mut self, nodes: &NodeSet, rule: Rule) {
        let before = self.candidates.len();
        self.candidates.keep(nodes);
        let excluded = before - self.candidates.len();
        if excluded > 0 {
            self.ruled_out.push((rule, excluded));
        }
    }

    /// The first rule that a candidate breaks, leaving out the spread constraint at `skipped`.
    /// The two rules that another pod's arrival could satisfy come last.
    pub fn broken_on(&self, id: usize, skipped: Option<usize>) -> Option<&'a Rule> {
        let cluster = self.question.cluster;
        let node = &cluster.nodes[id];
        let mut needs = self.needs.iter();
        let mut skews = self.skews.iter().enumerate();
        if let Some(short) = needs.find(|&&(resource, amount)| amount > node.free(resource)) {
            Some(&cluster.resources.0[short.0])
        } else if HostPort::any_clash(&self.pod.template.ports, &node.ports) {
            Some(&Rule::HostPort)
        } else if self.anti_affinity.broken_on(id).next().is_some() {
            Some(&Rule::AntiAffinity)
        } else if self.affinity.broken_on(id).next().is_some() {
            Some(&Rule::PodAffinity)
        } else if skews.any(|(at, skew)| Some(at) != skipped && skew.slack(id) < 0) {
            Some(&Rule::Spread)
        } else {
            None
        }
    }

    /// What excludes each of the other Nodes, or `None` if one of them can take the pod.
    pub fn why_nowhere(&self) -> Option<Why> {
        let mut counts = BTreeMap::new();
        for node in self.candidates.iter() {
            *counts.entry(self.broken_on(node, None)?).or_default() += 1;
        }
        let counts = counts
            .into_iter()
            .map(|(rule, count)| (rule.clone(), count));
        Some(Why {
            ruled_out: self.ruled_out.iter().cloned().chain(counts).collect(),
            zones: self.zones(),
            ..Why::new("no other Node can take it")
        })
    }

    /// The zones in which an empty Node like one of today's would pass every rule.
    fn zones(&self) -> Vec<String> {
        let question = self.question;
        let zones = question
            .index
            .topology(question.cluster, &ZONE_LABEL.into());
        // A new Node is a new domain of the hostname, with no pods. With one Node in each zone, the
        // zone is as fine a label as the hostname, but a new Node shares it.
        let is_shared = |counts: &Counts| {
            !counts.topology.is_per_node() || Rc::ptr_eq(&counts.topology, &zones)
        };
        let would_pass = |node: usize| {
            let mut skews = self.skews.iter();
            !self.anti_affinity.broken_on(node).any(is_shared)
                && self.affinity.broken_on(node).next().is_none()
                && !skews.any(|skew| is_shared(&skew.counts) && skew.slack(node) < 0)
        };
        let mut names: Vec<_> = (zones.domain_by_value.iter())
            .filter(|&(_, &zone)| zones.within(zone, &self.suitable).iter().any(would_pass))
            .map(|(name, _)| name.to_string())
            .collect();
        names.sort();
        names
    }
}
