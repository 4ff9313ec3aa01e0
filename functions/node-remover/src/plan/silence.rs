//! Reports the Nodes that are silent while EC2 says that their machines are running. The remover
//! must not touch their pods, which wait until someone stops or terminates the machine.

use jiff::{SignedDuration, Timestamp};
use steward_core::Outcome;
use steward_nodes::journal::Entry;
use steward_nodes::silence::{GRACE, Tally};

/// A reboot is over by then.
const REPORT_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// A Node whose machine is not known to be off.
pub struct NodeLiveness<'a> {
    pub node: &'a str,
    pub zone: Option<&'a str>,
    /// When Kubernetes set its `Ready` condition to `Unknown`, if that is what it says.
    pub unknown_since: Option<Timestamp>,
    pub is_ignored: bool,
    /// False if EC2 could not be asked, as about a disrupted zone.
    pub is_known_to_run: bool,
}

/// Each entry comes with its Node's name, unless it is about a zone.
pub fn silence<'a>(
    nodes: impl Iterator<Item = NodeLiveness<'a>>,
    now: Timestamp,
) -> Vec<(Option<&'a str>, Entry)> {
    let (mut tally, mut entries) = (Tally::default(), Vec::new());
    for liveness in nodes {
        let since = liveness
            .unknown_since
            .filter(|since| now.duration_since(*since) + GRACE >= REPORT_AFTER);
        tally.add(liveness.zone, since.is_some());
        if let Some(since) = since.filter(|_| liveness.is_known_to_run && !liveness.is_ignored) {
            let reason = format!(
                "Kubernetes has not heard from the Node since before {since:.0}, but EC2 says \
                 running, so its volumes can't move. If it hangs, stop or terminate the instance. \
                 node-healer does that even if EC2's checks pass, with heal.silentAloneFor: 10m"
            );
            entries.push((Some(liveness.node), Entry::new(Outcome::Silent, reason)));
        }
    }
    for (zone, count) in tally.dark_zones() {
        let reason = format!(
            "{count} Nodes in {zone} are silent, so the zone may be cut off. See the AWS Health \
             Dashboard before you stop any"
        );
        entries.push((None, Entry::new(Outcome::ZoneDark, reason)));
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::scene::ago;

    fn liveness(node: &str, unknown_for: Option<i64>) -> NodeLiveness<'_> {
        NodeLiveness {
            node,
            zone: node.get(..1),
            unknown_since: unknown_for.map(ago),
            is_ignored: false,
            is_known_to_run: true,
        }
    }

    fn named<const N: usize>(nodes: [NodeLiveness<'_>; N]) -> Vec<(Option<&str>, Outcome)> {
        let entries = silence(nodes.into_iter(), ago(0)).into_iter();
        entries.map(|(node, entry)| (node, entry.outcome)).collect()
    }

    #[test]
    fn a_node_is_named_after_five_minutes_of_silence_unless_it_is_ignored() {
        let ignored = NodeLiveness {
            is_ignored: true,
            ..liveness("c1", Some(260))
        };
        let nodes = [
            liveness("a1", Some(260)),
            liveness("b1", Some(259)),
            ignored,
        ];
        assert_eq!(named(nodes), [(Some("a1"), Outcome::Silent)]);
    }

    #[test]
    fn a_zone_is_dark_when_most_of_it_is_silent_even_if_ec2_cannot_be_asked() {
        let without_ec2 = |node| NodeLiveness {
            is_known_to_run: false,
            ..liveness(node, Some(600))
        };
        assert_eq!(
            named([without_ec2("a1"), without_ec2("a2"), liveness("a3", None)]),
            [(None, Outcome::ZoneDark)]
        );
        assert_eq!(
            named([
                without_ec2("a1"),
                without_ec2("a2"),
                liveness("a3", None),
                liveness("a4", None)
            ]),
            []
        );
    }
}
