//! The whole function against scripted Kubernetes and AWS, on a paused clock.

use std::time::Duration;

use serde_json::{Value, json};
use steward_access::driver::SLOW_AFTER;
use steward_fake::{Fault, Process, World};

const REGIONS: [&str; 4] = ["us-east-1", "us-east-2", "us-west-1", "us-west-2"];

/// Runs a new process for 64 clusters that are spread over these regions. Their tokens go to a hub
/// in the first region, which has no token itself.
async fn refresh(world: &World, regions: &[&str]) {
    let names: Vec<_> = (0..64).map(|number| format!("c{number}")).collect();
    let entry = |(name, region)| json!({"name": name, "region": region});
    let mut clusters: Vec<Value> = names
        .iter()
        .zip(regions.iter().cycle())
        .map(entry)
        .collect();
    clusters.push(json!({"name": "hub", "region": regions[0]}));
    let rule = json!({
        "clusters": names,
        "serviceAccount": {"namespace": "ci", "name": "deployer"},
        "to": [{"kubernetes": {"cluster": "hub", "name": "{cluster}"}}],
    });
    let config = json!({"clusters": clusters, "tokens": [rule]});
    world.fail(
        "secretsmanager:DescribeSecret",
        usize::MAX,
        Fault::Status(403),
    );
    let process = Process::<crate::Refresher>::with_config(world, &config.to_string());
    process.invoke(json!({})).await;
}

#[tokio::test(start_paused = true)]
async fn all_regions_share_a_limit_on_descriptions_which_those_that_hang_soon_leave() {
    let world = World::default();
    world.fail("eks:DescribeCluster", usize::MAX, Fault::Hang);
    refresh(&world, &REGIONS).await;

    let calls = world.calls("eks:DescribeCluster");
    let sent_by = |time| {
        calls
            .iter()
            .filter(|it| it.sent <= calls[0].sent + time)
            .count()
    };
    assert_eq!((sent_by(SLOW_AFTER / 2), sent_by(SLOW_AFTER)), (48, 64));
}

#[tokio::test(start_paused = true)]
async fn a_hub_does_not_queue_behind_the_clusters_that_have_yet_to_be_described() {
    let (world, delay) = (World::default(), Fault::Delay(Duration::from_secs(1)));
    world.fail("eks:DescribeCluster", usize::MAX, delay);
    refresh(&world, &REGIONS[..1]).await;

    let last_description = world.calls("eks:DescribeCluster").pop().unwrap();
    assert!(world.calls("get secrets")[0].sent < last_description.sent);
}
