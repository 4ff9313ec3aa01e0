//! Proves that a pod keeps a Node, wherever the scheduler puts the pods that compete with it.
//!
//! A packing that fits proves nothing, since the scheduler takes pods in its own order and chooses
//! Nodes by score. So each rival gets a weight on each of the pod's Nodes, such that any rivals that
//! together keep the pod off a Node weigh at least 1 there. A rival goes to only one Node. If the
//! rivals' highest weights on some Nodes add up to less than the number of those Nodes, one stays open.

use std::rc::Rc;

use crate::cluster::{Cluster, Phase, Pod};
use crate::filters::Filters;
use crate::index::{Index, Topology};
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
pub(crate) struct Rival {
    pub pod: usize,
    pub count: i64,
    /// Every Node that it may be on in the end. Too many here can only cost a yes.
    pub reach: NodeSet,
    needs: Amounts,
}

impl Rival {
    pub fn new(cluster: &Cluster, index: &Index, id: usize, count: i64) -> Self {
        let pod = &cluster.pods[id];
        let tolerated = index.tolerated(cluster, &pod.template.tolerations);
        let mut reach = tolerated.and(&index.selected(cluster, &pod.template.node_selectors));
        for volume in cluster.volumes_of(pod) {
            // The scheduler ignores the `matchFields` of a volume.
            let mut terms = volume.node_selectors.iter().flat_map(|it| &it.0);
            if terms.all(|term| term.fields.is_empty()) {
                reach.keep(&index.selected(cluster, &volume.node_selectors));
            }
        }
        if pod.template.tied_to_node.is_some() && pod.node.is_some() {
            reach = NodeSet::default();
        }
        if let Phase::Pending {
            nominated: Some(node),
        } = pod.phase
        {
            reach.insert(node);
        }
        Self {
            pod: id,
            count,
            reach,
            needs: cluster.needs(pod),
        }
    }

    /// Whether it could get onto a Node by preempting pods there.
    pub fn may_preempt(&self, cluster: &Cluster, except: Option<usize>) -> bool {
        let template = &cluster.pods[self.pod].template;
        let mut nodes = self.reach.iter().filter(|&node| Some(node) != except);
        nodes.any(|node| cluster.nodes[node].is_open_to_preemption(template))
    }
}

/// How one rival can get in the way of one pod, besides using up resources.
struct Threat<'a> {
    rival: &'a Rival,
    pod: &'a Pod,
    /// The two can't share a Node.
    clashes: bool,
    /// The two can't share a domain of these.
    excludes: Vec<Rc<Topology>>,
    /// For each of the pod's spread constraints, whether the rival counts.
    skews: Vec<bool>,
}

pub(crate) struct Contest<'a> {
    filters: &'a Filters<'a>,
    threats: Vec<Threat<'a>>,
    /// A rival may preempt the pods below this priority, and so make room for any rival.
    top_priority: i32,
}

impl<'a> Contest<'a> {
    pub fn new(filters: &'a Filters<'a>, rivals: Vec<&'a Rival>) -> Self {
        let (cluster, own) = (filters.question.cluster, filters.pod);
        let threats = rivals.into_iter().map(|rival| {
            let pod = &cluster.pods[rival.pod];
            let terms = [(own, pod), (pod, own)].into_iter().flat_map(|(a, b)| {
                let terms = a.template.anti_affinity.iter();
                terms.filter(move |term| cluster.selects(&term.pods, b))
            });
            let (per_node, excludes): (Vec<_>, _) = terms
                .map(|term| filters.question.index.topology(cluster, &term.key))
                .partition(|topology| topology.is_per_node());
            let skews = filters.skews.iter();
            Threat {
                rival,
                pod,
                clashes: !per_node.is_empty()
                    || HostPort::any_clash(&own.template.ports, &pod.template.ports),
                excludes,
                skews: skews
                    .map(|it| cluster.selects(&it.term.pods, pod))
                    .collect(),
            }
        });
        let threats: Vec<_> = threats.collect();
        let templates = threats.iter().map(|threat| &threat.pod.template);
        let priorities = templates.filter(|it| it.preempts).map(|it| it.priority);
        Self {
            filters,
            top_priority: priorities.max().unwrap_or(i32::MIN),
            threats,
        }
    }

    /// Whether a rival would satisfy the pod's affinity.
    pub fn has_partner(&self) -> bool {
        let (question, own) = (self.filters.question, self.filters.pod);
        let mut threats = self.threats.iter();
        threats.any(|threat| Affinity::selects(question, own, threat.pod))
    }

    /// Whether a rival counts for one of the pod's spread constraints.
    pub fn shares_spread(&self) -> bool {
        self.threats.iter().any(|it| it.skews.contains(&true))
    }

    /// A Node that can take the pod now, if some Node is certain to stay open.
    pub fn sure_node(&self) -> Option<usize> {
        // A partner that is placed first decides where the whole group must go.
        if self.filters.affinity.is_first && self.has_partner() {
            return None;
        }
        let mut constraints = 0..self.filters.skews.len();
        self.sure_among(&self.filters.candidates, None)
            .or_else(|| constraints.find_map(|at| self.sure_by_domain(at)))
    }

