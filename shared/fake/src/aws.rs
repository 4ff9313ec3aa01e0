//! The few calls to AWS that the Node functions make. Every cluster exists, and is active.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use jiff::Timestamp;
use serde_json::json;
use steward_core::instance::State;
use tokio::time::Instant;

use crate::objects::{ACCOUNT, REGION};
use crate::traffic::{Call, Reply, Traffic};

#[derive(Clone, Default)]
pub(crate) struct Cloud {
    pub instances: Arc<Mutex<BTreeMap<String, State>>>,
    pub reboots: Arc<Mutex<BTreeMap<String, Timestamp>>>,
    /// Of every EKS cluster, in base64.
    pub ca: Arc<Mutex<String>>,
    pub traffic: Traffic,
}

impl fmt::Debug for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cloud")
    }
}

impl Cloud {
    pub fn sdk_config(&self) -> SdkConfig {
        let connector = SharedHttpConnector::new(self.clone());
        let credentials = Credentials::new("AKIDFAKE", "secret", None, None, "fake");
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(REGION))
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .build()
    }

    fn serve(&self, call: &Call) -> String {
        match &*call.name {
            "eks:DescribeCluster" => {
                let name = &call.target;
                let cluster = json!({
                    "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}"),
                    "endpoint": format!("https://{name}"),
                    "certificateAuthority": {"data": *self.ca.lock().unwrap()},
                    "status": "ACTIVE",
                });
                json!({ "cluster": cluster }).to_string()
            }
            "secretsmanager:GetSecretValue" => {
                let server =
                    json!({"server": "https://prod", "certificate-authority-data": "UEVN"});
                let kubeconfig = json!({
                    "clusters": [{"name": "prod", "cluster": server}],
                    "users": [{"name": "prod", "user": {"token": "fake"}}],
                    "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "prod"}}],
                    "current-context": "prod",
                });
                let arn = format!("arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:prod-abcdef");
                json!({"ARN": arn, "SecretString": kubeconfig.to_string()}).to_string()
            }
            "ec2:DescribeInstances" => self.describe_instances(&call.target),
            "ec2:DescribeInstanceStatus" => self.scheduled_reboots(),
            "sts:GetCallerIdentity" => {
                let arn = format!("arn:aws:sts::{ACCOUNT}:assumed-role/function/session");
                query_reply("GetCallerIdentity", &format!("<Arn>{arn}</Arn>"))
            }
            name if let Some(action) = name.strip_prefix("autoscaling:") => query_reply(action, ""),
            "sqs:ChangeMessageVisibilityBatch" => r#"{"Successful": [], "Failed": []}"#.into(),
            other => panic!("the fake has no {other}"),
        }
    }

    fn scheduled_reboots(&self) -> String {
        let reboots = self.reboots.lock().unwrap();
        let items = reboots.iter().map(|(id, time)| {
            format!(
                "<item><instanceId>{id}</instanceId><eventsSet><item><code>system-reboot</code>\
                 <notBefore>{time:.0}</notBefore></item></eventsSet></item>"
            )
        });
        format!(
            "<DescribeInstanceStatusResponse><instanceStatusSet>{}</instanceStatusSet>\
             </DescribeInstanceStatusResponse>",
            items.collect::<String>()
        )
    }

    fn describe_instances(&self, request: &str) -> String {
        let instances = self.instances.lock().unwrap();
        let asked = request.split(['&', '=']);
        let known = asked.filter_map(|id| instances.get_key_value(id));
        let items = known.map(|(id, state)| {
            format!(
                "<item><instanceId>{id}</instanceId><launchTime>2020-01-01T00:00:00Z</launchTime>\
                 <instanceState><name>{state}</name></instanceState></item>"
            )
        });
        format!(
            "<DescribeInstancesResponse><reservationSet><item><instancesSet>{}</instancesSet></item>\
             </reservationSet></DescribeInstancesResponse>",
            items.collect::<String>()
        )
    }
}

fn query_reply(action: &str, result: &str) -> String {
    format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>")
}

impl HttpConnector for Cloud {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (cloud, call) = (self.clone(), describe(&request));
        HttpConnectorFuture::new(async move {
            let serve = || cloud.serve(&call);
            let reply = cloud.traffic.carry(call.clone(), Duration::ZERO, serve);
            let (status, body) = match reply.await {
                Reply::Served(body) => (200, body),
                Reply::Status(status) => (status, String::new()),
                Reply::ConnectionClosed => return Err(ConnectorError::io("closed".into())),
            };
            let status = status.try_into().unwrap();
            Ok(HttpResponse::new(status, SdkBody::from(body)))
        })
    }
}

fn describe(request: &HttpRequest) -> Call {
    let uri: http::Uri = request.uri().parse().unwrap();
    let (service, _) = uri.host().unwrap().split_once('.').unwrap();
    let body = str::from_utf8(request.body().bytes().unwrap()).unwrap();
    let in_header = request.headers().get("x-amz-target");
    let (action, target) = match (uri.path().strip_prefix("/clusters/"), in_header) {
        (Some(name), _) => ("DescribeCluster", name),
        (_, Some(header)) => (header.rsplit('.').next().unwrap(), body),
        _ => (body.split(['=', '&']).nth(1).unwrap(), body),
    };
    Call {
        name: format!("{service}:{action}"),
        cluster: String::new(),
        target: target.into(),
        is_dry_run: false,
        sent: Instant::now(),
    }
}
