//! What a test sets up and inspects: instances, objects, faults and calls.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use steward_core::instance::State;
use tokio::time::Instant;

use crate::api_server::Store;
use crate::aws::Cloud;
use crate::objects;
use crate::traffic::{Call, Fault};

/// The cluster that objects are created in.
pub(crate) const CLUSTER: &str = "prod";
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

thread_local! {
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The wall clock, which moves with tokio's.
pub fn now() -> Timestamp {
    let started = STARTED.get().unwrap_or_else(Instant::now);
    STARTED.set(Some(started));
    START + started.elapsed()
}

#[derive(Clone, Default)]
pub struct World {
    pub(crate) store: Arc<Mutex<Store>>,
    pub(crate) cloud: Cloud,
}

impl World {
    /// Adds a Node that fell silent an hour ago, and returns its instance's ID. With no `state`, EC2
    /// doesn't know the instance.
    pub fn machine(&self, node: &str, state: impl Into<Option<State>>) -> String {
        let id = format!("i-{:017x}", self.names("nodes").len() + 1);
        let heartbeat = now() - SignedDuration::from_hours(1);
        let (mut object, state) = (objects::node(node, &id, heartbeat), state.into());
        match state {
            Some(state) => self.set_state(&id, state),
            None => object["status"]["conditions"][0]["status"] = "Unknown".into(),
        }
        self.put("nodes", object);
        self.put("leases", objects::lease(node, heartbeat));
        id
    }

    pub fn set_state(&self, instance: &str, state: State) {
        let mut instances = self.cloud.instances.lock().unwrap();
        instances.insert(instance.into(), state);
    }

    pub fn schedule_reboot(&self, instance: &str, time: Timestamp) {
        let mut reboots = self.cloud.reboots.lock().unwrap();
        reboots.insert(instance.into(), time);
    }

    pub fn rotate_ca(&self) {
        self.cloud.ca.lock().unwrap().push_str("UEVN");
    }

    /// Creates or replaces an object.
    pub fn put(&self, resource: &str, object: Value) {
        self.store.lock().unwrap().put(CLUSTER, resource, object);
    }

    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        let key = (CLUSTER.into(), resource.into(), name.into());
        self.store.lock().unwrap().objects.get(&key).cloned()
    }

    pub fn names(&self, resource: &str) -> Vec<String> {
        let store = self.store.lock().unwrap();
        let keys = store.objects.keys().filter(|(_, kind, _)| kind == resource);
        keys.map(|(.., name)| name.clone()).collect()
    }

    /// Shows `rule` each call of this name before it is served.
    pub fn on(
        &self,
        name: &'static str,
        rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static,
    ) {
        let mut rules = self.cloud.traffic.rules.lock().unwrap();
        rules.push((name, Box::new(rule)));
    }

    /// Fails the next `count` calls of this name.
    pub fn fail(&self, name: &'static str, count: usize, fault: Fault) {
        let mut faults = std::iter::repeat_n(fault, count);
        self.on(name, move |_| faults.next());
    }

    pub fn clear_faults(&self) {
        self.cloud.traffic.rules.lock().unwrap().clear();
    }

    /// In the order in which they were sent.
    pub fn calls(&self, name: &str) -> Vec<Call> {
        let calls = self.cloud.traffic.calls.lock().unwrap();
        let named = calls.iter().filter(|call| call.name == name);
        named.cloned().collect()
    }
}