    fn sure_among(&self, nodes: &NodeSet, skipped: Option<usize>) -> Option<usize> {
        // Starting at the question's Node keeps an audit from passing the same full Nodes each time.
        let nodes = nodes.iter_from(self.filters.question.node);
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
            // A Node that it takes several rivals to close may count for that many.
            let rivals_needed = |weights: &[f64]| 1.0 / weights.iter().copied().fold(0.0, f64::max);
            self.outnumber(seen.iter().cloned(), |_| 1.0)
                .or_else(|| self.outnumber(seen.into_iter(), rivals_needed))
        })
    }

    /// The Node with which the Nodes so far become too many for the rivals to close. Each Node, and
    /// the weights on it, count `worth` times; the proof holds for any such scale.
    fn outnumber(
        &self,
        nodes: impl Iterator<Item = (usize, Vec<f64>)>,
        worth: impl Fn(&[f64]) -> f64,
    ) -> Option<usize> {
        let (mut highest, mut to_close) = (vec![0f64; self.threats.len()], 0.0);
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
        let pairs = self.threats.iter().zip(weights);
        pairs
            .map(|(it, weight)| it.rival.count as f64 * weight)
            .sum()
    }

    /// Each rival's weight on a Node. `None` if rivals could close the Node from elsewhere in its
    /// domain, since one rival could then close several.
    fn weights(&self, id: usize, skipped: Option<usize>) -> Option<Vec<f64>> {
        let node = &self.filters.question.cluster.nodes[id];
        let reaches_domain = |threat: &Threat, topology: &Topology| {
            let domain = topology.domain_of[id];
            domain.is_some_and(|domain| topology.overlaps(domain, &threat.rival.reach))
        };
        let mut weights = Vec::with_capacity(self.threats.len());
        let mut arrivals = Vec::new();
        for (at, threat) in self.threats.iter().enumerate() {
            if threat.excludes.iter().any(|it| reaches_domain(threat, it)) {
                return None;
            }
            let is_nominated = threat.pod.phase
                == Phase::Pending {
                    nominated: Some(id),
                };
            let arrives = threat.rival.reach.contains(id)
                && (is_nominated || node.could_hold(&threat.rival.needs, self.top_priority));
            weights.push(f64::from(arrives && threat.clashes));
            arrivals.extend(arrives.then_some((at, threat)));
        }
        for &(resource, amount) in &self.filters.needs {
            let demand = |threat: &Threat| threat.rival.needs.get(resource);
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
                let demand = |threat: &Threat| threat.skews[at].into();
                weigh(&mut weights, &arrivals, skew.slack(id), demand);
                continue;
            }
            let counted = self.threats.iter().filter(|threat| threat.skews[at]);
            let near = counted.filter(|threat| reaches_domain(threat, topology));
            if near.map(|threat| threat.rival.count).sum::<i64>() > skew.slack(id) {
                return None;
            }
        }
        Some(weights)
    }

    /// A spread constraint always allows its emptiest domain. So the rivals can only stop the pod by
    /// filling every domain where it is sure of a Node, to above the emptiest where it is not.
    fn sure_by_domain(&self, at: usize) -> Option<usize> {
        let skew = &self.filters.skews[at];
        let topology = &skew.counts.topology;
        let counted = self.threats.iter().filter(|threat| threat.skews[at]);
        let rivals: i64 = counted.map(|threat| threat.rival.count).sum();
        if rivals == 0 || topology.members.len() > MAX_DOMAINS {
            return None;
        }
        let (mut sure, mut floor) = (Vec::new(), skew.lacks_domains.then_some(0));
        for domain in 0..topology.members.len() {
            if Some(domain) == skew.dropped || !topology.overlaps(domain, &skew.nodes) {
                continue;
            }
            let count = skew.counts.in_domain(domain);
            match self.sure_among(&topology.within(domain, &self.filters.candidates), Some(at)) {
                Some(node) => sure.push((count, node)),
                None => floor = Some(floor.map_or(count, |floor| count.min(floor))),
            }
        }
        let holds = floor.is_none_or(|floor| {
            let to_fill = |&(count, _): &(i64, _)| (floor + skew.allowance + 1 - count).max(0);
            sure.iter().map(to_fill).sum::<i64>() > rivals
        });
        sure.into_iter().min().filter(|_| holds).map(|it| it.1)
    }
}

/// Raises the weights of the rivals that may arrive, if together they could use more than `slack`.
fn weigh(
    weights: &mut [f64],
    arrivals: &[(usize, &Threat)],
    slack: i64,
    demand: impl Fn(&Threat) -> i64,
) {
    let (mut total, mut largest, mut takers) = (0i64, 0, 0);
    for (_, threat) in arrivals {
        let (demand, count) = (demand(threat), threat.rival.count);
        total = total.saturating_add(demand.saturating_mul(count));
        largest = largest.max(demand);
        takers += count * i64::from(demand > 0);
    }
    if total <= slack {
        return;
    }
    // Two weightings are valid: each rival's share of the slack, or an equal share for each of the
    // fewest rivals that could exceed it. Take the lighter.
    let by_size = |demand: i64| (demand as f64 / (slack as f64 + 1.0)).min(1.0);
    let by_number = 1.0 / (slack / largest + 1) as f64;
    let sizes = arrivals
        .iter()
        .map(|(_, it)| by_size(demand(it)) * it.rival.count as f64);
    let is_size_lighter = sizes.sum::<f64>() < by_number * takers as f64;
    for &(at, threat) in arrivals {
        let weight = match demand(threat) {
            0 => 0.0,
            demand if is_size_lighter => by_size(demand),
            _ => by_number,
        };
        weights[at] = weights[at].max(weight);
    }
}
