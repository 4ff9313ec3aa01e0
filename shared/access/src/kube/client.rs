//! Calls to one API server, with timeouts, a concurrency limit and a circuit breaker.

use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::api::ListParams;
use kube::config::AuthInfo;
use kube::{Api, Client, Resource};
use steward_core::failure::{found, innermost};
use steward_core::function::Function;
use steward_core::rights::Right;
use steward_core::{Cause, Failure, Result};
use tokio::sync::Semaphore;
use tokio::time::{self, Instant};

use super::Health;
use super::config::{Server, kubeconfig};
use super::error::{no_answer, refusal};
use super::login::{Caller, User};
use super::transport::{Clients, MAX_IN_FLIGHT, never_connected};
use crate::driver::when_slow;

/// Includes a call's retries, which could otherwise use up the invocation.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A write also waits for admission webhooks, whose backends may have died with the Node. Each may
/// take 30 seconds to fail open, and the API server gives up on the whole after 34.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
/// For the whole process. A slow call releases its client's permit only if it gets one of these.
static SLOW_CALLS: Semaphore = Semaphore::const_new(128);

/// One API server, as one user. Every request should go through [`call`](Self::call).
pub struct Kube {
    /// Who is calling, for field managers and error messages.
    pub function: Function,
    /// Retries a throttled request, and a read that got a 503 or 504.
    pub client: Client,
    /// Without retries, for evictions: there a 429 is a disruption budget's answer.
    pub single_shot: Client,
    caller: Caller,
    in_flight: Semaphore,
    pub health: Rc<Health>,
}

impl Kube {
    /// Makes no call: a connection is opened when it is first needed.
    pub fn new(
        transport: impl Fn(&kube::Config) -> kube::Result<Clients>,
        function: Function,
        server: &Server,
        user: AuthInfo,
        caller: Caller,
    ) -> Result<Self> {
        // These errors can quote a key, so none is passed on.
        let unusable = || {
            let message = format!(
                "the address, CA or credential for {} is malformed; replace it",
                server.url
            );
            Failure::new(Cause::BadConfig, message)
        };
        let config =
            kube::Config::try_from(kubeconfig("cluster", server, user)).map_err(|_| unusable())?;
        let clients = transport(&config).map_err(|_| unusable())?;
        Ok(Self::from_clients(
            function,
            clients.retrying,
            clients.single_shot,
            caller,
        ))
    }

    pub fn from_clients(
        function: Function,
        client: Client,
        single_shot: Client,
        caller: Caller,
    ) -> Self {
        Self {
            function,
            client,
            single_shot,
            caller,
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            health: Rc::default(),
        }
    }

    /// Makes the client update the fleet's record of its cluster.
    pub(crate) fn recording_in(self, health: Rc<Health>) -> Self {
        health.record_new_client();
        Self { health, ..self }
    }

    /// The objects of a kind that has no namespace, or those of every namespace.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Sends a request within the limits. A failure names the `right` that the request needed.
    pub async fn call<T>(
        &self,
        right: Right,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let timeout = if right.stores() {
            WRITE_TIMEOUT
        } else {
            CALL_TIMEOUT
        };
        self.call_within(timeout, right, request).await
    }

    /// Like [`call`](Self::call), with a timeout that starts when the request is sent.
    pub async fn call_within<T>(
        &self,
        timeout: Duration,
        right: Right,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let queued_at = Instant::now();
        let permit = self.in_flight.acquire().await;
        let (call, probe) = match self.health.admit(queued_at).await {
            Ok(admitted) => admitted,
            Err(cause) => {
                return Err(no_answer(
                    cause,
                    right,
                    "earlier calls also went unanswered",
                ));
            }
        };
        let release_permit = async {
            drop(probe);
            let slow_permit = SLOW_CALLS.acquire().await;
            drop(permit);
            slow_permit
        };
        let reply = when_slow(time::timeout(timeout, request), release_permit).await;
        let (cause, why) = match reply {
            Ok(Ok(value)) => {
                self.health.record_answer(200);
                return Ok(value);
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                self.health.record_answer(status.code);
                return Err(Box::pin(self.caller.explain_401(self.function)).await);
            }
            Ok(Err(kube::Error::Api(status))) => {
                self.health.record_answer(status.code);
                return Err(refusal(self.function, right, &status));
            }
            Ok(Err(kube::Error::SerdeError(_))) => {
                self.health.record_answer(200);
                let message = format!("{} {}: unreadable reply", right.verb, right.resource);
                return Err(Failure::new(Cause::Unavailable, message));
            }
            // Missing a short timeout shows that the server is slow, not that it is out of reach.
            Err(_) if timeout < CALL_TIMEOUT => {
                let message = format!("no answer in {timeout:?}");
                return Err(Failure::new(Cause::OutOfTime, message));
            }
            Err(_) => (Cause::Unavailable, format!("timed out after {timeout:?}")),
            Ok(Err(error)) if never_connected(&error) => (Cause::NoNetworkPath, innermost(&error)),
            Ok(Err(error)) => (Cause::Unavailable, innermost(&error)),
        };
        self.health.record_no_answer(&call, cause);
        Err(no_answer(cause, right, &why))
    }

    /// Returns `None` if the object doesn't exist.
    pub async fn get<K: Clone + Debug + DeserializeOwned>(
        &self,
        right: Right,
        api: Api<K>,
        name: &str,
    ) -> Result<Option<K>> {
        found(self.call(right, api.get(name)).await)
    }

    /// Reads one page, which is the whole list unless `params` sets a limit.
    pub async fn list<K: Clone + Debug + DeserializeOwned>(
        &self,
        right: Right,
        api: Api<K>,
        params: ListParams,
    ) -> Result<Vec<K>> {
        Ok(self.call(right, api.list(&params)).await?.items)
    }

    /// Calls `visit` with every object, a page at a time, so that memory doesn't grow with the
    /// cluster. `params` gives the page size. Returns the list's `resourceVersion`.
    pub async fn for_each<K: Clone + Debug + DeserializeOwned>(
        &self,
        right: Right,
        api: Api<K>,
        mut params: ListParams,
        mut visit: impl FnMut(K),
    ) -> Result<Option<String>> {
        loop {
            let page = self.call(right, api.list(&params)).await?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// The user that the cluster authenticates this credential as. Needs no RBAC.
    pub async fn whoami(&self) -> Result<User> {
        const REVIEW: Right = Right::new("create", "authentication.k8s.io", "selfsubjectreviews");
        let reviews = self.all::<SelfSubjectReview>();
        let review = self
            .call(
                REVIEW,
                reviews.create(&Default::default(), &Default::default()),
            )
            .await?;
        let user = review.status.and_then(|status| status.user_info);
        let user = user.unwrap_or_default();
        Ok(User {
            name: user.username.unwrap_or_default(),
            groups: user.groups.unwrap_or_default(),
        })
    }
}

/// A write whose reply was lost may have succeeded, and must then be recorded. `took_effect` reads
/// the object to find out.
pub async fn unless_it_took_effect(
    write: Result<()>,
    took_effect: impl AsyncFnOnce() -> Result<bool>,
) -> Result<()> {
    match write {
        Err(failure) if failure.is_transient() && took_effect().await == Ok(true) => Ok(()),
        other => other,
    }
}
