//! Asks EC2 whether other instances could have taken some Nodes' names.

use std::net::Ipv4Addr;
use std::time::Duration;

use steward_access::deadline::Deadline;
use steward_core::instance::InstanceId;
use steward_nodes::ec2;
use steward_nodes::node::NamedAfter;

use crate::facts::{Namesakes, Target};

/// Taints wait for the search, and the Lease can decide without it.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

/// The result of one search. A failed one has searched for nothing.
#[derive(Default)]
pub struct AddressSearch {
    addresses: Vec<Ipv4Addr>,
    holders: Vec<(InstanceId, Ipv4Addr)>,
}

impl AddressSearch {
    pub async fn run(ec2: &ec2::Client, addresses: Vec<Ipv4Addr>) -> Self {
        if addresses.is_empty() {
            return Self::default();
        }
        let search = Deadline::after(SEARCH_TIMEOUT).bound(ec2::holders(ec2, &addresses));
        let holders = search.await;
        holders
            .map(|holders| Self { addresses, holders })
            .unwrap_or_default()
    }

    pub fn namesakes(&self, target: &Target) -> Namesakes {
        let is_ruled_out = match NamedAfter::of(&target.node) {
            NamedAfter::Instance(id) => id == target.instance,
            NamedAfter::Address(address) => {
                let mut holders = self.holders.iter();
                self.addresses.contains(&address)
                    && !holders.any(|(id, held)| *held == address && *id != target.instance)
            }
            NamedAfter::Other => false,
        };
        if is_ruled_out {
            Namesakes::RuledOut
        } else {
            Namesakes::Possible
        }
    }
}
