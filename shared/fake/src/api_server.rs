//! An API server that stores JSON. It checks preconditions, and has no pages, watches or finalizers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use http::{Method, Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use steward_access::kube::{Clients, SafeRetry};
use tokio::time::Instant;
use tower::retry::Retry;
use tower::{BoxError, service_fn};

use crate::traffic::{Call, KUBERNETES_LATENCY, Reply, Traffic};

/// A cluster, a resource and a name. Namespaces are ignored.
type Key = (String, String, String);

#[derive(Default)]
pub(crate) struct Store {
    pub objects: BTreeMap<Key, Value>,
    version: u64,
}

impl Store {
    pub fn put(&mut self, cluster: &str, resource: &str, mut object: Value) -> Value {
        self.version += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = json!(self.version.to_string());
        for field in ["uid", "name"] {
            if metadata[field].is_null() {
                metadata[field] = json!(format!("{field}-{}", self.version));
            }
        }
        let name = metadata["name"].as_str().unwrap().into();
        let key = (cluster.into(), resource.into(), name);
        self.objects.insert(key, object.clone());
        object
    }

    fn serve(&mut self, call: &Call, body: Value) -> Result<Value, u16> {
        let (verb, resource) = call.name.split_once(' ').unwrap();
        let resource = resource.trim_end_matches("/status");
        match verb {
            "list" => return Ok(self.list(call, resource)),
            "create" if resource == "pods/eviction" => return self.evict(call),
            "create" => return Ok(self.put(&call.cluster, resource, body)),
            // The client then lists again.
            "watch" => return Err(410),
            _ => {}
        }
        let key = (call.cluster.clone(), resource.into(), call.target.clone());
        let mut object = self.objects.get(&key).ok_or(404_u16)?.clone();
        let expected = body.get("preconditions").unwrap_or(&body["metadata"]);
        let differs =
            |field| !expected[field].is_null() && expected[field] != object["metadata"][field];
        if differs("uid") || differs("resourceVersion") {
            return Err(409);
        }
        if verb == "patch" {
            merge(&mut object, body);
            return Ok(self.put(&call.cluster, resource, object));
        }
        if verb == "delete" && !call.is_dry_run {
            self.objects.remove(&key);
        }
        Ok(object)
    }

    /// The pod stops at once.
    fn evict(&mut self, call: &Call) -> Result<Value, u16> {
        let key = (call.cluster.clone(), "pods".into(), call.target.clone());
        self.objects.remove(&key).ok_or(404_u16)?;
        Ok(json!({"status": "Success"}))
    }

    fn list(&self, call: &Call, resource: &str) -> Value {
        let is_selected = |object: &Value| {
            call.target.split_once('=').is_none_or(|(path, wanted)| {
                let value = path.split('.').fold(object, |parent, key| &parent[key]);
                value.as_str().unwrap_or_default() == wanted
            })
        };
        let items = self.objects.iter().filter(|((cluster, kind, _), object)| {
            *cluster == call.cluster && kind == resource && is_selected(object)
        });
        let items: Vec<_> = items.map(|(_, object)| object).collect();
        json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": items})
    }
}

/// A JSON merge patch.
fn merge(object: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else {
        *object = patch;
        return;
    };
    for (key, value) in fields {
        if !value.is_null() {
            merge(&mut object[key], value);
        } else if let Some(object) = object.as_object_mut() {
            object.remove(&key);
        }
    }
}

pub(crate) fn clients(cluster: String, store: Arc<Mutex<Store>>, traffic: Traffic) -> Clients {
    let server = service_fn(move |request: Request<Body>| {
        let (cluster, store, traffic) = (cluster.clone(), store.clone(), traffic.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let body = serde_json::from_slice(&body).unwrap_or(Value::Null);
            let call = describe(cluster, &head, &body);
            let serve = || store.lock().unwrap().serve(&call, body);
            let (status, body) = match traffic.carry(call.clone(), KUBERNETES_LATENCY, serve).await
            {
                Reply::Served(Ok(object)) => (200, object),
                Reply::Served(Err(code)) | Reply::Status(code) => {
                    let reason = if code == 404 { "NotFound" } else { "Scripted" };
                    let status = json!({"status": "Failure", "code": code, "reason": reason});
                    (code, status)
                }
                Reply::ConnectionClosed => return Err(BoxError::from("connection closed")),
            };
            let body = Body::from(body.to_string().into_bytes());
            Ok(Response::builder().status(status).body(body)?)
        }
    });
    Clients {
        retrying: Client::new(Retry::new(SafeRetry::default(), server.clone()), "default"),
        single_shot: Client::new(server, "default"),
    }
}

fn describe(cluster: String, request: &http::request::Parts, body: &Value) -> Call {
    let segments: Vec<_> = request.uri.path().split('/').skip(1).collect();
    let after_version = if segments[0] == "api" { 2 } else { 3 };
    let path = match &segments[after_version..] {
        ["namespaces", _, path @ ..] | path => path,
    };
    let query = request.uri.query().unwrap_or_default();
    let mut parameters = query.split('&');
    let selector = parameters.find_map(|it| it.strip_prefix("fieldSelector="));
    let verb = match request.method {
        Method::GET if query.contains("watch=true") => "watch",
        Method::GET if path.len() == 1 => "list",
        Method::GET => "get",
        Method::POST => "create",
        Method::DELETE => "delete",
        _ => "patch",
    };
    let subresource = path.get(2).map(|it| format!("/{it}")).unwrap_or_default();
    let target = path.get(1).copied().or(selector).unwrap_or_default();
    Call {
        name: format!("{verb} {}{subresource}", path[0]),
        cluster,
        target: target.replace("%3D", "="),
        is_dry_run: !body["dryRun"].is_null(),
        sent: Instant::now(),
    }
}
