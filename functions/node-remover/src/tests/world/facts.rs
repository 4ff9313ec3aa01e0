//! What is true in the world, and what the remover is told of it.

use jiff::SignedDuration;
use steward_core::instance::State::{self, *};
use steward_core::instance::{Instance, InstanceId};
use steward_core::marks::OwnTaint;
use steward_nodes::attachments::Attachment;
use steward_nodes::marks::taint;
use steward_nodes::node::Readiness;
use steward_nodes::pods::{Controller, PodFacts};

use super::{Model, instance_id, is_address};
use crate::facts::*;

const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(1);

impl Model {
    pub fn is_in_use(&self, name: usize) -> bool {
        self.machines
            .iter()
            .any(|machine| machine.name == name && machine.kubelet_is_up)
    }

    pub fn is_used_by_another(&self, machine: usize) -> bool {
        let name = self.machines[machine].name;
        let mut all = self.machines.iter().enumerate();
        all.any(|(id, other)| id != machine && other.name == name && other.kubelet_is_up)
    }

    /// Whether the scheduler could put the pod's replacement on the Node of this name.
    pub fn would_land_on(&self, name: usize, pod: &PodFacts) -> bool {
        let tolerates = |own: &OwnTaint| pod.tolerates(&taint(*own));
        self.nodes
            .get(&name)
            .is_some_and(|node| node.facts.marks.taints.iter().all(tolerates))
    }

    /// Whether a Node other than the machine's is Ready, and on a machine that EC2 says is running.
    pub fn has_live_peer(&self, machine: usize, ec2_lag: i64) -> bool {
        self.nodes.values().any(|node| {
            let state = self.ec2(node.machine, ec2_lag).map(|it| it.state);
            node.machine != machine
                && node.facts.readiness == Readiness::Ready
                && state == Some(Running)
        })
    }

    pub fn state_of(&self, instance: &InstanceId) -> State {
        let id = (0..self.machines.len()).find(|id| instance_id(*id).as_ref() == Some(instance));
        self.machines[id.unwrap()].latest().state
    }

    pub fn facts(&self, machine: usize, event: Option<StateEvent>, ec2_lag: i64) -> Facts {
        let node = self.nodes.get(&self.machines[machine].name);
        let registration = match node {
            Some(node) if node.facts.empty_for.is_some() => Registration::Empty {
                node: node.facts.clone().into(),
                has_lease: false,
            },
            Some(node) if node.machine == machine => Registration::Own(node.facts.clone().into()),
            Some(_) => Registration::Replaced,
            None => Registration::Gone,
        };
        let is_gone = matches!(registration, Registration::Gone | Registration::Replaced);
        let mut orphaned_attachments = self.attached_to(machine);
        orphaned_attachments
            .retain(|attachment| is_gone && attachment.instance == instance_id(machine));
        let duration = SignedDuration::from_secs(40);
        let lease = node.map(|node| Lease {
            renewed: node.renewed,
            duration,
        });
        let visibility = event.is_none().then(|| Visibility {
            region: "us-east-1".parse().unwrap(),
            knows_some_instances: true,
            misses_a_ready_node: false,
            is_within_limit: true,
        });
        let instance = self.ec2(machine, ec2_lag);
        Facts {
            node_and_lease: NodeAndLease {
                registration,
                lease,
                read_at: self.now,
            },
            namesakes: match is_address(self.machines[machine].name)
                && self.other_instances(machine, ec2_lag).is_empty()
            {
                true => Namesakes::RuledOut,
                false => Namesakes::Possible,
            },
            has_live_peer: self.has_live_peer(machine, ec2_lag),
            instance,
            event,
            visibility,
            orphaned_attachments,
            stopped_webhook: None,
            was_removed: false,
        }
    }

    /// With `has_local_data`, each StatefulSet's pod has a local volume that may be released.
    pub fn workloads(&self, machine: usize, has_local_data: bool) -> Workloads {
        let pods = self.pods_of(machine);
        let is_stateful = |pod: &&PodFacts| {
            has_local_data && matches!(pod.controller, Controller::StatefulSet(_))
        };
        let local_data = pods.iter().filter(is_stateful).map(|pod| LocalData {
            pod_uid: pod.uid.clone(),
            volumes: vec![LocalVolume {
                names_its_claim: true,
                ..Default::default()
            }],
            replicas: Ok(Some(Replicas {
                others: 1,
                not_ready: Vec::new(),
                own_claims: vec![String::new()],
            })),
        });
        let replacement = ReplacementFacts {
            has_usable_claims: true,
            has_destination: true,
            are_webhooks_up: true,
            replicas: Some(Replicas::default()),
        };
        Workloads {
            replacements: pods
                .iter()
                .map(|pod| (pod.uid.clone(), Ok(replacement.clone())))
                .collect(),
            local_data: local_data.collect(),
            pods,
            ..Default::default()
        }
    }

    pub fn unused_name(&self, machine: usize, ec2_lag: i64) -> UnusedName {
        UnusedName {
            attachments: self.attached_to(machine),
            other_instances: Ok(self.other_instances(machine, ec2_lag)),
        }
    }

    fn other_instances(&self, machine: usize, ec2_lag: i64) -> Vec<InstanceId> {
        let may_use_name = |id: &usize| {
            let is_namesake =
                *id != machine && self.machines[*id].name == self.machines[machine].name;
            is_namesake
                && self
                    .ec2(*id, ec2_lag)
                    .is_some_and(|instance| instance.state != Terminated)
        };
        let other_instances = (0..self.machines.len()).filter(may_use_name);
        other_instances.filter_map(instance_id).collect()
    }

    pub fn pods_of(&self, machine: usize) -> Vec<PodFacts> {
        let bound = self
            .pods
            .iter()
            .filter(|(node, _)| *node == self.machines[machine].name);
        bound.map(|(_, pod)| pod.clone()).collect()
    }

    /// The attachments under the machine's Node name.
    pub fn attached_to(&self, machine: usize) -> Vec<Attachment> {
        let name = self.machines[machine].name.to_string();
        self.attachments
            .iter()
            .filter(|attachment| attachment.node == name)
            .cloned()
            .collect()
    }

    fn ec2(&self, machine: usize, lag: i64) -> Option<Instance> {
        let as_of = self.now - SignedDuration::from_secs(lag);
        let states = &self.machines[machine].states;
        let (since, instance) = *states.iter().rfind(|(since, _)| *since <= as_of)?;
        (instance.state != Terminated || as_of < since + FORGOTTEN_AFTER).then_some(instance)
    }
}
