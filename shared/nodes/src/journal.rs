//! What happens to one Node. Each outcome is reported at once, and may also leave a Kubernetes
//! Event, which waits a little so that it can name many pods.

use std::cell::RefCell;
use std::time::Duration;

use futures::future::join;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use steward_access::Context;
use steward_core::Outcome;
use steward_core::instance::InstanceId;
use steward_core::report::Subject;
use steward_core::rights::{CREATE_EVENT, EVENT_NAMESPACE};
use tokio::sync::SetOnce;
use tokio::time::timeout;

use crate::cluster::IndexedCluster;
use crate::pods::PodFacts;

/// An Event is a courtesy, and must not hold up the work.
const EVENT_LIMIT: Duration = Duration::from_secs(1);
const SEND_EVERY: Duration = Duration::from_secs(1);
/// About a kilobyte of names, which is what Kubernetes allows in its newer kind of Event.
const PODS_IN_AN_EVENT: usize = 15;

/// An outcome for a Node or for one of its pods, as a plan foresees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// What was done or found.
    pub outcome: Outcome,
    /// The pod, as `NAMESPACE/NAME`, if it is about one.
    pub pod: Option<String>,
    /// Why.
    pub reason: String,
}

impl Entry {
    /// One about the Node.
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            pod: None,
            reason: reason.into(),
        }
    }

    /// One about a pod.
    pub fn of_pod(outcome: Outcome, pod: &PodFacts, reason: impl Into<String>) -> Self {
        Self {
            pod: Some(pod.to_string()),
            ..Self::new(outcome, reason)
        }
    }

    /// The same with another outcome, as a dry run reports it.
    pub fn with_outcome(&self, outcome: Outcome) -> Self {
        Self {
            outcome,
            ..self.clone()
        }
    }
}

/// The record of one Node, which may be gone.
pub struct Journal<'a> {
    context: &'a Context<'a>,
    cluster: &'a IndexedCluster,
    node: &'a str,
    uid: Option<String>,
    instance: &'a InstanceId,
    unsent: RefCell<Vec<UnsentEvent>>,
}

struct UnsentEvent {
    outcome: Outcome,
    reason: String,
    pods: Vec<String>,
}

impl UnsentEvent {
    /// Whether no further pod can be added to it.
    fn is_complete(&self) -> bool {
        self.pods.is_empty() || self.pods.len() == PODS_IN_AN_EVENT
    }
}

impl<'a> Journal<'a> {
    /// `uid` ties the Events to the Node that was observed, if there was one.
    pub fn new(
        context: &'a Context<'a>,
        cluster: &'a IndexedCluster,
        node: &'a str,
        uid: Option<String>,
        instance: &'a InstanceId,
    ) -> Self {
        Self {
            context,
            cluster,
            node,
            uid,
            instance,
            unsent: RefCell::default(),
        }
    }

    /// Reports an entry and leaves no Event, as a dry run must.
    pub fn report(&self, entry: Entry) -> bool {
        let subject = Subject {
            pod: entry.pod,
            ..self.subject()
        };
        self.context
            .report
            .add(subject, entry.outcome, entry.reason)
    }

    /// Reports an entry, and adds it to an Event if its outcome has one.
    pub fn record(&self, entry: Entry) {
        if self.report(entry.clone()) {
            self.add_to_event(entry);
        }
    }

    /// Runs `work`, and sends the Events that it records. No write waits for an Event, and a run
    /// that is cut off loses few.
    pub async fn sending_events<T>(&self, work: impl Future<Output = T>) -> T {
        let is_finished = SetOnce::new();
        let work = async {
            let output = work.await;
            _ = is_finished.set(());
            output
        };
        let send = async {
            while timeout(SEND_EVERY, is_finished.wait()).await.is_err() {
                self.send_if(UnsentEvent::is_complete).await;
            }
            self.flush().await;
        };
        join(work, send).await.0
    }

    /// Sends the Events that are waiting.
    pub async fn flush(&self) {
        self.send_if(|_| true).await;
    }

    async fn send_if(&self, is_due: fn(&UnsentEvent) -> bool) {
        let due = Vec::from_iter(self.unsent.borrow_mut().extract_if(.., |it| is_due(it)));
        for event in due {
            Box::pin(self.send(event)).await;
        }
    }

    fn subject(&self) -> Subject {
        self.cluster
            .subject()
            .node(self.node)
            .instance(self.instance)
    }

    fn add_to_event(&self, entry: Entry) {
        let Entry {
            outcome,
            pod,
            reason,
        } = entry;
        if outcome.traits().event.is_none() {
            return;
        }
        let mut unsent = self.unsent.borrow_mut();
        let has_room = |event: &UnsentEvent| {
            event.outcome == outcome
                && event.reason == reason
                && event.pods.len() < PODS_IN_AN_EVENT
        };
        let position = unsent.iter().position(has_room).unwrap_or_else(|| {
            unsent.push(UnsentEvent {
                outcome,
                reason,
                pods: Vec::new(),
            });
            unsent.len() - 1
        });
        unsent[position].pods.extend(pod);
    }

    async fn send(&self, unsent: UnsentEvent) {
        let UnsentEvent {
            outcome,
            reason,
            pods,
        } = unsent;
        let (kube, traits) = (self.cluster.kube(), outcome.traits());
        let about = if pods.is_empty() {
            self.instance.to_string()
        } else {
            pods.join(", ")
        };
        let severity = if traits.attention {
            "Warning"
        } else {
            "Normal"
        };
        let now = Some(Time(self.context.now()));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("eks-steward-".into()),
                ..Default::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(self.node.into()),
                uid: self.uid.clone(),
                ..Default::default()
            },
            type_: Some(severity.into()),
            reason: traits.event.map(Into::into),
            message: Some(format!("{about}: {reason}")),
            source: Some(EventSource {
                component: Some(format!("eks-steward/{}", kube.function)),
                host: None,
            }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Default::default()
        };
        let (events, params) = (kube.within::<Event>(EVENT_NAMESPACE), PostParams::default());
        let created = kube.call_within(EVENT_LIMIT, CREATE_EVENT, events.create(&params, &event));
        if let Err(failure) = created.await {
            let cause = failure.cause.name();
            tracing::warn!(node = self.node, cause, reason = %failure, "no Event was left");
        }
    }
}
