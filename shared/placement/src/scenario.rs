//! The cluster as it would be once a Node's pods have left it.

use std::collections::HashMap;
use std::rc::Rc;

use crate::answer::NodeChange;
use crate::cluster::{ClusterState, Phase, PodInfo};
use crate::index::{Cache, ClusterIndex, Topology};
use crate::node_set::NodeSet;
use crate::template::Term;

/// Which pods to count.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum PodFilter {
    /// The pods that have this anti-affinity term.
    Holding(Rc<Term>),
    /// The pods that all of the terms select, on any Node.
    Selected {
        terms: Vec<Rc<Term>>,
        with_terminating: bool,
    },
    /// The pods that the term selects on these Nodes, unless they are terminating.
    Among(Rc<Term>, Rc<NodeSet>),
}

impl PodFilter {
    fn counts(&self, cluster: &ClusterState, pod: &PodInfo) -> bool {
        let is_staying = pod.phase == Phase::Bound;
        match self {
            Self::Holding(term) => pod.template.anti_affinity.contains(term),
            Self::Selected {
                terms,
                with_terminating,
            } => {
                (is_staying || *with_terminating)
                    && terms.iter().all(|term| cluster.selects(&term.pods, pod))
            }
            Self::Among(term, nodes) => {
                is_staying
                    && pod.node.is_some_and(|node| nodes.contains(node))
                    && cluster.selects(&term.pods, pod)
            }
        }
    }
}

/// How many pods match a filter in each domain, in the cluster as it is.
pub(crate) struct DomainCounts {
    by_domain: HashMap<usize, i64>,
    /// The two domains with the fewest pods, of those that have any. A scenario changes only one.
    lowest: Vec<usize>,
}

/// Counts that scenarios share, so that each is computed once.
#[derive(Default)]
pub(crate) struct CountCache {
    by_filter: Cache<(PodFilter, String), DomainCounts>,
    /// Each set of Nodes, shared, and how many domains of a key it covers.
    domains: Cache<(Rc<NodeSet>, String), (Rc<NodeSet>, usize)>,
}

/// [`DomainCounts`], minus the pods that leave in the scenario.
pub(crate) struct Counts {
    pub topology: Rc<Topology>,
    total: Rc<DomainCounts>,
    /// The domain of the scenario's Node.
    pub own_domain: Option<usize>,
    leaving: i64,
}

impl Counts {
    pub fn in_domain(&self, domain: usize) -> i64 {
        let count = self.total.by_domain.get(&domain).copied().unwrap_or(0);
        count - self.leaving * i64::from(self.own_domain == Some(domain))
    }

    /// In a Node's domain. `None` if the Node lacks the label.
    pub fn in_domain_of(&self, node: usize) -> Option<i64> {
        self.topology.domain_of[node].map(|domain| self.in_domain(domain))
    }

    pub fn is_empty(&self) -> bool {
        let mut domains = self.total.by_domain.keys();
        domains.all(|&domain| self.in_domain(domain) == 0)
    }

    /// The lowest count among the `domains` that the filter covers, leaving out `dropped`.
    pub fn minimum(&self, domains: usize, dropped: Option<usize>) -> i64 {
        let by_domain = &self.total.by_domain;
        let is_dropped_empty = dropped.is_some_and(|domain| !by_domain.contains_key(&domain));
        if by_domain.len() + usize::from(is_dropped_empty) < domains {
            return 0;
        }
        let own_domain = self
            .own_domain
            .filter(|own_domain| by_domain.contains_key(own_domain));
        let lowest = self.total.lowest.iter().copied().chain(own_domain);
        let kept = lowest.filter(|&domain| Some(domain) != dropped);
        kept.map(|domain| self.in_domain(domain)).min().unwrap_or(0)
    }
}

pub(crate) struct Scenario<'a> {
    pub cluster: &'a ClusterState,
    pub index: &'a ClusterIndex,
    pub count_cache: &'a CountCache,
    pub node: usize,
    pub change: NodeChange,
    /// The Node's pods that will no longer be on it.
    pub leaving: Vec<usize>,
}

impl Scenario<'_> {
    pub fn count(&self, filter: PodFilter, key: &String) -> Counts {
        self.count_without(&self.leaving, filter, key)
    }

    /// `absent` are pods of the scenario's Node.
    pub fn count_without(&self, absent: &[usize], filter: PodFilter, key: &String) -> Counts {
        let topology = self.index.topology(self.cluster, key);
        let leaving = absent.iter().map(|&id| &self.cluster.pods[id]);
        let leaving = leaving
            .filter(|pod| filter.counts(self.cluster, pod))
            .count();
        let key = (filter, key.clone());
        let make = || self.count_by_domain(&key.0, &topology);
        Counts {
            total: self.count_cache.by_filter.get(&key, make),
            own_domain: topology.domain_of[self.node],
            leaving: leaving as i64,
            topology,
        }
    }

    /// The same Nodes as a shared set, and how many domains of this key they are in.
    pub fn domains(&self, nodes: NodeSet, key: &String) -> (Rc<NodeSet>, usize) {
        let nodes = Rc::new(nodes);
        let shared = self
            .count_cache
            .domains
            .get(&(nodes.clone(), key.clone()), || {
                let topology = self.index.topology(self.cluster, key);
                let domains = 0..topology.members.len();
                let count = domains.filter(|&it| topology.overlaps(it, &nodes)).count();
                (nodes.clone(), count)
            });
        (*shared).clone()
    }

    fn count_by_domain(&self, filter: &PodFilter, topology: &Topology) -> DomainCounts {
        let selected = |term: &Rc<Term>| self.index.pods(self.cluster, &term.pods);
        let candidates = match filter {
            PodFilter::Holding(term) => self.index.holders.get(term).cloned(),
            PodFilter::Selected { terms, .. } => terms.first().map(selected),
            PodFilter::Among(term, _) => Some(selected(term)),
        };
        let pods = candidates
            .iter()
            .flatten()
            .map(|&id| &self.cluster.pods[id]);
        let counted = pods.filter(|pod| filter.counts(self.cluster, pod));
        let mut by_domain = HashMap::new();
        for domain in counted.filter_map(|pod| topology.domain_of[pod.node?]) {
            *by_domain.entry(domain).or_default() += 1;
        }
        let mut domains: Vec<_> = by_domain.keys().copied().collect();
        domains.sort_unstable_by_key(|domain| by_domain[domain]);
        let lowest = domains.iter().copied().take(2).collect();
        DomainCounts { by_domain, lowest }
    }
}
