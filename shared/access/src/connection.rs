//! Looks one cluster up, and makes its clients.

use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use steward_core::config::Cluster;
use steward_core::function::Function;
use steward_core::{Cause, Failure, Result};

use crate::aws::Aws;
use crate::eks::{self, Tags};
use crate::endpoint::{Endpoint, Login, Lookup};
use crate::kube::{Caller, Kube};
use crate::kubeconfig::bearer;
use crate::{eks_token, self_managed};

/// How long a cluster list, an endpoint and our own token are reused. Measured on the wall clock,
/// which also runs while Lambda has the process frozen.
pub(crate) const REUSE_FOR: SignedDuration = SignedDuration::from_mins(2);

/// What one look-up found.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub at: Timestamp,
    pub lookup: Lookup<Endpoint>,
    pub tags: Tags,
}

pub(crate) async fn look_up(cluster: &Cluster, aws: &Aws, now: Timestamp) -> Result<Sighting> {
    let (lookup, tags) = match &cluster.kubeconfig_secret {
        Some(secret) => {
            let config = aws.config(&cluster.region, cluster.role.as_ref()).await?;
            let endpoint = self_managed::read_kubeconfig(cluster, secret, &config).await?;
            (Lookup::Active(endpoint), Tags::new())
        }
        None => eks::describe(cluster, aws).await?,
    };
    Ok(Sighting {
        at: now,
        lookup,
        tags,
    })
}

/// A cluster that has been looked up, with a client for it.
pub struct Connection {
    /// As the config or a discovery gave it.
    pub cluster: Cluster,
    /// What the look-up found.
    pub endpoint: Endpoint,
    /// Its API server, as the function.
    pub kube: Kube,
    /// As of the same look-up. A self-managed cluster has none.
    pub(crate) tags: Tags,
    looked_up: Timestamp,
}

impl Connection {
    pub(crate) async fn open(
        transport: &crate::kube::Transport,
        function: Function,
        aws: &Rc<Aws>,
        cluster: &Cluster,
        sighting: Sighting,
        now: Timestamp,
    ) -> Result<Lookup<Rc<Self>>> {
        let endpoint = match sighting.lookup {
            Lookup::Active(endpoint) => endpoint,
            Lookup::Inactive(status) => return Ok(Lookup::Inactive(status)),
            Lookup::Unselected => return Ok(Lookup::Unselected),
        };
        let role = cluster.role.as_ref();
        let (user, caller) = match &endpoint.login {
            Login::Eks { audience } => {
                let credentials = aws.credentials(role).await?;
                let token = eks_token::sign(&credentials, &cluster.region, audience, now)?;
                let caller = Caller::Iam {
                    aws: aws.clone(),
                    cluster: cluster.clone().into(),
                };
                (bearer(&token.secret), caller)
            }
            Login::Kubeconfig(user) => {
                let why = "the cluster answered 401: the credential in its kubeconfigSecret has \
                    lapsed; store a new one";
                (*user.clone(), Caller::Other(why.into()))
            }
        };
        let kube = Kube::new(transport, function, &endpoint.server, user, caller)?;
        Ok(Lookup::Active(Rc::new(Self {
            cluster: cluster.clone(),
            endpoint,
            kube,
            tags: sighting.tags,
            looked_up: sighting.at,
        })))
    }

    /// Whether the endpoint is an older one, since EKS was too busy to be asked again.
    pub fn is_endpoint_old(&self, now: Timestamp) -> bool {
        self.looked_up + REUSE_FOR <= now
    }

    /// Looks the cluster up afresh. The outer failure is the look-up's own, and the inner one says
    /// that the address or the CA has changed.
    pub async fn confirm_endpoint(&self, aws: &Aws, now: Timestamp) -> Result<Result<()>> {
        Ok(match look_up(&self.cluster, aws, now).await?.lookup {
            Lookup::Active(fresh) if fresh.server == self.endpoint.server => Ok(()),
            _ => {
                self.kube.suspect();
                let why = "the cluster has just changed; the next run follows it";
                Err(Failure::new(Cause::Unavailable, why))
            }
        })
    }
}
