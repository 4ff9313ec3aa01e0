//! Makes a plan's writes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::retry::RetryConfig;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use steward_access::Context;
use steward_access::aws::aws_failure;
use steward_access::execute::{Executor, Next};
use steward_core::instance::InstanceId;
use steward_core::ledger::{self, Ledger};
use steward_core::plan::DryRun;
use steward_core::report::Subject;
use steward_core::rights::PATCH_LEDGER;
use steward_core::{Outcome, Requeue, Result, iam, marks};
use steward_nodes::cluster::IndexedCluster;
use steward_nodes::journal::{Entry, Journal};

use crate::facts::Facts;
use crate::observe;
use crate::plan::{self, Method, Remediation, Step};

pub struct Applier<'a> {
    pub context: &'a Context<'a>,
    pub cluster: &'a IndexedCluster,
    pub facts: &'a Facts,
    /// As read, or as last written.
    pub ledger_version: RefCell<String>,
    /// The next attempt's [`Facts::failed`].
    pub failed: &'a RefCell<BTreeSet<InstanceId>>,
}

impl Executor for Applier<'_> {
    type Step = Step;

    fn dry_run(&self) -> DryRun {
        self.cluster.dry_run
    }

    fn report(&self, (mut subject, entry): (Subject, Entry)) {
        subject.cluster = self.cluster.subject().cluster;
        let report = self.context.report;
        report.add(subject, entry.outcome, entry.reason);
    }

    async fn apply(&self, step: Step) -> Result<Next> {
        match step {
            Step::Report(subject, entry) => self.report((subject, entry)),
            Step::WriteLedger(ledger) => self.write_ledger(&ledger).await?,
            Step::Recheck(remediation) => {
                let check = observe::recheck(self.context, self.cluster, self.facts, &remediation);
                if let Err(failure) = Box::pin(check).await {
                    self.write_ledger(&remediation.released).await?;
                    return Err(failure);
                }
            }
            Step::SwitchOff(remediation) => {
                Box::pin(self.switch_off(&remediation)).await?;
                // Another machine may be waiting.
                return Ok(Next::RequeueAfter(Requeue::SOONEST));
            }
        }
        Ok(Next::Continue)
    }
}

impl Applier<'_> {
    async fn write_ledger(&self, ledger: &Ledger) -> Result<()> {
        // The version makes the write fail if another run has reserved a slot since the read.
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": self.ledger_version },
            "data": { ledger::KEY: marks::store(Some(ledger)) },
        }));
        let (kube, params) = (self.cluster.kube(), PatchParams::default());
        let api = kube.within::<ConfigMap>(ledger::NAMESPACE);
        let request = api.patch(ledger::NAME, &params, &patch);
        let version = kube.call(PATCH_LEDGER, request).await?.resource_version();
        self.ledger_version.replace(version.unwrap_or_default());
        Ok(())
    }

    async fn switch_off(&self, remediation: &Remediation) -> Result<()> {
        let (context, cluster, node) = (self.context, self.cluster, &remediation.node);
        let Err(failure) = call_ec2(&cluster.ec2, &node.instance, remediation.method).await else {
            let uid = Some(node.uid.clone());
            let journal = Journal::new(context, cluster, &node.name, uid, &node.instance);
            journal.record(Entry::new(Outcome::SwitchedOff, &remediation.reason));
            journal.flush().await;
            return Ok(());
        };
        let subject = cluster.subject().node(&node.name).instance(&node.instance);
        context.report.fail(subject, &failure);
        self.failed.borrow_mut().insert(node.instance.clone());
        if plan::releases_slot(&failure) {
            self.write_ledger(&remediation.released).await?;
        }
        Ok(())
    }
}

/// A hung system would ignore the request to shut down, and EC2 would wait four minutes for it.
/// `Force` would not skip that wait, and AWS warns that writes can reach EBS after it.
async fn call_ec2(ec2: &Client, instance: &InstanceId, method: Method) -> Result<()> {
    // One attempt: a second would rest on older facts, and its refusal would prove nothing.
    let config = ec2.config().to_builder();
    let ec2 = Client::from_conf(config.retry_config(RetryConfig::disabled()).build());
    match method {
        Method::Stop => {
            let request = ec2.stop_instances().instance_ids(instance.to_string());
            let reply = request.skip_os_shutdown(true).send().await;
            reply.map_err(|error| aws_failure(iam::STOP_INSTANCES, error))?;
        }
        Method::Terminate => {
            let request = ec2.terminate_instances().instance_ids(instance.to_string());
            let reply = request.skip_os_shutdown(true).send().await;
            reply.map_err(|error| aws_failure(iam::TERMINATE_INSTANCES, error))?;
        }
    }
    Ok(())
}
