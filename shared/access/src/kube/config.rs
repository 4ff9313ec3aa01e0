//! An API server's address, and a kubeconfig for it: for our own client, or for a token's readers.

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext};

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

/// A kubeconfig with one cluster, user and context, all called `name`.
pub fn kubeconfig(name: &str, server: &Server, user: AuthInfo) -> Kubeconfig {
    // Without a CA, a client trusts the system's.
    let ca = Some(&server.ca_pem).filter(|pem| !pem.is_empty());
    let cluster = kube::config::Cluster {
        server: Some(server.url.clone()),
        certificate_authority_data: ca.map(|pem| BASE64_STANDARD.encode(pem)),
        tls_server_name: server.tls_name.clone(),
        ..Default::default()
    };
    let context = kube::config::Context {
        cluster: name.into(),
        user: Some(name.into()),
        ..Default::default()
    };
    Kubeconfig {
        api_version: Some("v1".into()),
        kind: Some("Config".into()),
        clusters: vec![NamedCluster {
            name: name.into(),
            cluster: Some(cluster),
            ..Default::default()
        }],
        auth_infos: vec![NamedAuthInfo {
            name: name.into(),
            auth_info: Some(user),
            ..Default::default()
        }],
        contexts: vec![NamedContext {
            name: name.into(),
            context: Some(context),
            ..Default::default()
        }],
        current_context: Some(name.into()),
        ..Default::default()
    }
}

pub fn bearer(token: &secrecy::SecretString) -> AuthInfo {
    AuthInfo {
        token: Some(token.clone()),
        ..AuthInfo::default()
    }
}

/// The PEM text of a CA, which EKS and kubeconfigs both give in base64.
pub(crate) fn decode_ca(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok()
}
