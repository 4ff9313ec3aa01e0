//! Calls that fail while several Nodes are being reconciled.

use steward_core::instance::State::{Running, Terminated};
use steward_fake::Fault::{Hang, LoseReply, Status};
use steward_fake::{World, now, objects};
use tokio::time::{Instant, sleep};

use super::{Process, SECOND, add_database, terminated_machines, terminations};

#[tokio::test(start_paused = true)]
async fn a_few_hung_reads_among_answered_ones_cost_a_sweep_no_node() {
    let world = World::default();
    terminated_machines(&world, 100);
    world.fail("get nodes", 3, Hang);
    let sweep = Process::start(&world).invoke(objects::sweep()).await;

    assert_eq!((sweep.count("removed"), sweep.count("failed")), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn deletions_whose_replies_are_lost_together_are_all_recorded() {
    let world = World::default();
    let instances = terminated_machines(&world, 1);
    for name in ["a", "b", "c", "d"] {
        world.put("pods", objects::pod(name, "dead-0", "ReplicaSet"));
    }
    world.on("delete pods", |call| {
        (!call.is_dry_run).then_some(LoseReply)
    });
    let run = Process::start(&world)
        .invoke(terminations(&instances))
        .await;

    assert_eq!((run.count("pod-deleted"), run.count("removed")), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn one_failed_read_drops_no_old_message_whose_cluster_is_known() {
    let world = World::default();
    let old_batch = terminations(&terminated_machines(&world, 3));
    sleep(70 * SECOND).await;
    world.fail("get nodes", 1, Status(500));
    let process = Process::start(&world);
    let first = process.invoke(old_batch.clone()).await;
    assert_eq!(first.count("left-to-sweep"), 0);
    assert_eq!(first.requeued, world.names("nodes").len());

    process.invoke(old_batch).await;
    assert!(world.names("nodes").is_empty());
}

#[tokio::test(start_paused = true)]
async fn volumes_get_their_wait_though_the_pods_go_long_after_the_taint() {
    let world = World::default();
    let instances = terminated_machines(&world, 1);
    let volume = add_database(&world, "dead-0");
    let attachment = objects::attachment(&volume, "dead-0", &instances[0]);
    world.put("volumeattachments", attachment);
    let batch = terminations(&instances);
    world.fail("list pods", usize::MAX, Status(500));
    let tainted = Process::start(&world).invoke(batch.clone()).await;
    assert_eq!(
        (tainted.count("fenced"), tainted.count("pod-deleted")),
        (1, 0)
    );

    world.clear_faults();
    sleep(180 * SECOND).await;
    let freed = Process::start(&world).invoke(batch.clone()).await;
    assert_eq!((freed.count("pod-deleted"), freed.count("removed")), (2, 0));

    sleep(100 * SECOND).await;
    let waiting = Process::start(&world).invoke(batch.clone()).await;
    assert_eq!((waiting.requeued, waiting.count("removed")), (1, 0));

    sleep(20 * SECOND).await;
    let overdue = Process::start(&world).invoke(batch).await;
    assert!(overdue.reasons("removed")[0].contains("still attached after 2m"));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_read_that_nodes_share_is_made_again() {
    let world = World::default();
    terminated_machines(&world, 3);
    add_database(&world, "");
    let throttled_until = Instant::now() + 10 * SECOND;
    world.on("get persistentvolumeclaims", move |call| {
        (call.sent < throttled_until).then_some(Status(429))
    });
    let config = "{clusters: [{name: prod}], nodes: {releaseLocalVolumes: [nvme]}}";
    let process = Process::with_config(&world, config);
    let sweep = process.invoke(objects::sweep()).await;

    assert_eq!((sweep.count("removed"), sweep.count("failed")), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retried_deletion_counts_once_against_the_limit_on_unknown_instances() {
    let world = World::default();
    world.machine("alive", Running);
    for number in 0..12 {
        world.machine(&format!("forgotten-{number}"), None);
    }
    let throttled_until = Instant::now() + 6 * SECOND;
    world.on("delete nodes", move |call| {
        (call.sent < throttled_until).then_some(Status(429))
    });
    let sweep = Process::start(&world).invoke(objects::sweep()).await;

    assert_eq!((sweep.count("removed"), sweep.count("kept")), (10, 2));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_keeps_conflicting_is_reported_and_holds_back_no_other() {
    let world = World::default();
    terminated_machines(&world, 3);
    world.on("patch nodes", |call| {
        (call.target == "dead-1").then_some(Status(409))
    });
    let sweep = Process::start(&world).invoke(objects::sweep()).await;

    assert_eq!(world.names("nodes"), ["dead-1"]);
    assert_eq!(sweep.count("failed"), 1);
    assert!(sweep.reasons("failed")[0].contains("keeps changing"));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_connection_names_the_call_that_was_throttled() {
    let role = "role: 'arn:aws:iam::111122223333:role/steward'";
    for (setting, call) in [
        (role, "sts:AssumeRole"),
        ("kubeconfigSecret: prod", "secretsmanager:GetSecretValue"),
        ("", "eks:DescribeCluster"),
    ] {
        let world = World::default();
        let instance = world.machine("dead", Terminated);
        world.fail(call, usize::MAX, Status(429));
        let config = format!("clusters: [{{name: prod, {setting}}}]");
        let process = Process::with_config(&world, &config);
        let run = process.invoke(terminations(&[instance])).await;

        let reasons = run.reasons("failed");
        assert!(reasons[0].contains(call), "{reasons:?}");
        assert_eq!(run.requeued, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_comes_back_if_one_of_its_instances_two_nodes_cannot_be_read() {
    let world = World::default();
    let instances = terminated_machines(&world, 1);
    world.put("nodes", objects::node("twin", &instances[0], now()));
    world.on("get nodes", |call| {
        (call.target == "twin").then_some(Status(500))
    });
    let run = Process::start(&world)
        .invoke(terminations(&instances))
        .await;

    assert_eq!(run.requeued, 1);
}
