//! The limits on calls to one API server: in time, in number, and after it has stopped answering.

use std::cell::Cell;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::config::AuthInfo;
use kube::core::Status;
use kube::{Api, Client, Resource};
use steward_core::failure::innermost;
use steward_core::function::Function;
use steward_core::rights::Right;
use steward_core::{Cause, Failure, Result};
use tokio::sync::Semaphore;

use super::login::Caller;
use super::refusal::refusal;
use super::transport::{Clients, MAX_IN_FLIGHT, never_connected};
use super::user::User;
use crate::endpoint::Server;
use crate::kubeconfig::kubeconfig;
use crate::turn;

/// Includes a call's retries, which otherwise can outlast the invocation.
const CALL_LIMIT: Duration = Duration::from_secs(5);
/// A write also waits for admission webhooks, whose backends may have died with the Node. Each may
/// take 30 seconds to fail open, and the API server gives up on the whole after 34.
const WRITE_LIMIT: Duration = Duration::from_secs(35);
/// The places for those, in the whole process. Without one a slow call keeps its turn.
static SLOW_CALLS: Semaphore = Semaphore::const_new(128);
/// After this many unanswered calls in a row the rest fail at once, instead of each waiting out its
/// limit.
const MAX_UNANSWERED: u32 = 3;
const ANSWERED: (u32, Cause) = (0, Cause::Unavailable);

/// One API server, as one user. Every request should go through [`call`](Self::call).
pub struct Kube {
    /// Who is calling, for field managers and error messages.
    pub function: Function,
    /// Retries a throttled request, and a read that met a 503 or 504.
    pub client: Client,
    /// Without retries, for evictions: there a 429 is a disruption budget's answer.
    pub single_shot: Client,
    caller: Caller,
    in_flight: Semaphore,
    /// How many calls in a row have got no answer, and the cause of the latest.
    unanswered: Cell<(u32, Cause)>,
    suspect: Cell<bool>,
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
        // The errors of this step can quote a key, so none is passed on.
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

    /// The same limits over clients that are made already.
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
            unanswered: Cell::new(ANSWERED),
            suspect: Cell::new(false),
        }
    }

    /// The objects of a kind that has no namespace, or those of every namespace.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The objects of a kind in one namespace.
    pub fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Whether the latest call got no answer, as from a server that is down or out of reach.
    pub fn is_silent(&self) -> bool {
        self.unanswered.get() != ANSWERED
    }

    /// Whether a call has failed in a way that a new address, CA or token might fix.
    pub(crate) fn is_suspect(&self) -> bool {
        self.suspect.get()
    }

    pub(crate) fn suspect(&self) {
        self.suspect.set(true);
    }

    /// Makes a request within the limits. A failure names the `right` that it needed.
    pub async fn call<T>(
        &self,
        right: Right,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let limit = if right.stores() {
            WRITE_LIMIT
        } else {
            CALL_LIMIT
        };
        self.call_within(limit, right, request).await
    }

    /// The same with a time limit of its own, which starts when the call's turn comes.
    pub async fn call_within<T>(
        &self,
        limit: Duration,
        right: Right,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let turn = self.in_flight.acquire().await;
        if let (MAX_UNANSWERED.., cause) = self.unanswered.get() {
            return Err(self.no_answer(cause, right, "earlier calls got none either"));
        }
        let mut _slow_place = None;
        let is_slow = async {
            tokio::time::sleep(turn::SLOW_AFTER).await;
            _slow_place = Some(SLOW_CALLS.acquire().await);
        };
        let request = tokio::time::timeout(limit, request);
        let answer = match turn::hold(turn, is_slow, request).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => Err(self.refusal(right, &status).await),
            Ok(Err(kube::Error::SerdeError(_))) => Err(Failure::new(
                Cause::Unavailable,
                format!("{} {}: unreadable reply", right.verb, right.resource),
            )),
            Ok(Err(error)) if never_connected(&error) => {
                return Err(self.no_answer(Cause::NoNetworkPath, right, &innermost(&error)));
            }
            Ok(Err(error)) => {
                return Err(self.no_answer(Cause::Unavailable, right, &innermost(&error)));
            }
            // Missing a short limit shows that the server is slow, not that it is out of reach.
            Err(_) if limit < CALL_LIMIT => {
                return Err(Failure::new(
                    Cause::OutOfTime,
                    format!("no answer in {limit:?}"),
                ));
            }
            Err(_) => {
                let why = format!("none in {limit:?}");
                return Err(self.no_answer(Cause::Unavailable, right, &why));
            }
        };
        self.unanswered.set(ANSWERED);
        answer
    }

    /// Logs in, and returns whom the cluster takes this credential for. Needs no RBAC of ours.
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

    fn no_answer(&self, cause: Cause, right: Right, why: &str) -> Failure {
        self.unanswered.update(|(count, _)| (count + 1, cause));
        self.suspect.set(true);
        let message = format!("{} {} got no answer: {why}", right.verb, right.resource);
        let failure = Failure::new(cause, message);
        if cause != Cause::NoNetworkPath {
            return failure;
        }
        failure.with_fix(
            "A private endpoint needs the function in its VPC, with port 443 open to the control \
             plane: set SubnetIds and SecurityGroupIds",
        )
    }

    async fn refusal(&self, right: Right, status: &Status) -> Failure {
        if status.code != 401 {
            return refusal(self.function, right, status);
        }
        self.suspect.set(true);
        self.caller.explain_401(self.function).await
    }
}

/// A write whose reply was lost may have been made all the same, and must then be recorded.
/// `took_effect` reads the object to tell.
pub async fn unless_it_took_effect(
    write: Result<()>,
    took_effect: impl AsyncFnOnce() -> Result<bool>,
) -> Result<()> {
    match write {
        Err(failure) if failure.is_transient() && took_effect().await == Ok(true) => Ok(()),
        other => other,
    }
}
