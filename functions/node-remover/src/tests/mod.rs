//! The whole function against scripted Kubernetes and AWS, on a paused clock, and the reconciler in
//! random histories.

mod faults;
mod histories;
mod order;
mod world;

use std::time::Duration;

use steward_core::instance::State;
use steward_fake::{World, objects};

type Process = steward_fake::Process<crate::Remover>;

const SECOND: Duration = Duration::from_secs(1);

/// Nodes named `dead-0` and so on, each with a ReplicaSet's pod. Returns their instances.
fn terminated_machines(world: &World, count: usize) -> Vec<String> {
    let machine = |number| {
        let node = format!("dead-{number}");
        world.put(
            "pods",
            objects::pod(&format!("{node}-web"), &node, "ReplicaSet"),
        );
        world.machine(&node, State::Terminated)
    };
    (0..count).map(machine).collect()
}

fn add_database(world: &World, node: &str) -> String {
    let name = format!("{node}-db");
    world.put("pods", objects::database_pod(&name, node));
    world.put("persistentvolumeclaims", objects::claim(&name));
    name
}

fn terminations(instances: &[String]) -> serde_json::Value {
    objects::batch(instances, State::Terminated, steward_fake::now())
}
