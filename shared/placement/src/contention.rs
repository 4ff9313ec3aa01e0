//! Proves that a pod keeps a Node, wherever the scheduler puts the pods that compete with it.
//!
//! A packing that fits proves nothing, since the scheduler takes pods in its own order and chooses
//! Nodes by score. So each competitor gets a weight on each of the pod's Nodes, such that any
//! competitors that together keep the pod off a Node weigh at least 1 there. A competitor goes to
//! only one Node. If the competitors' highest weights on some Nodes add up to less than the number
//! of those Nodes, one stays open.

use std::rc::Rc;

use crate::cluster::{ClusterState, Phase, PodInfo};
use crate::filters::Filters;
use crate::index::{ClusterIndex, Topology};
use crate::node_set::NodeSet;
use crate::resources::Amounts;
use crate::template::HostPort;
use crate::topology::Affinity;

/// Covers the rounding of sums of weights.
const MARGIN: f64 = 1e-6;
/// How many Nodes to try again, lightest first. It bounds the work, at the cost of some proofs.
const MAX_SORTED: usize = 64;
/// The most domains of a spread constraint that are examined one by one.
const MAX_DOMAINS: usize = 16;

/// Identical pods that the scheduler has yet to place.
pub(crate) struct Competitor {
    pub pod: usize,
    pub count: i64,
    /// Every Node that it may end up on. An extra Node here can only turn `Fits` into `Undecided`.
    pub possible_nodes: NodeSet,
    needs: Amounts,
}

impl Competitor {
    pub fn new(cluster: &ClusterState, index: &ClusterIndex, id: usize, count: i64) -> Self {
        let pod = &cluster.pods[id];
        let tolerated = index.tolerated(cluster, &pod.template.tolerations);
        let mut possible_nodes =
            tolerated.intersection(&index.selected(cluster, &pod.template.node_selectors));
        for volume in cluster.volumes_of(pod) {
            // The scheduler ignores the `matchFields` of a volume.
            let mut terms = volume.node_selectors.iter().flat_map(|it| &it.0);
            if terms.all(|term| term.fields.is_empty()) {
                possible_nodes.intersect_with(&index.selected(cluster, &volume.node_selectors));
            }
        }
        if pod.template.tied_to_node.is_some() && pod.node.is_some() {
            possible_nodes = NodeSet::default();
        }
        if let Phase::Pending {
            nominated: Some(node),
        } = pod.phase
        {
            possible_nodes.insert(node);
        }
        Self {
            pod: id,
            count,
            possible_nodes,
            needs: cluster.needs(pod),
        }
    }

    /// Whether it could get onto a Node by preempting pods there.
    pub fn may_preempt(&self, cluster: &ClusterState, except: Option<usize>) -> bool {
        let template = &cluster.pods[self.pod].template;
        let mut nodes = self
            .possible_nodes
            .iter()
            .filter(|&node| Some(node) != except);
        nodes.any(|node| cluster.nodes[node].is_open_to_preemption(template))
    }
}

/// How one competitor can block one pod, besides using up resources.
struct Interference<'a> {
    competitor: &'a Competitor,
    pod: &'a PodInfo,
    /// The two can't share a Node.
    conflicts: bool,
    /// The two can't share a domain of these.
    excludes: Vec<Rc<Topology>>,
    /// For each of the pod's spread constraints, whether the competitor counts.
    skews: Vec<bool>,
}

pub(crate) struct Contention<'a> {
    filters: &'a Filters<'a>,
    others: Vec<Interference<'a>>,
    /// A competitor may preempt the pods below this priority, and so make room for any competitor.
    top_priority: i32,
}

impl<'a> Contention<'a> {
    pub fn new(filters: &'a Filters<'a>, competitors: Vec<&'a Competitor>) -> Self {
        let (cluster, own) = (filters.scenario.cluster, filters.pod);
        let others = competitors.into_iter().map(|competitor| {
            let pod = &cluster.pods[competitor.pod];
            let terms = [(own, pod), (pod, own)].into_iter().flat_map(|(a, b)| {
                let terms = a.template.anti_affinity.iter();
                terms.filter(move |term| cluster.selects(&term.pods, b))
            });
            let (per_node, excludes): (Vec<_>, _) = terms
                .map(|term| filters.scenario.index.topology(cluster, &term.key))
                .partition(|topology| topology.is_per_node());
            let skews = filters.skews.iter();
            Interference {
                competitor,
                pod,
                conflicts: !per_node.is_empty()
                    || HostPort::any_conflict(&own.template.ports, &pod.template.ports),
                excludes,
                skews: skews
                    .map(|it| cluster.selects(&it.term.pods, pod))
                    .collect(),
            }
        });
        let others: Vec<_> = others.collect();
        let templates = others.iter().map(|other| &other.pod.template);
        let priorities = templates.filter(|it| it.preempts).map(|it| it.priority);
        Self {
            filters,
            top_priority: priorities.max().unwrap_or(i32::MIN),
            others,
        }
    }

