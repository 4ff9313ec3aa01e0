//! Whether the Auto Scaling groups of a cluster's Nodes have a hook that is ours, and whether they
//! have a launch hook, which is never ours.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::LifecycleHook;
use aws_sdk_ec2::types::Instance;
use futures::FutureExt;
use kube::api::ListParams;
use steward_access::Context;
use steward_access::check::{Need, StepResult};
use steward_access::driver::Retry;
use steward_access::fleet::Connection;
use steward_core::rights::LIST_NODES;
use steward_core::{Cause, Failure, Result};
use steward_nodes::ec2;
use steward_nodes::node::NodeFacts;
use steward_nodes::wire::Node;

const PAGE_SIZE: u32 = 250;
const GROUP_TAG: &str = "aws:autoscaling:groupName";
/// EKS puts this tag on the instances of a managed node group, which it drains through its own
/// hook.
const MANAGED_TAG: &str = "eks:nodegroup-name";
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const LAUNCHING: &str = "autoscaling:EC2_INSTANCE_LAUNCHING";
const ADD_THE_HOOK: &str = "Deploy infra/cloudformation/drain-hook.yaml for each self-managed \
    group, or put its own hook's name in `drain.hooks`. To do without hooks, set `drain.hooks: []`";
const REMOVE_THE_HOOK: &str = "If aws-node-termination-handler completed it and has been \
    uninstalled, remove it with `aws autoscaling delete-lifecycle-hook`";

type HooksByGroup = BTreeMap<String, Vec<LifecycleHook>>;

/// `ours` are the names in `drain.hooks`.
pub fn needs<'a>(
    context: &'a Context<'_>,
    connection: &'a Connection,
    ours: Vec<String>,
) -> [Need<'a>; 2] {
    let groups = read_hooks(context, connection).shared();
    let wants_no_hook = ours.is_empty();
    let launch = groups.clone().map(move |groups| match groups {
        Ok(groups) => launch_hooks(&groups).map(StepResult::NotVerified).collect(),
        Err(failure) if wants_no_hook => vec![StepResult::NotVerified(failure)],
        // The other step reports the failure.
        Err(_) => Vec::new(),
    });
    let terminate = async move {
        if wants_no_hook {
            return StepResult::passed("`drain.hooks` asks for none");
        }
        match groups.await {
            Ok(groups) => terminate_hooks(&groups, &ours).into(),
            // A drain goes on without the right to describe hooks, and a group may just have gone.
            Err(failure) if matches!(failure.cause, Cause::MissingIamRight | Cause::Rejected) => {
                StepResult::NotVerified(failure)
            }
            Err(failure) => StepResult::Failed(failure),
        }
    };
    [
        Need::new("lifecycle hook", terminate),
        Need::with_results("launch hook", launch),
    ]
}

fn of_kind<'a>(
    hooks: &'a [LifecycleHook],
    transition: &'a str,
) -> impl Iterator<Item = (&'a str, &'a LifecycleHook)> {
    let hooks = hooks
        .iter()
        .filter(move |it| it.lifecycle_transition() == Some(transition));
    hooks.filter_map(|hook| Some((hook.lifecycle_hook_name()?, hook)))
}

/// Auto Scaling doesn't say what completes a hook. It may well be the instance's own user data, so
/// a launch hook is named, and fails nothing.
fn launch_hooks(groups: &HooksByGroup) -> impl Iterator<Item = Failure> {
    groups.iter().flat_map(|(group, hooks)| {
        of_kind(hooks, LAUNCHING).map(move |(name, hook)| {
            let cost = match hook.default_result() {
                Some("CONTINUE") => "waits until it times out",
                _ => "is terminated when it times out",
            };
            let why = format!(
                "{group} has the launch hook {name}, which eks-steward never completes. Unless \
                 something else does, every new instance {cost}"
            );
            Failure::new(Cause::BadConfig, why).with_fix(REMOVE_THE_HOOK)
        })
    })
}

/// A hook is each group's own choice, so the step fails only if no group has ours.
fn terminate_hooks(groups: &HooksByGroup, ours: &[String]) -> Result<String> {
    let lacking = groups.iter().filter_map(|(group, hooks)| {
        let names: Vec<_> = of_kind(hooks, TERMINATING).map(|(name, _)| name).collect();
        match &names[..] {
            [] => Some(group.clone()),
            _ if ours.iter().any(|our| names.contains(&our.as_str())) => None,
            others => Some(format!("{group} (which has {})", others.join(" and "))),
        }
    });
    let lacking: Vec<_> = lacking.collect();
    let (hook, names) = (ours.join(" or "), lacking.join(", "));
    if groups.is_empty() {
        Ok("no Node is in a self-managed Auto Scaling group".into())
    } else if lacking.is_empty() {
        Ok(format!("every self-managed group has {hook}"))
    } else if lacking.len() < groups.len() {
        Ok(format!("some groups have {hook}, but not {names}"))
    } else {
        let why = format!("no group of its Nodes has a terminate hook named {hook}: {names}");
        Err(Failure::new(Cause::BadConfig, why).with_fix(ADD_THE_HOOK))
    }
}

async fn read_hooks(context: &Context<'_>, connection: &Connection) -> Result<HooksByGroup> {
    let (aws, cluster) = (&context.fleet.aws, &connection.cluster);
    let (role, mut groups) = (cluster.role.as_ref(), HooksByGroup::new());
    for group in self_managed_groups(context, connection).await? {
        let hooks = Retry::until(context.deadline.for_starting()).while_throttled(async || {
            let client = aws.client(Client::new, &cluster.region, role).await?;
            crate::hooks::describe(&client, &group, None).await
        });
        groups.insert(group.clone(), hooks.await?);
    }
    Ok(groups)
}

async fn self_managed_groups(context: &Context<'_>, it: &Connection) -> Result<BTreeSet<String>> {
    let mut wanted = ec2::InstanceZones::new();
    let params = ListParams::default().limit(PAGE_SIZE);
    it.kube
        .for_each(LIST_NODES, it.kube.all(), params, |node: Node| {
            let node = NodeFacts::from(&node);
            // Karpenter launches its instances outside any group, so EC2 needn't be asked.
            if let Some(instance) = node.instance.filter(|_| !node.ignored && !node.karpenter) {
                wanted.insert(instance, node.zone);
            }
        })
        .await?;
    let ec2 = ec2::client(&context.fleet.aws, &it.cluster).await?;
    let described =
        steward_nodes::instances::describe(&ec2, &wanted, &|_, it| self_managed_group(it)).await;
    let groups = described.into_values().collect::<Result<Vec<_>>>()?;
    Ok(groups.into_iter().flatten().flatten().collect())
}

fn self_managed_group(instance: &Instance) -> Option<String> {
    let tag = |key| instance.tags().iter().find(|tag| tag.key() == Some(key));
    let group = tag(GROUP_TAG).filter(|_| tag(MANAGED_TAG).is_none());
    group?.value.clone()
}
