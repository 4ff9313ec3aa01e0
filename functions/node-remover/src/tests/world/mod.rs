//! The world of the histories: machines, their Nodes, pods and volumes, and an EC2 that lags.
//!
//! It assumes that a kubelet renews its Lease when it starts, and that a machine takes at least
//! [`BOOT`] to get that far. A machine counts as running once its kubelet is up: before that it
//! runs no pods, and a lagging EC2 may still say `stopped`.

mod facts;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use proptest::sample::Index;
use steward_core::config::NodeSettings;
use steward_core::instance::State::{self, *};
use steward_core::instance::{Instance, InstanceId};
use steward_core::marks::{Marks, OwnTaint};
use steward_nodes::attachments::Attachment;
use steward_nodes::marks::taint;
use steward_nodes::node::{NamedAfter, NodeFacts, Readiness};
use steward_nodes::pods::{Controller, Deletion, PodFacts};
use steward_nodes::silence::GRACE;

use crate::facts::StateEvent;
use crate::plan::PodDeletion;
use crate::plan::scene::{pod, tolerating, with_volume};

const BOOT: SignedDuration = SignedDuration::from_secs(20);
/// Few names, so that they are reused.
pub const NAMES: [&str; 3] = ["ip-10-0-0-1", "ip-10-0-0-2", "fixed"];
const RENEW_EVERY: SignedDuration = SignedDuration::from_secs(10);

pub struct Machine {
    pub name: usize,
    states: Vec<(Timestamp, Instance)>,
    kubelet_is_up: bool,
    /// Since its latest launch.
    has_hung: bool,
    /// Since its kubelet last ran, a stop has begun while its Node was `Unknown`.
    pub was_silent_at_a_stop: bool,
    /// Since its latest launch, it has been fenced while no other machine was up.
    pub was_alone: bool,
}

impl Machine {
    pub fn latest(&self) -> Instance {
        self.states[self.states.len() - 1].1
    }

    fn is_on(&self) -> bool {
        !matches!(self.latest().state, Stopped | Terminated)
    }
}

pub struct Registered {
    pub facts: NodeFacts,
    /// The one that its provider ID names.
    pub machine: usize,
    pub adopted: bool,
    renewed: Timestamp,
}

#[derive(Default)]
pub struct Model {
    pub now: Timestamp,
    pub settings: NodeSettings,
    pub machines: Vec<Machine>,
    pub nodes: BTreeMap<usize, Registered>,
    pub events: Vec<(usize, StateEvent)>,
    /// With the name of its Node.
    pods: Vec<(usize, PodFacts)>,
    attachments: Vec<Attachment>,
}

/// One pod of each kind, named for whether anything would replace it. Only some machines have pods
/// that would be lost, since those rule the `NoExecute` taint out.
fn workloads(machine: usize) -> impl Iterator<Item = PodFacts> {
    let replaced = |controller| pod("replaced", controller);
    let run_once = |pod| PodFacts {
        always_restarts: false,
        ..pod
    };
    let mut pods = vec![
        replaced(Controller::Other),
        with_volume(replaced(Controller::StatefulSet("db".into()))),
        run_once(replaced(Controller::Job)),
        with_volume(pod("daemon", Controller::Node)),
        tolerating(
            replaced(Controller::Other),
            Some(OwnTaint::OutOfService.key()),
            None,
        ),
        tolerating(replaced(Controller::Other), None, Some("NoSchedule")),
        tolerating(replaced(Controller::Other), None, None),
    ];
    if machine % 2 == 1 {
        pods.extend([
            run_once(pod("lost", Controller::Other)),
            pod("lost", Controller::None),
        ]);
    }
    pods.into_iter()
        .enumerate()
        .map(move |(number, pod)| PodFacts {
            uid: format!("{machine}-{number}"),
            ..pod
        })
}

pub fn will_be_replaced(pod: &PodFacts) -> bool {
    pod.name == "replaced"
}

fn instance_id(machine: usize) -> Option<InstanceId> {
    InstanceId::parse(&format!("i-{machine:08x}"))
}

/// What happens by itself.
impl Model {
    pub fn new(settings: NodeSettings) -> Self {
        Self {
            settings,
            ..Default::default()
        }
    }

    pub fn launch(&mut self, name: usize) {
        if self.is_free(name, self.machines.len()) {
            self.machines.push(Machine {
                name,
                states: Vec::new(),
                kubelet_is_up: false,
                has_hung: false,
                was_silent_at_a_stop: false,
                was_alone: false,
            });
            self.enter(self.machines.len() - 1, Pending);
        }
    }

    /// A history is short, so it spends no steps on the dead.
    fn living(&self, machine: Index) -> Option<usize> {
        let is_living = |id: &usize| self.machines[*id].latest().state != Terminated;
        let living: Vec<_> = (0..self.machines.len()).filter(is_living).collect();
        (!living.is_empty()).then(|| *machine.get(&living))
    }

    pub fn hang(&mut self, machine: Index) {
        if let Some(id) = self.living(machine) {
            let machine = &mut self.machines[id];
            machine.has_hung |= machine.latest().state.is_alive();
            machine.kubelet_is_up = false;
        }
    }