    /// Whether a competitor would satisfy the pod's affinity.
    pub fn may_satisfy_affinity(&self) -> bool {
        let (scenario, own) = (self.filters.scenario, self.filters.pod);
        let mut others = self.others.iter();
        others.any(|other| Affinity::selects(scenario, own, other.pod))
    }

    /// Whether a competitor counts for one of the pod's spread constraints.
    pub fn shares_spread(&self) -> bool {
        self.others.iter().any(|it| it.skews.contains(&true))
    }

    /// A Node that can take the pod now, if some Node is certain to stay open.
    pub fn guaranteed_node(&self) -> Option<usize> {
        // A pod of the affinity group that is scheduled first decides where the whole group must
        // go.
        if self.filters.affinity.is_first && self.may_satisfy_affinity() {
            return None;
        }
        let mut constraints = 0..self.filters.skews.len();
        self.guaranteed_among(&self.filters.candidates, None)
            .or_else(|| constraints.find_map(|at| self.guaranteed_by_domain(at)))
    }

    fn guaranteed_among(&self, nodes: &NodeSet, skipped: Option<usize>) -> Option<usize> {
        // Starting at the scenario's Node keeps an audit from scanning the same full Nodes each
        // time.
        let nodes = nodes.iter_from(self.filters.scenario.node);
        let open = nodes.filter(|&node| self.filters.broken_on(node, skipped).is_none());
        let weighed = open.filter_map(|node| Some((node, self.weights(node, skipped)?)));
        let mut seen = Vec::new();
        let weighed = weighed.inspect(|each| {
            if seen.len() < MAX_SORTED {
                seen.push(each.clone());
            }
        });
        self.outnumber(weighed, |_| 1.0).or_else(|| {
            seen.sort_by(|a, b| self.total(&a.1).total_cmp(&self.total(&b.1)));
            // A Node that it takes several competitors to close may count for that many.
            let competitors_needed =
                |weights: &[f64]| 1.0 / weights.iter().copied().fold(0.0, f64::max);
            self.outnumber(seen.iter().cloned(), |_| 1.0)
                .or_else(|| self.outnumber(seen.into_iter(), competitors_needed))
        })
    }

    /// The Node with which the Nodes so far become too many for the competitors to close. Each
    /// Node, and the weights on it, count `worth` times; the proof holds for any such scale.
    fn outnumber(
        &self,
        nodes: impl Iterator<Item = (usize, Vec<f64>)>,
        worth: impl Fn(&[f64]) -> f64,
    ) -> Option<usize> {
        let (mut highest, mut to_close) = (vec![0f64; self.others.len()], 0.0);
        for (node, weights) in nodes {
            if self.total(&weights) + MARGIN < 1.0 {
                return Some(node);
            }
            let worth = worth(&weights);
            to_close += worth;
            for (highest, weight) in highest.iter_mut().zip(&weights) {
                *highest = highest.max(weight * worth);
            }
            if self.total(&highest) + MARGIN < to_close {
                return Some(node);
            }
        }
        None
    }

    fn total(&self, weights: &[f64]) -> f64 {
        let pairs = self.others.iter().zip(weights);
        pairs
            .map(|(it, weight)| it.competitor.count as f64 * weight)
            .sum()
    }

