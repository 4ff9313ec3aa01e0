//! The order and the number of calls.

use steward_core::instance::State::{Running, Terminated};
use steward_fake::Fault::Delay;
use steward_fake::{Call, KUBERNETES_LATENCY, World, now, objects};
use tokio::time::{Instant, sleep};

use super::{Process, SECOND, add_database, terminated_machines, terminations};

fn add_web_pods(world: &World, node: &str, count: usize) {
    for number in 0..count {
        let name = format!("{node}-web-{number}");
        world.put("pods", objects::pod(&name, node, "ReplicaSet"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_process_deletes_a_databases_pod_in_its_sixth_round_trip() {
    let (world, node) = (World::default(), "ip-10-0-0-1.ec2.internal");
    let instance = world.machine(node, Terminated);
    world.put("leases", objects::lease(node, now()));
    let volume = add_database(&world, node);
    let attachment = objects::attachment(&volume, node, &instance);
    world.put("volumeattachments", attachment);
    let started = Instant::now();
    let process = Process::start(&world);
    process.invoke(terminations(&[instance])).await;

    let [deletion] = &world.calls("delete pods")[..] else {
        panic!("a plain pod takes one call")
    };
    assert_eq!(deletion.sent - started, 5 * KUBERNETES_LATENCY);
    assert!(world.calls("patch pods/status").is_empty());
    // Beside the read of the Node, and then once more for namesakes.
    let calls_to_ec2 = world.calls("ec2:DescribeInstances").into_iter();
    let sent: Vec<_> = calls_to_ec2.map(|call| call.sent - started).collect();
    assert_eq!(sent, [KUBERNETES_LATENCY, 2 * KUBERNETES_LATENCY]);
}

#[tokio::test(start_paused = true)]
async fn an_event_after_a_quiet_spell_reads_at_once_but_writes_only_after_describe_cluster() {
    let world = World::default();
    let instance = world.machine("worker", Running);
    let process = Process::start(&world);
    process.invoke(objects::sweep()).await;
    sleep(240 * SECOND).await;
    world.set_state(&instance, Terminated);
    world.fail("eks:DescribeCluster", 1, Delay(SECOND / 2));
    let started = Instant::now();
    process.invoke(terminations(&[instance])).await;

    assert_eq!(world.calls("get nodes")[0].sent, started);
    assert_eq!(world.calls("patch nodes")[0].sent, started + SECOND / 2);
    assert!(world.names("nodes").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_event_after_a_quiet_spell_is_not_held_up_by_a_client_that_cannot_be_kept() {
    for setting in ["", "kubeconfigSecret: prod"] {
        let world = World::default();
        let instance = world.machine("worker", Running);
        let config = format!("clusters: [{{name: prod, {setting}}}]");
        let process = Process::with_config(&world, &config);
        process.invoke(objects::sweep()).await;
        sleep(240 * SECOND).await;
        world.rotate_ca();
        world.set_state(&instance, Terminated);
        // The early call to EC2 is still under way when the description arrives.
        world.fail("ec2:DescribeInstances", 1, Delay(SECOND / 2));
        for call in ["eks:DescribeCluster", "secretsmanager:GetSecretValue"] {
            world.fail(call, 1, Delay(SECOND / 10));
        }
        let run = process.invoke(terminations(&[instance])).await;

        assert_eq!(
            (run.count("removed"), run.count("failed")),
            (1, 0),
            "{setting}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_taints_every_node_and_then_frees_every_volume_before_other_pods_go() {
    let world = World::default();
    for number in 0..terminated_machines(&world, 40).len() {
        add_database(&world, &format!("dead-{number}"));
    }
    Process::start(&world).invoke(objects::sweep()).await;

    let deletions = world.calls("delete pods");
    let is_database = |call: &Call| call.target.ends_with("-db");
    assert!(world.calls("patch nodes")[39].sent < deletions[0].sent);
    assert_eq!(deletions.len(), 80);
    assert!(deletions[..40].iter().all(is_database));
}

#[tokio::test(start_paused = true)]
async fn in_a_backlog_full_nodes_are_tainted_then_freed_then_emptied_in_a_delivery_each() {
    let world = World::default();
    let batch = terminations(&terminated_machines(&world, 10));
    for node in world.names("nodes") {
        add_web_pods(&world, &node, 20);
        for suffix in ["a", "b", "c"] {
            let pod = objects::database_pod(&format!("{node}-db-{suffix}"), &node);
            world.put("pods", pod);
        }
    }
    let process = Process::start(&world);
    for expected in [(0, 10), (30, 10), (210, 0)] {
        let run = process.invoke(batch.clone()).await;
        assert_eq!((run.count("pod-deleted"), run.requeued), expected);
    }
    assert!(world.names("nodes").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_behind_a_slow_webhook_delays_the_others_by_seconds() {
    let world = World::default();
    let batch = terminations(&terminated_machines(&world, 6));
    let guarded = add_database(&world, "dead-0");
    for node in &world.names("nodes")[1..] {
        add_web_pods(&world, node, 5);
    }
    world.on("delete pods", move |call| {
        (call.target == guarded).then_some(Delay(30 * SECOND))
    });
    let started = Instant::now();
    Process::start(&world).invoke(batch).await;

    let deletions = world.calls("delete nodes");
    assert!(deletions[4].sent < started + 5 * SECOND);
    assert_eq!(deletions[5].target, "dead-0");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_changes_after_the_last_check_is_checked_again() {
    let world = World::default();
    let instances = terminated_machines(&world, 1);
    let adopter = world.clone();
    world.on("delete pods", move |_| {
        let mut node = adopter.get("nodes", "dead-0").unwrap();
        node["status"]["nodeInfo"]["systemUUID"] = "newcomer".into();
        adopter.put("nodes", node);
        adopter.put("leases", objects::lease("dead-0", now() + 10 * SECOND));
        None
    });
    let run = Process::start(&world)
        .invoke(terminations(&instances))
        .await;

    assert_eq!((run.count("held"), run.count("removed")), (1, 0));
}