    pub fn step(&mut self, machine: Index, towards: State) {
        let Some(id) = self.living(machine) else {
            return;
        };
        let next = match (self.machines[id].latest().state, towards) {
            (Pending, _) => Running,
            (Stopping, _) => Stopped,
            (ShuttingDown, _) => Terminated,
            (Running, Stopped) => Stopping,
            (Running | Stopped, Terminated) => ShuttingDown,
            (Stopped, Running) if self.is_free(self.machines[id].name, id) => Pending,
            _ => return,
        };
        self.enter(id, next);
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        for id in 0..self.machines.len() {
            let machine = &mut self.machines[id];
            let Instance {
                state, launched, ..
            } = machine.latest();
            let starts = !machine.kubelet_is_up
                && !machine.has_hung
                && state == Running
                && self.now >= launched + BOOT;
            machine.kubelet_is_up |= starts;
            machine.was_silent_at_a_stop &= !starts;
            let (name, is_up) = (machine.name, machine.kubelet_is_up);
            if starts {
                self.schedule_workloads(name, id);
            }
            if is_up {
                self.register(name, id, starts);
            }
        }
        for node in self.nodes.values_mut() {
            let since = node.renewed + GRACE;
            node.facts.readiness = if self.now < since {
                Readiness::Ready
            } else {
                Readiness::Silent { since }
            };
        }
    }

    pub fn delete_terminated_nodes(&mut self) {
        let is_dead = |name: &usize| {
            let machine = self
                .nodes
                .get(name)
                .map(|node| &self.machines[node.machine]);
            machine.is_some_and(|machine| machine.latest().state == Terminated)
                && !self.is_in_use(*name)
        };
        for name in (0..NAMES.len()).filter(is_dead).collect::<Vec<_>>() {
            self.nodes.remove(&name);
        }
    }

    /// A kubelet that finds a Node of its name adopts it, provider ID and all.
    fn register(&mut self, name: usize, id: usize, is_starting: bool) {
        let node = self.nodes.entry(name).or_insert_with(|| Registered {
            facts: NodeFacts {
                name: NAMES[name].into(),
                uid: self.now.to_string(),
                instance: instance_id(id),
                zone: Some("us-east-1a".into()),
                created: self.now,
                ..Default::default()
            },
            machine: id,
            adopted: false,
            renewed: self.now,
        });
        if is_starting || self.now >= node.renewed + RENEW_EVERY {
            node.renewed = self.now;
        }
        node.adopted |= node.machine != id;
        node.facts.has_kubelet = true;
        node.facts.machine = Some(id.to_string());
    }

    fn schedule_workloads(&mut self, name: usize, id: usize) {
        self.pods.retain(|(node, _)| *node != name);
        self.pods.extend(workloads(id).map(|pod| (name, pod)));
        self.attachments
            .retain(|attachment| attachment.instance != instance_id(id));
        let attachment = Attachment {
            node: name.to_string(),
            instance: instance_id(id),
            ..Default::default()
        };
        self.attachments.push(attachment);
    }

    fn enter(&mut self, id: usize, state: State) {
        let machine = &mut self.machines[id];
        let launched = if state == Pending {
            self.now
        } else {
            machine.latest().launched
        };
        machine.states.push((
            self.now,
            Instance {
                state,
                launched,
                can_hibernate: false,
            },
        ));
        machine.kubelet_is_up &= machine.is_on();
        let node = self.nodes.get(&machine.name);
        let is_silent = node.is_some_and(|node| node.facts.readiness != Readiness::Ready);
        machine.was_silent_at_a_stop |= state == Stopping && is_silent;
        machine.has_hung &= state != Pending;
        machine.was_alone &= state != Pending;
        self.events.push((
            id,
            StateEvent {
                state,
                time: self.now,
                first_seen: self.now,
                down_at: matches!(state, Stopping | ShuttingDown).then_some(self.now),
            },
        ));
        self.wait(1);
    }

    /// An instance keeps its address until it is being terminated. A fixed name is given to another
    /// as soon as its machine is going down or has hung, whatever the remover has seen of that.
    fn is_free(&self, name: usize, taker: usize) -> bool {
        let keeps_it = |machine: &Machine| match (is_address(name), machine.latest().state) {
            (true, state) => !matches!(state, ShuttingDown | Terminated),
            (false, state) => state.is_alive() && !machine.has_hung,
        };
        let mut machines = self.machines.iter().enumerate();
        !machines.any(|(id, machine)| id != taker && machine.name == name && keeps_it(machine))
    }
}

fn is_address(name: usize) -> bool {
    matches!(NamedAfter::of(NAMES[name]), NamedAfter::Address(_))
}

/// What the remover does.
impl Model {
    /// The `NoExecute` taint has Kubernetes begin to delete the pods that don't tolerate it.
    pub fn mark(&mut self, machine: usize, marks: Marks) {
        for (node, pod) in &mut self.pods {
            let is_tainted =
                *node == self.machines[machine].name && marks.taints.contains(&OwnTaint::Evicting);
            if is_tainted && !pod.tolerates(&taint(OwnTaint::Evicting)) {
                pod.deletion = Deletion::Begun;
            }
        }
        self.nodes
            .get_mut(&self.machines[machine].name)
            .unwrap()
            .facts
            .marks = marks;
    }

    pub fn create_empty_node(&mut self, machine: usize) {
        let facts = NodeFacts {
            empty_for: instance_id(machine),
            created: self.now,
            ..Default::default()
        };
        let node = Registered {
            facts,
            machine,
            adopted: false,
            renewed: Timestamp::UNIX_EPOCH,
        };
        assert!(
            self.nodes
                .insert(self.machines[machine].name, node)
                .is_none()
        );
    }

    pub fn delete_node(&mut self, machine: usize) {
        self.nodes.remove(&self.machines[machine].name);
    }

    pub fn delete_pod(&mut self, deletion: &PodDeletion) {
        if deletion.is_forced() {
            self.pods.retain(|(_, pod)| *pod != deletion.pod);
        } else if let Some((_, pod)) = self.pods.iter_mut().find(|(_, pod)| *pod == deletion.pod) {
            pod.deletion = Deletion::Begun;
        }
    }

    pub fn detach(&mut self, attachment: &Attachment) {
        self.attachments.retain(|other| other != attachment);
    }
}
