//! The rules that depend on where other pods are: affinity, anti-affinity and spread.

use std::rc::Rc;

use crate::answer::NodeChange;
use crate::cluster::PodInfo;
use crate::node_set::NodeSet;
use crate::scenario::{Counts, PodFilter, Scenario};
use crate::taints;
use crate::template::{Spread, Term};

/// The pods that keep this one out of their domains, by its terms or by theirs.
pub(crate) struct AntiAffinity(Vec<Counts>);

impl AntiAffinity {
    pub fn new(scenario: &Scenario, pod: &PodInfo) -> Self {
        let own = pod.template.anti_affinity.iter().map(|term| {
            let filter = PodFilter::Selected {
                terms: vec![term.clone()],
                with_terminating: true,
            };
            scenario.count(filter, &term.key)
        });
        let against = scenario.index.terms_selecting(scenario.cluster, pod);
        let theirs = against.iter();
        let theirs = theirs.map(|term| scenario.count(PodFilter::Holding(term.clone()), &term.key));
        Self(own.chain(theirs).collect())
    }

    /// The counts that exclude this Node.
    pub fn broken_on(&self, node: usize) -> impl Iterator<Item = &Counts> {
        let counts = self.0.iter();
        counts.filter(move |counts| counts.in_domain_of(node).is_some_and(|count| count > 0))
    }
}

/// The pods that this one must share a domain with. Only a pod that all of its terms select counts.
pub(crate) struct Affinity {
    counts: Vec<Counts>,
    /// No such pod exists and the terms select the pod itself, so it may start the group anywhere.
    pub is_first: bool,
}

impl Affinity {
    pub fn new(scenario: &Scenario, pod: &PodInfo) -> Self {
        let terms = &pod.template.affinity;
        let count = |with_terminating| {
            terms.iter().map(move |term| {
                let filter = PodFilter::Selected {
                    terms: terms.clone(),
                    with_terminating,
                };
                scenario.count(filter, &term.key)
            })
        };
        // A terminating pod can't be relied on to satisfy affinity, but the scheduler counts it
        // until it is deleted.
        Self {
            counts: count(false).collect(),
            is_first: Self::selects(scenario, pod, pod) && count(true).all(|it| it.is_empty()),
        }
    }

    /// Whether `pod` has affinity, and `other` would satisfy it.
    pub fn selects(scenario: &Scenario, pod: &PodInfo, other: &PodInfo) -> bool {
        let terms = &pod.template.affinity;
        let selects = |term: &Rc<Term>| scenario.cluster.selects(&term.pods, other);
        !terms.is_empty() && terms.iter().all(selects)
    }

    /// The counts that exclude this Node.
    pub fn broken_on(&self, node: usize) -> impl Iterator<Item = &Counts> {
        let is_met = |count| count > 0 || self.is_first;
        let counts = self.counts.iter();
        counts.filter(move |counts| !counts.in_domain_of(node).is_some_and(is_met))
    }
}

/// One `DoNotSchedule` constraint.
pub(crate) struct Skew {
    pub term: Rc<Term>,
    pub counts: Counts,
    /// The Nodes whose domains and pods count, before the scenario's Node is removed.
    pub nodes: Rc<NodeSet>,
    /// The domain that no longer counts without the scenario's Node.
    pub dropped: Option<usize>,
    /// There are fewer domains than `minDomains`, so the minimum is taken as zero.
    pub lacks_domains: bool,
    /// How many pods a domain may have above the minimum, before this pod joins it.
    pub allowance: i64,
    minimum: i64,
}

impl Skew {
    pub fn new(scenario: &Scenario, pod: &PodInfo, spread: &Spread) -> Self {
        let (cluster, index, template) = (scenario.cluster, scenario.index, &pod.template);
        let mut nodes = index.all.clone();
        for each in &template.spread {
            nodes.intersect_with(&index.topology(cluster, &each.term.key).labelled);
        }
        if spread.honors_affinity {
            nodes.intersect_with(&index.selected(cluster, &template.node_selectors));
        }
        if spread.honors_taints {
            nodes.intersect_with(&index.tolerated(cluster, &template.tolerations));
        }
        let mut remaining = nodes.clone();
        let is_tainted = spread.honors_taints && !template.tolerations.allow(&[taints::cordon()]);
        let mut absent = &scenario.leaving;
        if scenario.change == NodeChange::Deleted || is_tainted {
            remaining.remove(scenario.node);
            absent = &cluster.nodes[scenario.node].pods;
        }

        let term = spread.term.clone();
        let (nodes, domains) = scenario.domains(nodes, &term.key);
        let filter = PodFilter::Among(term.clone(), nodes.clone());
        let counts = scenario.count_without(absent, filter, &term.key);
        let dropped = counts.own_domain.filter(|&own_domain| {
            nodes.contains(scenario.node) && !counts.topology.overlaps(own_domain, &remaining)
        });
        let lacks_domains = domains - usize::from(dropped.is_some()) < spread.min_domains;
        Self {
            minimum: if lacks_domains {
                0
            } else {
                counts.minimum(domains, dropped)
            },
            allowance: spread.max_skew - i64::from(cluster.selects(&term.pods, pod)),
            term,
            counts,
            nodes,
            dropped,
            lacks_domains,
        }
    }

    /// How many more pods the Node's domain could get and still take this one. Below zero, or
    /// without the label, the Node can't take it.
    pub fn slack(&self, node: usize) -> i64 {
        let count = self.counts.in_domain_of(node);
        count.map_or(-1, |count| self.minimum + self.allowance - count)
    }
}

/// Whether the scenario could make a pending pod schedulable. A scenario frees no resources, so
/// only affinity and spread matter.
pub(crate) fn may_unblock(scenario: &Scenario, pod: &PodInfo) -> bool {
    let (cluster, template) = (scenario.cluster, &pod.template);
    let spread = template.spread.iter().map(|spread| &spread.term);
    let terms = template
        .affinity
        .iter()
        .chain(&template.anti_affinity)
        .chain(spread);
    let is_related = |&id: &usize| {
        let other = &cluster.pods[id];
        let mut theirs = other.template.anti_affinity.iter();
        terms.clone().any(|term| cluster.selects(&term.pods, other))
            || theirs.any(|term| cluster.selects(&term.pods, pod))
    };
    let loses_domain = |spread| Skew::new(scenario, pod, spread).dropped.is_some();
    cluster.nodes[scenario.node].pods.iter().any(is_related)
        || template.spread.iter().any(loses_domain)
}
