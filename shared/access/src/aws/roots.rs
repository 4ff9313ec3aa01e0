//! The root certificates for calls to AWS.
//!
//! By default the SDK reads the system's bundle, and then the same certificates again from the files
//! beside it. That adds about 2 ms to a cold start.

use std::{env, fs};

use aws_smithy_http_client::tls::TrustStore;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The bundle alone, unless `SSL_CERT_DIR` asks for a folder.
pub fn trust_store() -> TrustStore {
    let wants_folder = env::var_os(openssl_probe::ENV_CERT_DIR).is_some();
    let path = openssl_probe::probe().cert_file.filter(|_| !wants_folder);
    match path.and_then(|path| fs::read(path).ok()) {
        Some(bundle) if is_valid(&bundle) => TrustStore::empty().with_pem_certificate(bundle),
        _ => TrustStore::default(),
    }
}

/// The SDK panics on a bad certificate that it is given, but skips one that it finds itself.
fn is_valid(bundle: &[u8]) -> bool {
    let mut roots = RootCertStore::empty();
    let mut certificates = CertificateDer::pem_slice_iter(bundle);
    certificates.all(|it| it.is_ok_and(|it| roots.add(it).is_ok())) && !roots.is_empty()
}
