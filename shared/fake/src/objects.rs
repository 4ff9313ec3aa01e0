//! Kubernetes objects and Lambda payloads, with only the fields that the functions read.

use jiff::Timestamp;
use serde_json::{Value, json};
use steward_core::instance::State;

pub const ACCOUNT: &str = "111122223333";
pub const REGION: &str = "us-east-1";
const EBS_DRIVER: &str = "ebs.csi.aws.com";

/// An old Node, whose kubelet last reported at `heartbeat`.
pub fn node(name: &str, instance: &str, heartbeat: Timestamp) -> Value {
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat});
    json!({
        "metadata": {"name": name, "creationTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"providerID": format!("aws:///{REGION}a/{instance}")},
        "status": {"conditions": [ready]},
    })
}

pub fn lease(name: &str, renewed: Timestamp) -> Value {
    json!({"metadata": {"name": name}, "spec": {"renewTime": renewed}})
}

/// A running pod whose controller is of this `kind` in the group `apps`.
pub fn pod(name: &str, node: &str, kind: &str) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "", "controller": true});
    json!({
        "metadata": {"name": name, "namespace": "default", "ownerReferences": [owner]},
        "spec": {"nodeName": node},
        "status": {"phase": "Running"},
    })
}

/// A StatefulSet's pod, with a claim of its own name.
pub fn database_pod(name: &str, node: &str) -> Value {
    let mut pod = pod(name, node, "StatefulSet");
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    pod
}

/// Bound to the volume of its own name.
pub fn claim(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"volumeName": name}})
}

pub fn attachment(volume: &str, node: &str, instance: &str) -> Value {
    json!({
        "metadata": {"name": volume, "annotations": {"csi.alpha.kubernetes.io/node-id": instance}},
        "spec": {"attacher": EBS_DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}},
    })
}

pub fn sweep() -> Value {
    json!({"action": "sweep"})
}

/// An SQS batch with one state change for each instance, which was first delivered at `time`.
pub fn batch(instances: &[String], state: State, time: Timestamp) -> Value {
    let kind = ("aws.ec2", "EC2 Instance State-change Notification");
    let detail = |id: &str| json!({"instance-id": id, "state": state.to_string()});
    events(instances, kind, detail, time)
}

pub fn spot_warnings(instances: &[String], time: Timestamp) -> Value {
    let kind = ("aws.ec2", "EC2 Spot Instance Interruption Warning");
    events(instances, kind, |id| json!({"instance-id": id}), time)
}

/// Each lifecycle action's token is its instance's ID.
pub fn terminate_hooks(instances: &[String], time: Timestamp) -> Value {
    let kind = ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action");
    let detail = |id: &str| {
        json!({
            "EC2InstanceId": id,
            "AutoScalingGroupName": "workers",
            "LifecycleHookName": "eks-steward-drain",
            "LifecycleActionToken": id,
        })
    };
    events(instances, kind, detail, time)
}

fn events(
    instances: &[String],
    (source, detail_type): (&str, &str),
    detail: impl Fn(&str) -> Value,
    time: Timestamp,
) -> Value {
    let milliseconds = time.as_millisecond().to_string();
    let record = |instance: &String| {
        let event = json!({
            "source": source,
            "detail-type": detail_type,
            "account": ACCOUNT,
            "region": REGION,
            "time": time,
            "detail": detail(instance),
        });
        json!({
            "messageId": instance,
            "receiptHandle": instance,
            "eventSourceARN": format!("arn:aws:sqs:{REGION}:{ACCOUNT}:events"),
            "body": event.to_string(),
            "attributes": {
                "SentTimestamp": milliseconds,
                "ApproximateFirstReceiveTimestamp": milliseconds,
            },
        })
    };
    json!({"Records": instances.iter().map(record).collect::<Vec<_>>()})
}
