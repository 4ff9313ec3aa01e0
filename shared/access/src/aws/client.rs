//! SDK configuration for any region and role, over one HTTP client.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use aws_config::BehaviorVersion;
pub use aws_config::SdkConfig;
use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, TlsContext, rustls_provider::CryptoMode};
use aws_smithy_runtime_api::client::http::{
    HttpConnectorSettings, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use tokio::sync::OnceCell;

use steward_core::config::ROLE_TOKEN_LIFETIME;
use steward_core::function::Function;
use steward_core::names::{Arn, Region, Role};
use steward_core::{Cause, Failure, Result, iam};

use super::error::aws_failure;
use super::roots::trust_store;
use super::session::Session;

/// Long enough for a lost packet to be resent. Every attempt of a call can fail to connect within
/// the call's timeout, which distinguishes a missing network path from a server that hangs.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1300);
/// Short enough that a hung attempt leaves time for a retry within the call's timeout.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const MAX_BACK_OFF: Duration = Duration::from_secs(2);
/// Each service in each region is a host. Lambda allows 1,024 open files, and the connections to
/// clusters need most of them.
const IDLE_SOCKETS_PER_HOST: usize = 6;
/// For our own calls, a session must stay valid while a connection is reused, and then for an
/// invocation.
const MIN_SESSION_VALIDITY: Duration = Duration::from_mins(5);

/// A service's client, and the access key that it was made with.
type CachedClient = (String, Box<dyn Any>);
/// The client's type, region and role.
type ClientKey = (TypeId, Region, Option<Role>);

fn timeouts(call_timeout: Duration) -> TimeoutConfig {
    TimeoutConfig::builder()
        .operation_attempt_timeout(ATTEMPT_TIMEOUT)
        .operation_timeout(call_timeout)
        .build()
}

/// The function's own access to AWS, and the sessions of the roles that it has assumed.
pub struct Aws {
    function: Function,
    /// The region that the function runs in.
    pub home: Region,
    own: SdkConfig,
    sessions: RefCell<HashMap<Role, Rc<Session>>>,
    clients: RefCell<HashMap<ClientKey, CachedClient>>,
    own_role: OnceCell<Role>,
}

/// Every SDK client would otherwise build a connector of its own, and parse every root certificate
/// for it. This is called at start-up, while Lambda gives the process a whole core.
fn shared_http_client() -> SharedHttpClient {
    let tls = TlsContext::builder()
        .with_trust_store(trust_store())
        .build();
    let settings = HttpConnectorSettings::builder().connect_timeout(CONNECT_TIMEOUT);
    let connector = aws_smithy_http_client::Connector::builder()
        .connector_settings(settings.build())
        .pool_max_idle_per_host(IDLE_SOCKETS_PER_HOST)
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .tls_context(tls.unwrap_or_default());
    let connector = SharedHttpConnector::new(connector.build());
    http_client_fn(move |_, _| connector.clone())
}

impl Aws {
    /// Reads the SDK's usual variables. It fails if they give no region.
    pub async fn from_environment(function: Function) -> Result<Self> {
        let loader = aws_config::defaults(BehaviorVersion::latest());
        Self::new(
            function,
            loader.http_client(shared_http_client()).load().await,
        )
    }

    pub fn new(function: Function, base: SdkConfig) -> Result<Self> {
        let own = base
            .into_builder()
            .timeout_config(timeouts(CALL_TIMEOUT))
            .retry_config(RetryConfig::standard().with_initial_backoff(FIRST_BACK_OFF))
            // Lambda's credentials are in the environment, and assumed ones are cached here.
            .identity_cache(IdentityCache::no_cache())
            .build();
        let home = own.region().map_or("", AsRef::as_ref).parse();
        let home =
            home.map_err(|why| Failure::new(Cause::BadConfig, format!("AWS_REGION: {why}")))?;
        Ok(Self {
            function,
            home,
            own,
            sessions: RefCell::default(),
            clients: RefCell::default(),
            own_role: OnceCell::new(),
        })
    }

    /// The function's own credentials, in its own region.
    pub fn own(&self) -> &SdkConfig {
        &self.own
    }

    /// Like [`own`](Self::own), but a call is retried for 20 seconds.
    pub fn own_with_more_retries(&self) -> SdkConfig {
        let retries = RetryConfig::standard()
            .with_max_attempts(8)
            .with_initial_backoff(FIRST_BACK_OFF)
            .with_max_backoff(MAX_BACK_OFF);
        self.own
            .to_builder()
            .timeout_config(timeouts(4 * CALL_TIMEOUT))
            .retry_config(retries)
            .build()
    }

    /// For calls in `region`, as `role` or else as the function.
    pub async fn config(&self, region: &Region, role: Option<&Role>) -> Result<SdkConfig> {
        let region = aws_config::Region::new(region.to_string());
        let credentials = SharedCredentialsProvider::new(self.credentials(role).await?);
        let config = self.own.to_builder().region(region);
        Ok(config.credentials_provider(credentials).build())
    }

    /// A client for `region` and `role`, cached for as long as its session. `make` is a constructor
    /// such as `aws_sdk_eks::Client::new`.
    pub async fn client<C: Clone + 'static>(
        &self,
        make: fn(&SdkConfig) -> C,
        region: &Region,
        role: Option<&Role>,
    ) -> Result<C> {
        let access_key = self.credentials(role).await?.access_key_id().to_owned();
        let key = (TypeId::of::<C>(), region.clone(), role.cloned());
        if let Some((made_with, client)) = self.clients.borrow().get(&key)
            && *made_with == access_key
            && let Some(client) = client.downcast_ref::<C>()
        {
            return Ok(client.clone());
        }
        let client = make(&self.config(region, role).await?);
        let cached: CachedClient = (access_key, Box::new(client.clone()));
        self.clients.borrow_mut().insert(key, cached);
        Ok(client)
    }

    /// For our own calls: a session of `role`, or else the function's own credentials.
    pub async fn credentials(&self, role: Option<&Role>) -> Result<Credentials> {
        if let Some(role) = role {
            return self.session_valid_for(role, MIN_SESSION_VALIDITY).await;
        }
        let none = || {
            Failure::new(
                Cause::BadConfig,
                "no AWS credentials; give the function an execution role",
            )
        };
        let provider = self.own.credentials_provider().ok_or_else(none)?;
        provider.provide_credentials().await.map_err(|_| none())
    }

    /// A session that stays valid for the whole lifetime of a published token.
    pub async fn credentials_to_publish(&self, role: &Role) -> Result<Credentials> {
        let lifetime = ROLE_TOKEN_LIFETIME.unsigned_abs();
        let session = self.session_valid_for(role, lifetime).await;
        session.map_err(|failure| iam::Grant::TokenRoleArns.advise(failure))
    }

    /// Call this when a cluster refuses the session's token: the role may since have been fixed or
    /// recreated. The fault may instead be that cluster's, so the session stays in use until STS
    /// returns a new one.
    pub fn invalidate_session(&self, role: &Role) {
        self.session(role).invalidate();
    }

    async fn session_valid_for(&self, role: &Role, min_validity: Duration) -> Result<Credentials> {
        let assume = async || Box::pin(self.assume(role)).await;
        self.session(role).credentials(min_validity, assume).await
    }

    fn session(&self, role: &Role) -> Rc<Session> {
        let mut sessions = self.sessions.borrow_mut();
        sessions.entry(role.clone()).or_default().clone()
    }

    async fn assume(&self, role: &Role) -> Result<Credentials> {
        let request = aws_sdk_sts::Client::new(&self.own)
            .assume_role()
            .role_arn(&role.arn)
            .set_external_id(role.external_id.clone());
        let reply = request
            .role_session_name(format!("eks-steward-{}", self.function))
            .send()
            .await;
        let reply = reply.map_err(|error| aws_failure(iam::ASSUME_ROLE, error))?;
        let unusable = || {
            Failure::new(
                Cause::Unavailable,
                "sts:AssumeRole returned no usable session",
            )
        };
        let session = reply.credentials.ok_or_else(unusable)?;
        let expiry = SystemTime::try_from(session.expiration).map_err(|_| unusable())?;
        let token = Some(session.session_token);
        Ok(Credentials::new(
            session.access_key_id,
            session.secret_access_key,
            token,
            Some(expiry),
            "AssumeRole",
        ))
    }

    /// The role that the function runs as, without its path, which STS doesn't return.
    pub async fn own_role(&self) -> Result<&Role> {
        self.own_role
            .get_or_try_init(async || {
                let sts = aws_sdk_sts::Client::new(&self.own);
                let reply = sts.get_caller_identity().send().await;
                let reply = reply.map_err(|error| aws_failure(iam::GET_CALLER_IDENTITY, error))?;
                let caller = reply.arn().and_then(Arn::parse);
                let caller = caller.ok_or(Failure::new(
                    Cause::Unavailable,
                    "sts:GetCallerIdentity returned no ARN",
                ))?;
                let name = caller.resource.split('/').nth(1).unwrap_or(caller.resource);
                let arn = format!(
                    "arn:{}:iam::{}:role/{name}",
                    caller.partition, caller.account
                );
                Ok(Role {
                    arn,
                    account: caller.account.to_owned(),
                    external_id: None,
                })
            })
            .await
    }
}

/// Calls `read_page` with each page's token, until it returns no next token. Unlike the SDK's
/// paginators, this lets the caller retry a single page.
pub async fn paginate(
    mut read_page: impl AsyncFnMut(Option<String>) -> Result<Option<String>>,
) -> Result<()> {
    let mut token = None;
    loop {
        token = read_page(token).await?.filter(|next| !next.is_empty());
        if token.is_none() {
            return Ok(());
        }
    }
}
