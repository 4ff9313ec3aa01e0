//! The index, on paused time, against a server that follows a script.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use jiff::Timestamp;
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use steward_access::kube::{Caller, Kube};
use steward_access::time::Clock;
use steward_core::function::Function;
use steward_core::instance::InstanceId;
use steward_core::{Cause, Result};
use tokio::time::{Instant, sleep};
use tower::service_fn;

use super::{Index, Key};
use crate::wire::Node;

const INSTANCE: &str = "i-0123abcd";
const SECOND: Duration = Duration::from_secs(1);

thread_local! {
    static STARTED: Cell<Instant> = Cell::new(Instant::now());
}

/// A time of day that follows tokio's paused time.
fn now() -> Timestamp {
    Timestamp::UNIX_EPOCH + STARTED.get().elapsed()
}

/// A request that the server expects, by one parameter of its query, and its reply.
struct Exchange {
    parameter: String,
    status: u16,
    body: String,
    delay: Duration,
}

fn exchange(parameter: &str, body: impl ToString) -> Exchange {
    Exchange {
        parameter: parameter.into(),
        status: 200,
        body: body.to_string(),
        delay: Duration::ZERO,
    }
}

fn node(name: &str, version: u64) -> Value {
    json!({
        "metadata": {"name": name, "resourceVersion": version.to_string()},
        "spec": {"providerID": format!("aws:///us-east-1a/{INSTANCE}")},
    })
}

fn page(names: &[&str], version: u64, next: &str) -> Value {
    let items: Vec<_> = names.iter().map(|name| node(name, version)).collect();
    let metadata = json!({"resourceVersion": version.to_string(), "continue": next});
    json!({"metadata": metadata, "items": items})
}

fn list(names: &[&str], version: u64) -> Exchange {
    exchange("limit=250", page(names, version, ""))
}

fn latest(version: u64) -> Exchange {
    exchange("limit=1", page(&[], version, ""))
}

fn watch(from: u64, events: &[(&str, Value)]) -> Exchange {
    let mut lines = String::new();
    for (kind, object) in events {
        lines += &format!("{}\n", json!({"type": kind, "object": object}));
    }
    exchange(&format!("resourceVersion={from}"), lines)
}

fn status(code: u16) -> Value {
    json!({"status": "Failure", "code": code})
}

fn refused(parameter: &str, code: u16) -> Exchange {
    Exchange {
        status: code,
        ..exchange(parameter, status(code))
    }
}

struct Fixture {
    index: Index<Node>,
    kube: Kube,
    script: Arc<Mutex<VecDeque<Exchange>>>,
}

impl Fixture {
    /// An index that has listed the Node `a` at version 10, a second ago.
    async fn listed() -> Self {
        STARTED.set(Instant::now());
        let script = Arc::new(Mutex::new(VecDeque::<Exchange>::new()));
        let remaining = script.clone();
        let server = service_fn(move |request: Request<Body>| {
            let next = remaining.lock().unwrap().pop_front();
            async move {
                let query = request.uri().query().unwrap_or_default();
                let next = next.unwrap_or_else(|| panic!("unexpected request: {query}"));
                let mut parameters = query.split('&');
                assert!(parameters.any(|each| each == next.parameter), "{query}");
                sleep(next.delay).await;
                let body = Body::from(next.body.into_bytes());
                Response::builder().status(next.status).body(body)
            }
        });
        let (client, caller) = (Client::new(server, "default"), Caller::Other(String::new()));
        let kube = Kube::from_clients(Function::NodeRemover, client.clone(), client, caller);
        let fixture = Self {
            index: Index::new(Clock(now)),
            kube,
            script,
        };
        fixture.catch_up([list(&["a"], 10)]).await.unwrap();
        sleep(SECOND).await;
        fixture
    }

    /// Catches up to now by exactly these requests, and returns the instance's Nodes.
    async fn catch_up(&self, script: impl IntoIterator<Item = Exchange>) -> Result<Vec<String>> {
        self.script.lock().unwrap().extend(script);
        let result = self.index.catch_up(&self.kube, now()).await;
        assert_eq!(self.script.lock().unwrap().len(), 0, "requests not made");
        result.map(|()| self.names())
    }

    fn names(&self) -> Vec<String> {
        let key = Key::Instance(InstanceId::parse(INSTANCE).unwrap());
        self.index.names(&key).into_iter().collect()
    }
}

#[tokio::test(start_paused = true)]
async fn after_five_minutes_it_lists_again_page_by_page() {
    let fixture = Fixture::listed().await;
    sleep(298 * SECOND).await;
    assert_eq!(fixture.catch_up([latest(10)]).await.unwrap(), ["a"]);

    sleep(300 * SECOND).await;
    let first = exchange("limit=250", page(&["b"], 20, "next"));
    let second = exchange("continue=next", page(&["c"], 20, ""));
    assert_eq!(fixture.catch_up([first, second]).await.unwrap(), ["b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn half_a_list_replaces_nothing_and_is_not_taken_for_complete() {
    let fixture = Fixture::listed().await;
    sleep(300 * SECOND).await;
    let first = exchange("limit=250", page(&["b"], 20, "next"));
    let result = fixture
        .catch_up([first, refused("continue=next", 410)])
        .await;
    assert_eq!(result.unwrap_err().cause, Cause::Unavailable);
    assert_eq!(fixture.names(), ["a"]);
    assert_eq!(fixture.catch_up([list(&["c"], 21)]).await.unwrap(), ["c"]);
}

#[tokio::test(start_paused = true)]
async fn it_catches_up_by_watching_from_where_it_left_off() {
    let fixture = Fixture::listed().await;
    let first = watch(10, &[("ADDED", node("b", 11))]);
    let second = watch(11, &[("DELETED", node("a", 12))]);
    let names = fixture.catch_up([latest(12), first, second]).await;
    assert_eq!(names.unwrap(), ["b"]);
    // What is complete as of now needs no request.
    assert_eq!(fixture.catch_up([]).await.unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_proves_that_nothing_changed_only_if_it_ran_to_its_end() {
    let fixture = Fixture::listed().await;
    let whole = Exchange {
        delay: SECOND,
        ..watch(10, &[])
    };
    assert_eq!(fixture.catch_up([latest(12), whole]).await.unwrap(), ["a"]);

    let cut_short = [latest(12), watch(10, &[]), list(&["b"], 12)];
    assert_eq!(fixture.catch_up(cut_short).await.unwrap(), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_410_as_a_status_or_as_an_event_makes_it_list() {
    for gone in [
        refused("resourceVersion=10", 410),
        watch(10, &[("ERROR", status(410))]),
    ] {
        // Late, so that it can't pass for a watch that was merely cut short.
        let gone = Exchange {
            delay: SECOND,
            ..gone
        };
        let fixture = Fixture::listed().await;
        let names = fixture.catch_up([latest(99), gone, list(&["b"], 99)]).await;
        assert_eq!(names.unwrap(), ["b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_that_went_back_makes_it_list() {
    let fixture = Fixture::listed().await;
    let names = fixture.catch_up([latest(3), list(&["b"], 3)]).await;
    assert_eq!(names.unwrap(), ["b"]);
}
