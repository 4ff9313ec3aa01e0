//! The rules that depend on where other pods are: affinity, anti-affinity and spread.

use std::rc::Rc;

use crate::answer::NodeFate;
use crate::cluster::Pod;
use crate::node_set::NodeSet;
use crate::question::{Census, Counts, Question};
use crate::taints;
use crate::template::{Spread, Term};

/// The pods that keep this one out of their domains, by its terms or by theirs.
pub(crate) struct AntiAffinity(Vec<Counts>);

impl AntiAffinity {
    pub fn new(question: &Question, pod: &Pod) -> Self {
        let own = pod.template.anti_affinity.iter().map(|term| {
            let census = Census::Selected {
                terms: vec![term.clone()],
                with_terminating: true,
            };
            question.count(census, &term.key)
        });
        let against = question.index.terms_against(question.cluster, pod);
        let theirs = against.iter();
        let theirs = theirs.map(|term| question.count(Census::Holding(term.clone()), &term.key));
        Self(own.chain(theirs).collect())
    }

    /// The counts that exclude this Node.
    pub fn broken_on(&self, node: usize) -> impl Iterator<Item = &Counts> {
        let counts = self.0.iter();
        counts.filter(move |counts| counts.beside(node).is_some_and(|count| count > 0))
    }
}

/// The pods that this one must be beside. Only a pod that all of its terms select counts.
pub(crate) struct Affinity {
    counts: Vec<Counts>,
    /// No such pod exists and the terms select the pod itself, so it may start the group anywhere.
    pub is_first: bool,
}

impl Affinity {
    pub fn new(question: &Question, pod: &Pod) -> Self {
        let terms = &pod.template.affinity;
        let count = |with_terminating| {
            terms.iter().map(move |term| {
                let census = Census::Selected {
                    terms: terms.clone(),
                    with_terminating,
                };
                question.count(census, &term.key)
            })
        };
        // A terminating pod is no partner to rely on, but the scheduler sees it until it has gone.
        Self {
            counts: count(false).collect(),
            is_first: Self::selects(question, pod, pod) && count(true).all(|it| it.is_empty()),
        }
    }

    /// Whether `pod` has affinity, and `other` would satisfy it.
    pub fn selects(question: &Question, pod: &Pod, other: &Pod) -> bool {
        let terms = &pod.template.affinity;
        let selects = |term: &Rc<Term>| question.cluster.selects(&term.pods, other);
        !terms.is_empty() && terms.iter().all(selects)
    }

    /// The counts that exclude this Node.
    pub fn broken_on(&self, node: usize) -> impl Iterator<Item = &Counts> {
        let is_met = |count| count > 0 || self.is_first;
        let counts = self.counts.iter();
        counts.filter(move |counts| !counts.beside(node).is_some_and(is_met))
    }
}

/// One `DoNotSchedule` constraint.
pub(crate) struct Skew {
    pub term: Rc<Term>,
    pub counts: Counts,
    /// The Nodes whose domains and pods count, before the question's Node is taken away.
    pub nodes: Rc<NodeSet>,
    /// The domain that ceases to count with the question's Node.
    pub dropped: Option<usize>,
    /// There are fewer domains than `minDomains`, so the minimum is taken as zero.
    pub lacks_domains: bool,
    /// How many pods a domain may have above the minimum, before this pod joins it.
    pub allowance: i64,
    minimum: i64,
}

impl Skew {
    pub fn new(question: &Question, pod: &Pod, spread: &Spread) -> Self {
        let (cluster, index, template) = (question.cluster, question.index, &pod.template);
        let mut nodes = index.all.clone();
        for each in &template.spread {
            nodes.keep(&index.topology(cluster, &each.term.key).labelled);
        }
        if spread.honors_affinity {
            nodes.keep(&index.selected(cluster, &template.node_selectors));
        }
        if spread.honors_taints {
            nodes.keep(&index.tolerated(cluster, &template.tolerations));
        }
        let mut remaining = nodes.clone();
        let is_tainted = spread.honors_taints && !template.tolerations.allow(&[taints::cordon()]);
        let mut absent = &question.leaving;
        if question.fate == NodeFate::Gone || is_tainted {
            remaining.remove(question.node);
            absent = &cluster.nodes[question.node].pods;
        }

        let term = spread.term.clone();
        let (nodes, domains) = question.domains(nodes, &term.key);
        let census = Census::Among(term.clone(), nodes.clone());
        let counts = question.count_without(absent, census, &term.key);
        let dropped = counts.home.filter(|&home| {
            nodes.contains(question.node) && !counts.topology.overlaps(home, &remaining)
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
        let count = self.counts.beside(node);
        count.map_or(-1, |count| self.minimum + self.allowance - count)
    }
}

/// Whether the question's change could let in a pod that has no Node today. It adds no room, so only
/// affinity and spread can.
pub(crate) fn may_unblock(question: &Question, pod: &Pod) -> bool {
    let (cluster, template) = (question.cluster, &pod.template);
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
    let loses_domain = |spread| Skew::new(question, pod, spread).dropped.is_some();
    cluster.nodes[question.node].pods.iter().any(is_related)
        || template.spread.iter().any(loses_domain)
}