    /// Each competitor's weight on a Node. `None` if competitors could close the Node from
    /// elsewhere in its domain, since one competitor could then close several.
    fn weights(&self, id: usize, skipped: Option<usize>) -> Option<Vec<f64>> {
        let node = &self.filters.scenario.cluster.nodes[id];
        let may_enter_domain = |other: &Interference, topology: &Topology| {
            let domain = topology.domain_of[id];
            domain.is_some_and(|domain| topology.overlaps(domain, &other.competitor.possible_nodes))
        };
        let mut weights = Vec::with_capacity(self.others.len());
        let mut arrivals = Vec::new();
        for (at, other) in self.others.iter().enumerate() {
            if other.excludes.iter().any(|it| may_enter_domain(other, it)) {
                return None;
            }
            let is_nominated = other.pod.phase
                == Phase::Pending {
                    nominated: Some(id),
                };
            let arrives = other.competitor.possible_nodes.contains(id)
                && (is_nominated || node.could_hold(&other.competitor.needs, self.top_priority));
            weights.push(f64::from(arrives && other.conflicts));
            arrivals.extend(arrives.then_some((at, other)));
        }
        for &(resource, amount) in &self.filters.needs {
            let demand = |other: &Interference| other.competitor.needs.get(resource);
            weigh(
                &mut weights,
                &arrivals,
                node.free(resource) - amount,
                demand,
            );
        }
        let skews = self.filters.skews.iter().enumerate();
        for (at, skew) in skews.filter(|&(at, _)| Some(at) != skipped) {
            let topology = &skew.counts.topology;
            if topology.is_per_node() {
                let demand = |other: &Interference| other.skews[at].into();
                weigh(&mut weights, &arrivals, skew.slack(id), demand);
                continue;
            }
            let counted = self.others.iter().filter(|other| other.skews[at]);
            let near = counted.filter(|other| may_enter_domain(other, topology));
            if near.map(|other| other.competitor.count).sum::<i64>() > skew.slack(id) {
                return None;
            }
        }
        Some(weights)
    }

    /// A spread constraint always allows its emptiest domain. So the competitors can only stop the
    /// pod by filling every domain in which a Node is guaranteed, to above the emptiest domain in
    /// which none is.
    fn guaranteed_by_domain(&self, at: usize) -> Option<usize> {
        let skew = &self.filters.skews[at];
        let topology = &skew.counts.topology;
        let counted = self.others.iter().filter(|other| other.skews[at]);
        let competitors: i64 = counted.map(|other| other.competitor.count).sum();
        if competitors == 0 || topology.members.len() > MAX_DOMAINS {
            return None;
        }
        let (mut guaranteed, mut floor) = (Vec::new(), skew.lacks_domains.then_some(0));
        for domain in 0..topology.members.len() {
            if Some(domain) == skew.dropped || !topology.overlaps(domain, &skew.nodes) {
                continue;
            }
            let count = skew.counts.in_domain(domain);
            match self
                .guaranteed_among(&topology.within(domain, &self.filters.candidates), Some(at))
            {
                Some(node) => guaranteed.push((count, node)),
                None => floor = Some(floor.map_or(count, |floor| count.min(floor))),
            }
        }
        let holds = floor.is_none_or(|floor| {
            let to_fill = |&(count, _): &(i64, _)| (floor + skew.allowance + 1 - count).max(0);
            guaranteed.iter().map(to_fill).sum::<i64>() > competitors
        });
        guaranteed
            .into_iter()
            .min()
            .filter(|_| holds)
            .map(|it| it.1)
    }
}

/// Raises the weights of the competitors that may arrive, if together they could use more than
/// `slack`.
fn weigh(
    weights: &mut [f64],
    arrivals: &[(usize, &Interference)],
    slack: i64,
    demand: impl Fn(&Interference) -> i64,
) {
    let (mut total, mut largest, mut consumers) = (0i64, 0, 0);
    for (_, other) in arrivals {
        let (demand, count) = (demand(other), other.competitor.count);
        total = total.saturating_add(demand.saturating_mul(count));
        largest = largest.max(demand);
        consumers += count * i64::from(demand > 0);
    }
    if total <= slack {
        return;
    }
    // Two weightings are valid: each competitor's share of the slack, or an equal share for each of
    // the fewest competitors that could exceed it. Take the lighter.
    let by_size = |demand: i64| (demand as f64 / (slack as f64 + 1.0)).min(1.0);
    let by_number = 1.0 / (slack / largest + 1) as f64;
    let sizes = arrivals
        .iter()
        .map(|(_, it)| by_size(demand(it)) * it.competitor.count as f64);
    let is_size_lighter = sizes.sum::<f64>() < by_number * consumers as f64;
    for &(at, other) in arrivals {
        let weight = match demand(other) {
            0 => 0.0,
            demand if is_size_lighter => by_size(demand),
            _ => by_number,
        };
        weights[at] = weights[at].max(weight);
    }
}
