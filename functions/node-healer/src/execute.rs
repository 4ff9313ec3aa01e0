//! Takes a plan's steps. It is the function's only writer, and its only test of dry run.

use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::retry::RetryConfig;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use steward_access::Context;
use steward_access::aws_error::aws_failure;
use steward_core::dry_run::Effect;
use steward_core::ledger::{self, Ledger};
use steward_core::rights::PATCH_LEDGER;
use steward_core::{Cause, Failure, Outcome, Requeue, Result, marks};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::journal::{Entry, Journal};

use crate::facts::Facts;
use crate::observe;
use crate::plan::{self, Method, Order, Step};

pub struct Executor<'a> {
    pub context: &'a Context<'a>,
    pub cluster: &'a IndexedCluster,
    /// What the plan was made from. A machine that EC2 would not switch off is added to `refused`.
    pub facts: &'a mut Facts,
    /// The version of the ledger, as it was read or last written.
    pub version: String,
}

impl Executor<'_> {
    /// Asks to come back at once if it has tried a switch-off, since another may be waiting.
    pub async fn execute(&mut self, steps: Vec<Step>) -> Result<Requeue> {
        let is_live = self.cluster.dry_run.permits(Effect::Acts);
        for step in steps {
            match step {
                Step::Report(
                    about,
                    Entry {
                        outcome, reason, ..
                    },
                ) => {
                    let subject = match about {
                        Some((node, instance)) => {
                            self.cluster.subject().node(node).instance(instance)
                        }
                        None => self.cluster.subject(),
                    };
                    self.context.report.add(subject, outcome, reason);
                }
                Step::SwitchOff(order) if !is_live => {
                    self.journal(&order)
                        .report(Entry::new(Outcome::WouldSwitchOff, &order.reason));
                }
                Step::Record(_) | Step::LookAgain(_) if !is_live => {}
                Step::Record(ledger) => self.record(&ledger).await?,
                Step::LookAgain(order) => {
                    if let Err(failure) = self.look_again(&order).await {
                        self.record(&order.if_called_off).await?;
                        return Err(failure);
                    }
                }
                Step::SwitchOff(order) => {
                    self.switch_off(&order).await?;
                    return Ok(Requeue::AT_ONCE);
                }
            }
        }
        Ok(Requeue::Done)
    }

    async fn record(&mut self, ledger: &Ledger) -> Result<()> {
        // The version makes the write fail if another run has taken a place since the read.
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": self.version },
            "data": { ledger::KEY: marks::store(Some(ledger)) },
        }));
        let kube = self.cluster.kube();
        let (api, params) = (
            kube.within::<ConfigMap>(ledger::NAMESPACE),
            PatchParams::default(),
        );
        let written = kube
            .call(PATCH_LEDGER, api.patch(ledger::NAME, &params, &patch))
            .await?;
        self.version = written.resource_version().unwrap_or_default();
        Ok(())
    }

    async fn look_again(&self, order: &Order) -> Result<()> {
        let Self {
            context,
            cluster,
            facts,
            ..
        } = self;
        let fresh = observe::facts(context, cluster, facts.ledger.clone(), &facts.refused).await?;
        if plan::still_holds(order, &fresh, &cluster.settings.heal, context.now()) {
            return Ok(());
        }
        Err(Failure::new(
            Cause::Conflict,
            "the Node or its instance has changed",
        ))
    }

    async fn switch_off(&mut self, order: &Order) -> Result<()> {
        let Err(failure) = self.ask_ec2(order).await else {
            let journal = self.journal(order);
            journal.record(Entry::new(Outcome::SwitchedOff, &order.reason));
            journal.flush().await;
            return Ok(());
        };
        let subject = self
            .cluster
            .subject()
            .node(&order.node.name)
            .instance(&order.node.instance);
        self.context.report.fail(subject, &failure);
        self.facts.refused.insert(order.node.instance.clone());
        // After a time-out or a 500 the machine may be going down all the same, so it keeps its
        // place.
        if failure.is_throttle || !failure.is_transient() {
            self.record(&order.if_called_off).await?;
        }
        Ok(())
    }

    /// A hung system would ignore the request to shut down, and EC2 would wait four minutes for it.
    /// `Force` would not skip that wait, and AWS warns that writes can reach EBS after it.
    async fn ask_ec2(&self, order: &Order) -> Result<()> {
        // One attempt: a second would rest on an older look, and its refusal would prove nothing.
        let config = self.cluster.ec2.config().to_builder();
        let ec2 = Client::from_conf(config.retry_config(RetryConfig::disabled()).build());
        let id = order.node.instance.to_string();
        match order.method {
            Method::Stop => {
                let sent = Box::pin(
                    ec2.stop_instances()
                        .instance_ids(id)
                        .skip_os_shutdown(true)
                        .send(),
                )
                .await;
                sent.map(drop)
                    .map_err(|error| aws_failure("ec2:StopInstances", error))
            }
            Method::Terminate => {
                let sent = Box::pin(
                    ec2.terminate_instances()
                        .instance_ids(id)
                        .skip_os_shutdown(true)
                        .send(),
                )
                .await;
                sent.map(drop)
                    .map_err(|error| aws_failure("ec2:TerminateInstances", error))
            }
        }
    }

    fn journal<'b>(&'b self, Order { node, .. }: &'b Order) -> Journal<'b> {
        Journal::new(
            self.context,
            self.cluster,
            &node.name,
            Some(node.uid.clone()),
            &node.instance,
        )
    }
}
