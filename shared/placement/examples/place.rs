//! Lets the lab query placement. It reads JSON values from standard input: first lists, like
//! `{"nodes": [...]}`, and then queries, each of which it answers on one line.

use std::io;

use serde::Deserialize;
use serde_json::{Deserializer, Value, json};
use steward_placement::{Builder, NodeChange, Placement, wire};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Namespaces(Vec<wire::Namespace>),
    Nodes(Vec<wire::Node>),
    CsiNodes(Vec<wire::CsiNode>),
    PersistentVolumes(Vec<wire::Volume>),
    PersistentVolumeClaims(Vec<wire::Claim>),
    VolumeAttachments(Vec<wire::Attachment>),
    Pods(Vec<wire::Pod>),
    Ask {
        node: String,
        gone: bool,
        pods: Vec<String>,
    },
}

fn main() -> serde_json::Result<()> {
    let (mut all, mut snapshot) = (Builder::default(), None);
    let stdin = io::BufReader::new(io::stdin());
    for input in Deserializer::from_reader(stdin).into_iter() {
        match input? {
            Input::Namespaces(list) => list.into_iter().for_each(|it| all.add_namespace(it)),
            Input::Nodes(list) => list.into_iter().for_each(|it| all.add_node(it)),
            Input::CsiNodes(list) => list.into_iter().for_each(|it| all.add_csi_node(it)),
            Input::PersistentVolumes(list) => list.into_iter().for_each(|it| all.add_volume(it)),
            Input::PersistentVolumeClaims(list) => {
                list.into_iter().for_each(|it| all.add_claim(it))
            }
            Input::VolumeAttachments(list) => {
                list.into_iter().for_each(|it| all.add_attachment(it))
            }
            Input::Pods(list) => list.into_iter().for_each(|it| all.add_pod(it)),
            Input::Ask { node, gone, pods } => {
                let snapshot = snapshot.get_or_insert_with(|| std::mem::take(&mut all).finish());
                let change = if gone {
                    NodeChange::Deleted
                } else {
                    NodeChange::Cordoned
                };
                let pods: Vec<_> = pods.iter().map(String::as_str).collect();
                let answers = snapshot
                    .place(&node, change, &pods)
                    .into_iter()
                    .map(describe);
                println!("{}", Value::from_iter(answers));
            }
        }
    }
    Ok(())
}

fn describe(placement: Placement) -> Value {
    let (verdict, why) = match placement {
        Placement::Fits { node } => return json!({"verdict": "yes", "node": node}),
        Placement::Nowhere(why) => ("no", why),
        Placement::Undecided(why) => ("undecided", why),
    };
    let rules: Vec<_> = why
        .ruled_out
        .iter()
        .map(|it| format!("{:?}", it.0))
        .collect();
    json!({"verdict": verdict, "why": why.to_string(), "reason": why.reason, "rules": rules})
}
