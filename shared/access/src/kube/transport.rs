//! The connections under a Kubernetes client.

use std::error::Error;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Client;
use kube::client::{Body, ConfigExt};
use tower::retry::Retry;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::certificate::https_connector;
use super::retry::SafeRetry;
use super::sockets::{self, Pool, Socket};

/// Shorter than a call's timeout, which distinguishes a blocked path from a slow server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// The name did not resolve, or nothing accepted a connection at its address.
#[derive(Debug, thiserror::Error)]
#[error("no connection")]
struct NoConnection(#[source] BoxError);

/// The most concurrent calls to one API server, not counting those that have proved slow.
pub(super) const MAX_IN_FLIGHT: usize = 16;

/// Two clients over the same connections.
pub struct Clients {
    /// Retries a throttled request, and a read that got a 503 or 504.
    pub retrying: Client,
    pub single_shot: Client,
}

/// Makes a cluster's clients: [`https`], or a test's stand-in.
pub type Transport = Box<dyn Fn(&kube::Config) -> kube::Result<Clients>>;

pub fn https(config: &kube::Config) -> kube::Result<Clients> {
    let tls = https_connector(config, service_fn(connect))?;
    let pool = Pool::new(move || {
        legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MAX_IN_FLIGHT)
            .build::<_, Body>(tls.clone())
    });
    let once = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request| pool.client().request(request));
    let retrying = Retry::new(SafeRetry::default(), once.clone());
    Ok(Clients {
        retrying: Client::new(retrying, &config.default_namespace),
        single_shot: Client::new(once, &config.default_namespace),
    })
}

async fn connect(server: Uri) -> Result<TokioIo<Socket>, NoConnection> {
    let _permit = sockets::permit().await;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Nagle's algorithm stalls a new connection for 40 ms: half of a cold start.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connected = tcp.oneshot(server).await;
    let stream = connected
        .map_err(|error| NoConnection(error.into()))?
        .into_inner();
    Ok(TokioIo::new(Socket { stream, _permit }))
}

/// Whether a request failed before it had a TCP connection. A failed TLS handshake doesn't count.
pub fn never_connected(error: &(dyn Error + 'static)) -> bool {
    error.is::<NoConnection>() || error.source().is_some_and(never_connected)
}
