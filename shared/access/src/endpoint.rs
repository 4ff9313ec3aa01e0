//! Where a cluster is, how to trust it, and how to log in.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;

/// An API server's address, and how to verify its certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Like `https://HOST:PORT`.
    pub url: String,
    /// May be a bundle.
    pub ca_pem: String,
    /// The name in its certificate, if that is not the URL's host.
    pub tls_name: Option<String>,
}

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

#[derive(Clone)]
pub struct Endpoint {
    /// The cluster's ARN, or for a self-managed one `self-managed:REGION:ACCOUNT:cluster/NAME`.
    pub id: String,
    /// The account of the cluster and its instances.
    pub account: String,
    /// The config's groups that include the cluster.
    pub groups: Vec<String>,
    pub server: Server,
    pub login: Login,
}

/// The result of describing a cluster, or of connecting to it.
#[derive(Clone)]
pub enum Lookup<T> {
    /// The config selects the cluster, and it is ready.
    Active(T),
    /// The cluster is being created or deleted. Holds its status.
    Inactive(String),
    /// Discovery listed the cluster, but it has been deleted or lacks the tags.
    Unselected,
}

/// The PEM text of a CA, which EKS and kubeconfigs both give in base64.
pub(crate) fn decode_ca(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()
}
