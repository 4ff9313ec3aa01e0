//! The whole function against scripted Kubernetes and AWS, on a paused clock.

use serde_json::json;
use steward_core::ledger::{self, Hold, Ledger};
use steward_core::marks;
use steward_fake::{Fault, Invocation, Process, World};

/// A cluster whose ledger has a hold that is over, which the healer must record.
fn world_after_an_outage() -> World {
    let held = Ledger {
        cluster_hold: Some(Hold { ended: None }),
        ..Ledger::default()
    };
    let data = json!({ ledger::KEY: marks::store(Some(&held)) });
    let world = World::default();
    let object = json!({"metadata": {"name": ledger::NAME}, "data": data});
    world.put("configmaps", object);
    world
}

async fn heal(world: &World) -> Invocation {
    let process = Process::<crate::Healer>::start(world);
    process.invoke(json!({"action": "heal"})).await
}

#[tokio::test(start_paused = true)]
async fn a_conflict_or_a_throttle_is_retried_from_the_first_read() {
    for (status, count) in [(409, 2), (429, 40)] {
        let world = world_after_an_outage();
        world.fail("patch configmaps", count, Fault::Status(status));

        assert_eq!(heal(&world).await.count("failed"), 0, "{status}");
        assert_eq!(world.calls("patch configmaps").len(), count + 1);
        assert!(world.calls("get configmaps").len() > 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ledger_that_keeps_changing_is_reported() {
    let world = world_after_an_outage();
    world.fail("patch configmaps", usize::MAX, Fault::Status(409));

    let run = heal(&world).await;
    assert!(run.reasons("failed")[0].contains("keeps changing"));
}
