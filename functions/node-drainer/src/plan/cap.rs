//! How many Nodes may be drained for notices after which their machines may stay.

use steward_nodes::node::NodeFacts;

use crate::facts::{Headcount, is_schedulable};

/// Counts the Node as cordoned, or says why it must wait.
pub fn admit(count: &mut Headcount, node: &NodeFacts) -> Result<(), String> {
    let mut after = count.clone();
    after.advisory += 1;
    if let Some(alike) = after.schedulable.get_mut(&node.barriers()) {
        *alike = alike.saturating_sub(is_schedulable(node).into());
    }
    within_cap(&after, node)?;
    *count = after;
    Ok(())
}

/// For a count in which the Node is cordoned already.
pub fn within_cap(count: &Headcount, node: &NodeFacts) -> Result<(), String> {
    let (nodes, cap) = (count.nodes, (count.nodes / 10).max(1));
    // Its pods are known to tolerate only its own taints.
    let barriers = node.barriers();
    let mut others = count.schedulable.iter();
    if count.advisory > cap {
        Err(format!(
            "{cap} of the cluster's {nodes} Nodes may be drained ahead of time at once"
        ))
    } else if !others.any(|(theirs, count)| *count > 0 && theirs.is_subset(&barriers)) {
        Err("no schedulable Node would be left for its pods".into())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use steward_nodes::node::Readiness;

    use super::*;

    /// Besides the `schedulable` ones, five have a taint that the candidates lack.
    fn admitted(nodes: usize, schedulable: usize, advisory: usize) -> usize {
        let node = NodeFacts {
            readiness: Readiness::Ready,
            ..Default::default()
        };
        let schedulable = [([].into(), schedulable), (["gpu=".into()].into(), 5)].into();
        let mut count = Headcount {
            nodes,
            schedulable,
            advisory,
        };
        (0..nodes)
            .filter(|_| admit(&mut count, &node).is_ok())
            .count()
    }

    #[test]
    fn a_tenth_and_at_least_one_may_go_but_never_the_last_node_that_can_take_its_pods() {
        assert_eq!(
            [admitted(29, 24, 0), admitted(29, 23, 1), admitted(7, 2, 0)],
            [2, 1, 1]
        );
        assert_eq!([admitted(6, 1, 0), admitted(50, 3, 0)], [0, 2]);
    }
}
