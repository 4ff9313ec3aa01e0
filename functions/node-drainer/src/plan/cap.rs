//! How many Nodes may be drained for notices after which their machines may stay.

use crate::facts::Headcount;

/// Counts one more Node as cordoned, or says why it must wait.
pub fn admit(count: &mut Headcount) -> Result<(), String> {
    let after = Headcount {
        advisory: count.advisory + 1,
        ..*count
    };
    within_cap(&after)?;
    *count = after;
    Ok(())
}

/// For a count in which the Node is cordoned already.
pub fn within_cap(count: &Headcount) -> Result<(), String> {
    let (nodes, cap) = (count.nodes, (count.nodes / 10).max(1));
    if count.advisory > cap {
        return Err(format!(
            "{cap} of the cluster's {nodes} Nodes may be drained ahead of time at once"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_of_the_nodes_and_at_least_one_may_be_drained() {
        let admitted = |(nodes, advisory)| {
            let mut count = Headcount { nodes, advisory };
            (0..nodes).filter(|_| admit(&mut count).is_ok()).count()
        };
        assert_eq!(
            [(29, 0), (29, 1), (7, 0), (7, 1)].map(admitted),
            [2, 1, 1, 0]
        );
    }
}
