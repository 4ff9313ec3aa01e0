//! The whole function against scripted Kubernetes and AWS, on a paused clock.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use steward_core::instance::State::Running;
use steward_fake::Fault::{Delay, Hang, Status};
use steward_fake::{Fault, World, now, objects};
use tokio::time::{Instant, sleep};

type Process = steward_fake::Process<crate::Drainer>;

const SECOND: Duration = Duration::from_secs(1);
const EVICT: &str = "create pods/eviction";
const COMPLETE: &str = "autoscaling:CompleteLifecycleAction";

/// Returns its instance.
fn add_node(world: &World, name: &str) -> String {
    let instance = world.machine(name, Running);
    let mut node = world.get("nodes", name).unwrap();
    node["status"]["allocatable"] = json!({"pods": "110"});
    world.put("nodes", node);
    instance
}

/// Nodes named `node-0` and so on, each with a pod named like `node-0-web`. Returns their instances.
fn workers(world: &World, count: usize) -> Vec<String> {
    let worker = |number| {
        let node = format!("node-{number}");
        world.put(
            "pods",
            objects::pod(&format!("{node}-web"), &node, "ReplicaSet"),
        );
        add_node(world, &node)
    };
    (0..count).map(worker).collect()
}

/// The workers have reboots in an hour, a minute apart. The Node `spare` is empty.
fn workers_due_for_reboots(world: &World, count: usize) {
    for (minutes, instance) in (60..).zip(workers(world, count)) {
        world.schedule_reboot(&instance, now() + minutes * 60 * SECOND);
    }
    add_node(world, "spare");
}

fn fail_for(world: &World, call: &'static str, target: &'static str, fault: Fault) {
    world.on(call, move |call| (call.target == target).then_some(fault));
}

/// Each call's target, and its whole seconds since `started`.
fn timeline(world: &World, call: &str, started: Instant) -> Vec<String> {
    let calls = world.calls(call).into_iter();
    let describe = |call: steward_fake::Call| {
        format!("{} at {}", call.target, (call.sent - started).as_secs())
    };
    let mut timeline: Vec<_> = calls.map(describe).collect();
    timeline.sort();
    timeline
}

fn is_cordoned(world: &World, node: &str) -> bool {
    world.get("nodes", node).unwrap()["spec"]["unschedulable"] == true
}

