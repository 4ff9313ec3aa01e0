//! Asks EC2 whether other instances could have taken some Nodes' names.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use steward_access::shared_read::SharedRead;
use steward_access::time::Deadline;
use steward_core::instance::InstanceId;
use steward_nodes::ec2;
use steward_nodes::node::NamedAfter;
use tokio::time::Instant;

use crate::facts::{Namesakes, Target};

/// Taints wait for the search, and the Lease can decide without it.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

/// Searches for the addresses of a whole batch in one call.
#[derive(Default)]
pub struct NamesakeSearch {
    batch: Vec<Ipv4Addr>,
    latest: SharedRead<Rc<AddressHolders>>,
}

#[derive(Default)]
pub struct AddressHolders {
    addresses: Vec<Ipv4Addr>,
    /// `None` if the search failed.
    holders: Option<Vec<(InstanceId, Ipv4Addr)>>,
}

impl NamesakeSearch {
    pub fn new(batch: Vec<Ipv4Addr>) -> Self {
        Self {
            batch,
            latest: SharedRead::default(),
        }
    }

    pub async fn get(
        &self,
        ec2: &ec2::Client,
        own: Ipv4Addr,
        since: Instant,
    ) -> Rc<AddressHolders> {
        let search = async {
            let others = self.batch.iter().copied().filter(|it| *it != own);
            let addresses: Vec<_> = others.chain([own]).collect();
            let holders =
                Deadline::after(SEARCH_TIMEOUT).bound(ec2::with_addresses(ec2, &addresses));
            let holders = holders.await.ok();
            Rc::new(AddressHolders { addresses, holders })
        };
        let is_usable = |at, it: &Rc<AddressHolders>| at >= since && it.addresses.contains(&own);
        self.latest.get_if(is_usable, search).await
    }
}

impl AddressHolders {
    pub fn namesakes(&self, target: &Target) -> Namesakes {
        let is_ruled_out = match NamedAfter::of(&target.node) {
            NamedAfter::Instance(id) => id == target.instance,
            NamedAfter::Address(address)
                if self.addresses.contains(&address) && self.holders.is_none() =>
            {
                return Namesakes::Unknown;
            }
            NamedAfter::Address(address) => self.holders.as_ref().is_some_and(|holders| {
                let is_namesake = |(id, used): &(_, _)| *used == address && *id != target.instance;
                self.addresses.contains(&address) && !holders.iter().any(is_namesake)
            }),
            NamedAfter::Other => false,
        };
        if is_ruled_out {
            Namesakes::RuledOut
        } else {
            Namesakes::Possible
        }
    }
}
