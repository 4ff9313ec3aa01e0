//! Where a cluster is, how to trust it, and how to log in.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;

/// An API server's address, and what it must prove itself with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Like `https://HOST:PORT`.
    pub url: String,
    /// May be a bundle.
    pub ca_pem: String,
    /// The name in its certificate, if that is not the URL's host.
    pub tls_name: Option<String>,
}

/// How the function logs in to a cluster.
#[derive(Clone)]
pub enum Login {
    /// With a token that its IAM role signs.
    Eks {
        /// What the token is signed for: the cluster's name, or on some Outposts its ID.
        audience: String,
    },
    /// With the credential in the cluster's `kubeconfigSecret`.
    Kubeconfig(Box<AuthInfo>),
}

/// What a look-up finds out about a cluster.
#[derive(Clone)]
pub struct Endpoint {
    /// The cluster's ARN, or for a self-managed one `self-managed:REGION:ACCOUNT:cluster/NAME`.
    pub id: String,
    /// The account that it and its instances are in.
    pub account: String,
    /// The groups of the config that it is in.
    pub groups: Vec<String>,
    /// Its API server.
    pub server: Server,
    /// How to log in there.
    pub login: Login,
}

/// What a look-up of a cluster, or a connection to it, comes to.
#[derive(Clone)]
pub enum Lookup<T> {
    /// It is ours, and ready.
    Active(T),
    /// It is being created or deleted. Holds its status.
    Inactive(String),
    /// Discovery listed it, but it has gone or lacks the tags.
    Unselected,
}

/// The PEM text of a CA, which EKS and kubeconfigs both give in base64.
pub(crate) fn decode_ca(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()
}