#[tokio::test(start_paused = true)]
async fn every_cordon_comes_before_any_eviction_even_if_one_is_slow() {
    let (world, started) = (World::default(), Instant::now());
    let warnings = objects::spot_warnings(&workers(&world, 2), now());
    fail_for(&world, "patch nodes", "node-1", Delay(10 * SECOND));
    Process::start(&world).invoke(warnings).await;

    assert_eq!(
        timeline(&world, EVICT, started),
        ["node-0-web at 10", "node-1-web at 10"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_cordon_that_hangs_delays_the_other_nodes_by_twenty_seconds() {
    let (world, started) = (World::default(), Instant::now());
    let warnings = objects::spot_warnings(&workers(&world, 2), now());
    fail_for(&world, "patch nodes", "node-1", Hang);
    Process::start(&world).invoke(warnings).await;

    assert_eq!(timeline(&world, EVICT, started), ["node-0-web at 20"]);
}

#[tokio::test(start_paused = true)]
async fn a_cordon_that_keeps_conflicting_has_one_retry_loop_and_delays_the_others_by_twenty_seconds()
 {
    let world = World::default();
    let warnings = objects::spot_warnings(&workers(&world, 2), now());
    fail_for(&world, "patch nodes", "node-1", Status(409));
    let process = Process::start(&world);
    let run = process.invoke(warnings.clone()).await;
    assert_eq!(world.calls("patch nodes").len(), 1 + 7);
    assert_eq!(
        (run.count("failed"), run.count("pod-evicted"), run.requeued),
        (1, 0, 2)
    );

    sleep(20 * SECOND).await;
    assert_eq!(process.invoke(warnings).await.count("pod-evicted"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_hangs_delays_no_other_nodes_evictions_or_hook() {
    let (world, started) = (World::default(), Instant::now());
    let mut instances = workers(&world, 2);
    let empty = add_node(&world, "empty");
    instances.push(empty.clone());
    fail_for(&world, EVICT, "node-0-web", Hang);
    let run = Process::start(&world)
        .invoke(objects::terminate_hooks(&instances, now()))
        .await;

    let heartbeats = world.calls("autoscaling:RecordLifecycleActionHeartbeat");
    assert!(heartbeats[2].sent < world.calls("patch nodes")[0].sent);
    assert_eq!(
        timeline(&world, EVICT, started),
        ["node-0-web at 0", "node-1-web at 0"]
    );
    let [completion] = &world.calls(COMPLETE)[..] else {
        panic!("only the empty Node is drained")
    };
    assert!(completion.target.contains(&empty) && completion.sent < started + SECOND);
    assert_eq!(run.requeued, 2);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_evicts_only_while_the_other_due_nodes_are_on_standby() {
    let (world, started) = (World::default(), Instant::now());
    workers_due_for_reboots(&world, 2);
    world.schedule_reboot(&add_node(&world, "node-2"), now() + 7000 * SECOND);
    fail_for(&world, "patch nodes", "node-2", Delay(5 * SECOND));
    let run = Process::start(&world).invoke(objects::sweep()).await;

    assert_eq!(timeline(&world, EVICT, started), ["node-0-web at 5"]);
    let cordoned = ["node-0", "node-1", "node-2"].map(|it| is_cordoned(&world, it));
    assert_eq!(cordoned, [true, false, false]);
    assert_eq!(["drained", "restored"].map(|it| run.count(it)), [1, 2]);
    assert_eq!(world.calls("list csinodes").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_another_process_puts_over_the_cap_is_uncordoned_even_after_a_conflict() {
    let world = World::default();
    workers_due_for_reboots(&world, 1);
    let (other_process, mut patches) = (world.clone(), 0);
    world.on("patch nodes", move |_| {
        patches += 1;
        if patches == 1 {
            let mark = json!({
                "format": "v1", "at": now(), "expires": now() + 3600 * SECOND,
                "uncordon": true, "reason": "", "advisory": "rebalance",
            });
            let mut node = other_process.get("nodes", "spare").unwrap();
            node["metadata"]["annotations"] = json!({"eks-steward/node-drainer": mark.to_string()});
            node["spec"]["unschedulable"] = true.into();
            other_process.put("nodes", node);
        }
        (patches == 2).then_some(Status(409))
    });
    let run = Process::start(&world).invoke(objects::sweep()).await;

    assert_eq!(
        ["cordoned", "restored", "pod-evicted"].map(|it| run.count(it)),
        [1, 1, 0]
    );
    assert!(!is_cordoned(&world, "node-0"));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_reads_an_accounts_events_and_each_instance_once() {
    let world = World::default();
    world.schedule_reboot(&add_node(&world, "idle"), now() + 3600 * SECOND);
    let config = "clusters: [{name: prod}, {name: dev}, {name: test}]";
    let run = Process::with_config(&world, config)
        .invoke(objects::sweep())
        .await;

    assert_eq!(["swept", "kept"].map(|it| run.count(it)), [3, 1]);
    let reads = ["ec2:DescribeInstanceStatus", "ec2:DescribeInstances"];
    assert_eq!(reads.map(|it| world.calls(it).len()), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn clusters_that_one_sweep_does_not_reach_come_first_in_the_next() {
    let world = World::default();
    // Each of these holds its permit for over four seconds, so a sweep reaches about 900.
    world.fail("list nodes", usize::MAX, Delay(Duration::from_millis(4500)));
    let names: Vec<_> = (0..1000)
        .map(|number| format!("{{name: c{number}}}"))
        .collect();
    let config = format!("clusters: [{}]", names.join(", "));
    let process = Process::with_config(&world, &config);
    let mut swept = BTreeSet::new();
    for _ in 0..2 {
        let items = process.invoke(objects::sweep()).await.items.into_iter();
        let done = items.filter(|item| item.outcome == "swept");
        swept.extend(done.map(|item| item.subject.cluster));
    }

    assert_eq!(swept.len(), names.len());
}
