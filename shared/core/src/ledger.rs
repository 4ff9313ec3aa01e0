//! What node-healer remembers of a cluster, in a ConfigMap there. This is a stored format:
//! docs/heal.md describes it, and every later release must read it.
//!
//! Marks on Nodes would not do. A budget must outlive the Nodes that used it, and two runs must
//! not both take its last place, which one object's version decides.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::instance::InstanceId;

/// The ConfigMap's namespace.
pub const NAMESPACE: &str = "eks-steward";
/// Its name.
pub const NAME: &str = "node-healer";
/// The key of its data that holds a [`Ledger`].
pub const KEY: &str = "ledger";

/// One cluster's recent switch-offs and holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Those of the last hour, and any that have yet to finish.
    pub switch_offs: Vec<SwitchOff>,
    /// A hold on the whole cluster.
    pub cluster_hold: Option<Hold>,
    /// The holds on zones, by their names.
    pub zone_holds: BTreeMap<String, Hold>,
    /// The silent machines whose system check has failed. It passes again once EC2 has moved one to
    /// another host, where it has yet to boot.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub failed_hosts: BTreeSet<InstanceId>,
}

/// A place in the budget. It is taken before EC2 is called, so a crash can waste one but never
/// lose count of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SwitchOff {
    /// The machine.
    pub instance: InstanceId,
    /// Its Node's name, for a person.
    pub node: String,
    /// The start of the instance that this is about.
    pub launched: Timestamp,
    /// When the place was taken.
    pub at: Timestamp,
    /// The machine may still be going down.
    pub in_progress: bool,
}

/// A time in which too many Nodes were silent for any to be switched off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// When it was first seen to be over. `None` while it lasts.
    pub ended: Option<Timestamp>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::marks::{load, store};

    #[test]
    fn format_v1_opens_whole() {
        let text = concat!(
            r#"{"clusterHold":{"ended":"2026-01-01T00:10:00Z"},"format":"v1","switchOffs":["#,
            r#"{"at":"2026-01-01T00:00:00Z","inProgress":true,"instance":"i-0123abcd","#,
            r#""launched":"2025-01-01T00:00:00Z","node":"a"}],"#,
            r#""zoneHolds":{"us-east-1a":{"ended":null}}}"#,
        );
        assert_eq!(store(load::<Ledger>(text).as_ref()).unwrap(), text);
        assert_eq!(load::<Ledger>(&text.replace("v1", "v2")), None);
    }
}
