//! The cluster as it would be once a Node's pods have left it.

use std::collections::HashMap;
use std::rc::Rc;

use crate::answer::NodeFate;
use crate::cluster::{Cluster, Phase, Pod};
use crate::index::{Index, Memo, Topology};
use crate::node_set::NodeSet;
use crate::template::Term;

/// Which pods to count.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Census {
    /// Those that have this anti-affinity term.
    Holding(Rc<Term>),
    /// Those that all of the terms select, on any Node.
    Selected {
        terms: Vec<Rc<Term>>,
        with_terminating: bool,
    },
    /// Those that the term selects on these Nodes, unless they are terminating.
    Among(Rc<Term>, Rc<NodeSet>),
}

impl Census {
    fn counts(&self, cluster: &Cluster, pod: &Pod) -> bool {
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

/// A census of the cluster as it is, by domain.
pub(crate) struct Tally {
    by_domain: HashMap<usize, i64>,
    /// The two domains with the fewest pods, of those that have any. A question changes only one.
    lowest: Vec<usize>,
}

/// What questions have in common, so that each is worked out once.
#[derive(Default)]
pub(crate) struct Tallies {
    by_census: Memo<(Census, String), Tally>,
    /// Each set of Nodes, shared, and how many domains of a key it covers.
    domains: Memo<(Rc<NodeSet>, String), (Rc<NodeSet>, usize)>,
}

/// A tally, less the pods that leave.
pub(crate) struct Counts {
    pub topology: Rc<Topology>,
    tally: Rc<Tally>,
    /// The domain of the question's Node.
    pub home: Option<usize>,
    leaving: i64,
}

impl Counts {
    pub fn in_domain(&self, domain: usize) -> i64 {
        let count = self.tally.by_domain.get(&domain).copied().unwrap_or(0);
        count - self.leaving * i64::from(self.home == Some(domain))
    }

    /// In a Node's domain. `None` if the Node lacks the label.
    pub fn beside(&self, node: usize) -> Option<i64> {
        self.topology.domain_of[node].map(|domain| self.in_domain(domain))
    }

    pub fn is_empty(&self) -> bool {
        let mut domains = self.tally.by_domain.keys();
        domains.all(|&domain| self.in_domain(domain) == 0)
    }

    /// The lowest count among the `domains` that the census covers, leaving out `dropped`.
    pub fn minimum(&self, domains: usize, dropped: Option<usize>) -> i64 {
        let by_domain = &self.tally.by_domain;
        let is_dropped_empty = dropped.is_some_and(|domain| !by_domain.contains_key(&domain));
        if by_domain.len() + usize::from(is_dropped_empty) < domains {
            return 0;
        }
        let home = self.home.filter(|home| by_domain.contains_key(home));
        let lowest = self.tally.lowest.iter().copied().chain(home);
        let kept = lowest.filter(|&domain| Some(domain) != dropped);
        kept.map(|domain| self.in_domain(domain)).min().unwrap_or(0)
    }
}

pub(crate) struct Question<'a> {
    pub cluster: &'a Cluster,
    pub index: &'a Index,
    pub tallies: &'a Tallies,
    pub node: usize,
    pub fate: NodeFate,
    /// The Node's pods that will no longer be on it.
    pub leaving: Vec<usize>,
}

impl Question<'_> {
    pub fn count(&self, census: Census, key: &String) -> Counts {
        self.count_without(&self.leaving, census, key)
    }

    /// `absent` are pods of the question's Node.
    pub fn count_without(&self, absent: &[usize], census: Census, key: &String) -> Counts {
        let topology = self.index.topology(self.cluster, key);
        let leaving = absent.iter().map(|&id| &self.cluster.pods[id]);
        let leaving = leaving
            .filter(|pod| census.counts(self.cluster, pod))
            .count();
        let key = (census, key.clone());
        let make = || self.tally(&key.0, &topology);
        Counts {
            tally: self.tallies.by_census.get(&key, make),
            home: topology.domain_of[self.node],
            leaving: leaving as i64,
            topology,
        }
    }

    /// The same Nodes as a shared set, and how many domains of this key they are in.
    pub fn domains(&self, nodes: NodeSet, key: &String) -> (Rc<NodeSet>, usize) {
        let nodes = Rc::new(nodes);
        let shared = self.tallies.domains.get(&(nodes.clone(), key.clone()), || {
            let topology = self.index.topology(self.cluster, key);
            let domains = 0..topology.members.len();
            let count = domains.filter(|&it| topology.overlaps(it, &nodes)).count();
            (nodes.clone(), count)
        });
        (*shared).clone()
    }

    fn tally(&self, census: &Census, topology: &Topology) -> Tally {
        let selected = |term: &Rc<Term>| self.index.pods(self.cluster, &term.pods);
        let candidates = match census {
            Census::Holding(term) => self.index.holders.get(term).cloned(),
            Census::Selected { terms, .. } => terms.first().map(selected),
            Census::Among(term, _) => Some(selected(term)),
        };
        let pods = candidates
            .iter()
            .flatten()
            .map(|&id| &self.cluster.pods[id]);
        let counted = pods.filter(|pod| census.counts(self.cluster, pod));
        let mut by_domain = HashMap::new();
        for domain in counted.filter_map(|pod| topology.domain_of[pod.node?]) {
            *by_domain.entry(domain).or_default() += 1;
        }
        let mut domains: Vec<_> = by_domain.keys().copied().collect();
        domains.sort_unstable_by_key(|domain| by_domain[domain]);
        let lowest = domains.iter().copied().take(2).collect();
        Tally { by_domain, lowest }
    }
}
