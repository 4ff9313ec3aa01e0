//! Logs in with a client certificate of any X.509 version.
//!
//! kube's own connector has rustls parse the certificate, and rustls parses only version 3. Plain
//! `openssl x509 -req` makes version 1, which kubectl and the API server take. A client only has to
//! send its certificate, so here it is passed on unparsed.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use rustls::InconsistentKeys::KeyMismatch;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;

/// As kube's `rustls_https_connector_with_connector`. The server is verified just as it is there.
pub fn https_connector<T>(config: &kube::Config, tcp: T) -> kube::Result<HttpsConnector<T>> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config()?;
    if let Some(certified) =
        read(&config.auth_info).map_err(|why| kube::Error::Service(why.into()))?
    {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
    }
    let mut builder = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = ServerName::try_from(name).map_err(|why| kube::Error::Service(why.into()))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(tcp))
}

/// The user's certificate and key, if any. An error says what is wrong with the kubeconfig, and
/// quotes nothing from it.
pub fn read(user: &AuthInfo) -> Result<Option<CertifiedKey>, &'static str> {
    let (chain, key) = match (&user.client_certificate_data, &user.client_key_data) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key.expose_secret()),
        _ => return Err("has only one of a client certificate and its key; add the other"),
    };
    let chain = BASE64_STANDARD.decode(chain).unwrap_or_default();
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&chain).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or("needs a PEM certificate, in base64, as client-certificate-data")?;

    let key = BASE64_STANDARD.decode(key).unwrap_or_default();
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| "needs a PEM key with no passphrase, in base64, as client-key-data")?;
    let key = any_supported_type(&key).map_err(|_| {
        "has a client key that is not RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519; make \
         one with `openssl genrsa 2048`, and issue the certificate again"
    })?;
    let certified = CertifiedKey::new(chain, key);
    // Any other error means that rustls can't parse the certificate, which the server will verify.
    if certified.keys_match() == Err(KeyMismatch.into()) {
        return Err("has a client key that is not its certificate's; store the two as a pair");
    }
    Ok(Some(certified))
}
