//! The client's limits, on paused time, against a server in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use http::{Request, Response};
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use kube::client::Body;
use serde_json::json;
use steward_core::function::Function;
use steward_core::rights::{DELETE_NODE, GET_NODE};
use steward_core::{Cause, Result};
use tokio::time::{Instant, sleep};
use tower::retry::Retry;
use tower::{BoxError, service_fn};

use super::client::{Kube, unless_it_took_effect};
use super::login::Caller;
use super::retry::SafeRetry;

const SECOND: Duration = Duration::from_secs(1);

/// A client, and a count of its requests. The name of the Node that is asked for says what the
/// server does.
fn connect() -> (Kube, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let server = service_fn(move |request: Request<Body>| {
        count.fetch_add(1, Ordering::Relaxed);
        async move {
            let (seconds, code) = match request.uri().path().rsplit('/').next() {
                Some("silent") => (3600, 200),
                Some("past-a-webhook") => (30, 200),
                Some("slow") => (4, 200),
                Some("busy") => (1, 200),
                Some("missing") => (0, 404),
                Some("throttled") => (0, 429),
                Some("timed-out") => (0, 504),
                _ => (0, 200),
            };
            sleep(seconds * SECOND).await;
            let body = match code {
                200 => json!({"metadata": {}}),
                _ => json!({"status": "Failure", "code": code}),
            };
            let body = Body::from(body.to_string().into_bytes());
            let response = Response::builder().status(code).body(body);
            response.map_err(BoxError::from)
        }
    });
    let client = Client::new(Retry::new(SafeRetry::default(), server.clone()), "default");
    let (single_shot, caller) = (Client::new(server, "default"), Caller::Other(String::new()));
    let kube = Kube::from_clients(Function::NodeRemover, client, single_shot, caller);
    (kube, requests)
}

async fn get(kube: &Kube, name: &str) -> Result<(), Cause> {
    let node = kube.call(GET_NODE, kube.all::<Node>().get(name)).await;
    node.map(drop).map_err(|failure| failure.cause)
}

async fn delete(kube: &Kube, name: &str) -> Result<()> {
    let (nodes, params) = (kube.all::<Node>(), Default::default());
    kube.call(DELETE_NODE, nodes.delete(name, &params))
        .await
        .map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_read_times_out_after_five_seconds_and_a_write_waits_for_any_webhook() {
    let (kube, started) = (connect().0, Instant::now());
    assert_eq!(get(&kube, "silent").await, Err(Cause::Unavailable));
    assert_eq!(started.elapsed(), 5 * SECOND);
    assert_eq!(delete(&kube, "past-a-webhook").await, Ok(()));

    let started = Instant::now();
    let failure = delete(&kube, "silent").await.unwrap_err();
    assert_eq!(
        failure.message,
        "delete nodes got no answer: timed out after 35s"
    );
    assert_eq!(started.elapsed(), 35 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_lasting_throttle_is_named_and_no_write_is_sent_again_on_old_facts() {
    let (kube, requests) = connect();
    // A request's time is its own, however long the client has been in use.
    assert_eq!(delete(&kube, "past-a-webhook").await, Ok(()));
    let started = Instant::now();
    let failure = delete(&kube, "throttled").await.unwrap_err();
    assert!(failure.is_throttle && failure.message.contains("429"));
    assert!(requests.load(Ordering::Relaxed) > 2 && started.elapsed() <= 4 * SECOND);
    assert!(!kube.health.needs_reconnect());
}

#[tokio::test(start_paused = true)]
async fn sixteen_calls_are_in_flight_and_waiting_for_a_permit_uses_up_no_timeout() {
    let (kube, requests) = connect();
    let calls = join_all((0..160).map(|_| get(&kube, "busy")));
    let at_first = async {
        sleep(SECOND / 2).await;
        requests.load(Ordering::Relaxed)
    };
    let (results, in_flight) = tokio::join!(calls, at_first);
    assert_eq!(in_flight, 16);
    assert_eq!(results, [Ok(()); 160]);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_release_their_permits() {
    let (kube, started) = (connect().0, Instant::now());
    let slow = join_all((0..16).map(|_| delete(&kube, "past-a-webhook")));
    let behind = async { (get(&kube, "well").await, started.elapsed()) };
    let (slow, behind) = tokio::join!(slow, behind);
    assert_eq!(behind, (Ok(()), 2 * SECOND));
    assert!(slow.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn after_three_unanswered_calls_and_a_failed_probe_calls_fail_unsent_for_a_second() {
    let ((kube, requests), started) = (connect(), Instant::now());
    for name in ["silent", "silent", "silent", "silent", "well", "well"] {
        assert_eq!(get(&kube, name).await, Err(Cause::Unavailable));
    }
    assert_eq!(requests.load(Ordering::Relaxed), 4);
    assert_eq!(started.elapsed(), 20 * SECOND);
    assert!(kube.health.needs_reconnect());

    sleep(SECOND).await;
    let results = join_all((0..3).map(|_| get(&kube, "well"))).await;
    assert_eq!(results, [Ok(()); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_to_a_hung_server_all_fail_within_three_timeouts() {
    let ((kube, requests), started) = (connect(), Instant::now());
    let results = join_all((0..1000).map(|_| get(&kube, "silent"))).await;
    assert!(results.iter().all(Result::is_err));
    assert!(started.elapsed() <= 16 * SECOND && requests.load(Ordering::Relaxed) < 60);
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_beside_an_answered_call_do_not_count_against_the_server() {
    let (kube, _) = connect();
    let names = ["silent", "silent", "silent", "silent", "busy"];
    join_all(names.map(|name| get(&kube, name))).await;
    assert!(!kube.health.is_unresponsive());
}

#[tokio::test(start_paused = true)]
async fn even_a_refusal_is_an_answer_and_starts_the_count_again() {
    let (kube, _) = connect();
    for name in ["silent", "silent", "missing", "silent", "silent"] {
        assert!(get(&kube, name).await.is_err());
    }
    assert_eq!(get(&kube, "well").await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn missing_a_short_timeout_does_not_count_against_the_server() {
    let (kube, started) = (connect().0, Instant::now());
    let nodes = kube.all::<Node>();
    for _ in 0..4 {
        let result = kube.call_within(SECOND, GET_NODE, nodes.get("slow")).await;
        assert_eq!(result.unwrap_err().cause, Cause::OutOfTime);
    }
    assert_eq!(started.elapsed(), 4 * SECOND);
    assert!(!kube.health.needs_reconnect());
    assert_eq!(get(&kube, "well").await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_met_a_504_is_sent_once_and_counts_if_it_landed() {
    let (kube, requests) = connect();
    let written = delete(&kube, "timed-out").await;
    assert_eq!(requests.load(Ordering::Relaxed), 1);

    let landed = unless_it_took_effect(written.clone(), async || Ok(true)).await;
    assert_eq!(landed, Ok(()));
    let lost = unless_it_took_effect(written, async || Ok(false)).await;
    assert_eq!(lost.unwrap_err().cause, Cause::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_server_error_may_be_a_proxys_and_so_proves_no_login() {
    let (kube, _) = connect();
    assert!(delete(&kube, "timed-out").await.is_err());
    assert!(!kube.health.has_accepted_login());
    assert!(delete(&kube, "missing").await.is_err());
    assert!(kube.health.has_accepted_login());
}
