//! A builder of facts, for the tests.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Toleration;
use steward_core::config::{NodeSettings, WhenStopped};
use steward_core::instance::State::{self, *};
use steward_core::instance::{Instance, InstanceId};
use steward_nodes::node::{NodeFacts, Readiness};
use steward_nodes::pods::{Controller, PodFacts};

use super::decide::{Action, decide, marks_after};
use super::evidence::Evidence;
use super::node::node;
use super::step::{DeadMachine, Fence, Plan, PodPlans};
use crate::facts::{
    Facts, Lease, Namesakes, NodeAndLease, Registration, StateEvent, Visibility, Workloads,
};

pub const STATES: [State; 6] = [
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
];
pub const WHEN_STOPPED: [WhenStopped; 3] =
    [WhenStopped::Fence, WhenStopped::Delete, WhenStopped::Ignore];
pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const HOUR: i64 = 3600;

pub fn ago(seconds: i64) -> Timestamp {
    NOW - SignedDuration::from_secs(seconds)
}

/// An hour-old Node with no Lease, no namesake and a live peer, of which only the given state is
/// known.
#[derive(Clone, Debug)]
pub struct Scene {
    pub node: NodeFacts,
    pub lease: Option<Lease>,
    pub instance: Option<Instance>,
    pub event: Option<StateEvent>,
    pub visibility: Option<Visibility>,
    pub namesakes: Namesakes,
    pub has_live_peer: bool,
    pub settings: NodeSettings,
}

pub fn ec2_says(state: impl Into<Option<State>>) -> Scene {
    let (instance, zone) = (InstanceId::parse("i-0123abcd"), Some("us-east-1a".into()));
    Scene {
        node: NodeFacts {
            instance,
            zone,
            created: ago(HOUR),
            ..Default::default()
        },
        lease: None,
        instance: state.into().map(|state| Instance {
            state,
            launched: ago(HOUR),
            can_hibernate: false,
        }),
        event: None,
        visibility: None,
        namesakes: Namesakes::RuledOut,
        has_live_peer: true,
        settings: NodeSettings::default(),
    }
}

/// A machine that hung, and was then stopped.
pub fn stopped_after_a_hang() -> Scene {
    let hung = ec2_says(Stopped).event(Stopping, 20);
    hung.with(|it| it.node.readiness = Readiness::Silent { since: ago(300) })
}

impl Scene {
    /// EC2 now says this.
    pub fn then(self, state: State) -> Self {
        self.with(|it| it.instance = it.instance.map(|it| Instance { state, ..it }))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn event(self, state: State, seconds_ago: i64) -> Self {
        Self {
            event: Some(StateEvent {
                state,
                time: ago(seconds_ago),
                first_seen: NOW,
                down_at: matches!(state, Stopping | ShuttingDown).then(|| ago(seconds_ago)),
            }),
            ..self
        }
    }

    pub fn renewed(self, seconds_ago: i64) -> Self {
        Self {
            lease: Some(Lease {
                renewed: ago(seconds_ago),
                duration: SignedDuration::from_secs(40),
            }),
            ..self
        }
    }

    pub fn sweep(self) -> Self {
        let region = "us-east-1".parse().unwrap();
        let visibility = Visibility {
            region,
            knows_some_instances: true,
            misses_a_ready_node: false,
            is_within_limit: true,
        };
        Self {
            event: None,
            visibility: Some(visibility),
            ..self
        }
    }

    pub fn evidence(&self, now: Timestamp) -> Evidence<'_> {
        let Self {
            lease,
            instance,
            event,
            ..
        } = *self;
        Evidence {
            node: &self.node,
            lease,
            instance,
            event,
            read_at: now,
            stopped_webhook: None,
            namesakes: self.namesakes,
            has_live_peer: self.has_live_peer,
            visibility: self.visibility.as_ref(),
            now,
        }
    }

    pub fn facts(&self) -> Facts {
        let registration = Registration::Own(self.node.clone().into());
        Facts {
            node_and_lease: NodeAndLease {
                registration,
                lease: self.lease,
                read_at: NOW,
            },
            namesakes: self.namesakes,
            has_live_peer: self.has_live_peer,
            instance: self.instance,
            event: self.event,
            visibility: self.visibility.clone(),
            stopped_webhook: None,
            orphaned_attachments: Vec::new(),
            was_removed: false,
        }
    }

    pub fn node_plan(&self) -> (Plan, Option<DeadMachine>) {
        node(&self.facts(), &self.settings, NOW)
    }

    pub fn fence(&self) -> Fence {
        let Some(DeadMachine::Fenced(fence)) = self.node_plan().1 else {
            panic!("it is not fenced")
        };
        *fence
    }

    pub fn pods(&self, workloads: &Workloads) -> PodPlans {
        let dead = DeadMachine::Fenced(self.fence().into());
        super::pods::pods(&dead, workloads, &self.settings, NOW).unwrap()
    }

    pub fn action(&self) -> Action {
        decide(&self.evidence(NOW), &self.settings).action
    }

    /// With the marks that a run this long ago would have left.
    pub fn marked(mut self, seconds_ago: i64) -> Self {
        let evidence = self.evidence(ago(seconds_ago));
        self.node.marks = marks_after(
            &evidence,
            &decide(&evidence, &self.settings),
            &self.settings,
        );
        self
    }
}

/// A running pod.
pub fn pod(name: &str, controller: Controller) -> PodFacts {
    PodFacts {
        name: name.into(),
        uid: name.into(),
        controller,
        always_restarts: true,
        scheduled: true,
        ..Default::default()
    }
}

/// With a toleration whose operator is `Exists`.
pub fn tolerating(pod: PodFacts, key: Option<&str>, effect: Option<&str>) -> PodFacts {
    let toleration = Toleration {
        operator: Some("Exists".into()),
        key: key.map(Into::into),
        effect: effect.map(Into::into),
        ..Default::default()
    };
    PodFacts {
        tolerations: vec![toleration],
        ..pod
    }
}

/// With a claim of its own name.
pub fn with_volume(pod: PodFacts) -> PodFacts {
    PodFacts {
        claims: vec![pod.name.clone()],
        ..pod
    }
}
