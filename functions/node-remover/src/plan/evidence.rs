//! The facts about a Node that still names its instance, and what they show about the time of
//! death.

use jiff::{SignedDuration, Timestamp};
use steward_core::instance::{Instance, State};
use steward_core::marks::RemoverMark;
use steward_nodes::node::NodeFacts;

use crate::facts::{Facts, Lease, Namesakes, StateEvent, Visibility};

/// How far a kubelet's clock may be ahead of AWS's. A new machine takes far longer to boot.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    pub node: &'a NodeFacts,
    pub lease: Option<Lease>,
    pub read_at: Timestamp,
    pub namesakes: Namesakes,
    pub has_live_peer: bool,
    pub stopped_webhook: Option<&'a str>,
    /// `None` if EC2 doesn't know the instance.
    pub instance: Option<Instance>,
    pub event: Option<StateEvent>,
    pub visibility: Option<&'a Visibility>,
    pub now: Timestamp,
}

impl<'a> Evidence<'a> {
    pub fn new(node: &'a NodeFacts, facts: &'a Facts, now: Timestamp) -> Self {
        Self {
            node,
            lease: facts.node_and_lease.lease,
            read_at: facts.node_and_lease.read_at,
            namesakes: facts.namesakes,
            has_live_peer: facts.has_live_peer,
            stopped_webhook: facts.stopped_webhook.as_deref(),
            instance: facts.instance,
            event: facts.event,
            visibility: facts.visibility.as_ref(),
            now,
        }
    }

    /// The remover's mark, unless it is about another instance.
    pub fn own_mark(&self) -> Option<&'a RemoverMark> {
        let mark = self.node.marks.remover.as_ref()?;
        (Some(&mark.instance) == self.node.instance.as_ref()).then_some(mark)
    }

    /// The remover's mark, unless the instance has been started since. EC2 may also still be
    /// reporting a launch from before the mark's.
    pub fn mark_of_this_launch(&self) -> Option<&'a RemoverMark> {
        let mark = self.own_mark()?;
        let has_restarted = self
            .instance
            .is_some_and(|instance| instance.launched > mark.launched);
        (!has_restarted).then_some(mark)
    }

    /// The earliest time by which the machine is known to have been off. One that was stopped and
    /// then terminated died at the stop, and its Node may have been adopted in between.
    pub fn off_by(&self) -> Option<Timestamp> {
        let by_mark = self.mark_of_this_launch().and_then(|mark| mark.off_by);
        by_mark.into_iter().chain(self.off_by_event()).min()
    }

    /// When the machine began to go down, if an event since its launch gave the time.
    pub fn down_at(&self) -> Option<Timestamp> {
        let launched = self.instance.map(|instance| instance.launched);
        let by_event = self.event.and_then(|event| event.down_at);
        let by_mark = self.mark_of_this_launch().and_then(|mark| mark.down_at);
        by_mark.or(by_event.filter(|time| Some(*time) > launched))
    }

    /// The event's time, if it is about the death that EC2 reports.
    pub fn off_by_event(&self) -> Option<Timestamp> {
        let (event, instance) = (self.event?, self.instance?);
        let is_this_death = match event.state {
            State::Terminated => instance.state == State::Terminated,
            State::Stopped => event.time > instance.launched,
            _ => false,
        };
        is_this_death.then_some(event.time)
    }
}

pub fn has_lapsed(lease: Lease, now: Timestamp) -> bool {
    now.duration_since(lease.renewed) > lease.duration + CLOCK_SKEW
}
