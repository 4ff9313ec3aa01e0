//! EKS bearer tokens: a presigned `GetCallerIdentity` URL, which the cluster calls to learn who
//! signed it.

use std::time::Duration;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use secrecy::SecretString;

use steward_core::config::ROLE_TOKEN_LIFETIME;
use steward_core::names::Region;
use steward_core::{Cause, Failure, Result};

use super::public_url;

/// EKS refuses a longer token.
const MAX_BYTES: usize = 4096;

/// A bearer token. It prints as `[REDACTED]`.
#[derive(Clone, Debug)]
pub struct Token {
    pub secret: SecretString,
    pub issued: Timestamp,
    /// When a cluster stops accepting the token.
    pub expires: Timestamp,
}

/// Signs a token for the cluster whose name (on Outposts, whose ID) is `audience`. Needs no
/// network.
pub fn sign(
    credentials: &Credentials,
    region: &Region,
    audience: &str,
    now: Timestamp,
) -> Result<Token> {
    // The signature's date has no fraction, and the expiry must not claim one.
    let issued = now - SignedDuration::from_nanos(now.subsec_nanosecond().into());
    let url = presign(credentials, region, audience, issued).map_err(|error| {
        Failure::new(Cause::Rejected, format!("could not sign a token: {error}"))
    })?;
    let token = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
    if token.len() > MAX_BYTES {
        let size = token.len();
        let fix = "Put fewer session tags on the role, or publish a ServiceAccount token";
        let message =
            format!("the token would be {size} bytes, and EKS accepts {MAX_BYTES}. {fix}");
        return Err(Failure::new(Cause::Rejected, message));
    }
    let session_end = credentials
        .expiry()
        .and_then(|end| Timestamp::try_from(end).ok())
        .unwrap_or(Timestamp::MAX);
    Ok(Token {
        secret: token.into(),
        issued,
        expires: session_end.min(issued + ROLE_TOKEN_LIFETIME),
    })
}

fn presign(
    credentials: &Credentials,
    region: &Region,
    audience: &str,
    time: Timestamp,
) -> Result<String, Box<dyn std::error::Error>> {
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(Duration::from_secs(60));
    let identity = credentials.clone().into();
    let signer = aws_sigv4::sign::v4::SigningParams::builder()
        .identity(&identity)
        .settings(settings);
    let signer = signer
        .region(region.as_str())
        .name("sts")
        .time(time.into())
        .build()?
        .into();

    let sts = public_url::sts(region)?;
    let url = format!("{sts}/?Action=GetCallerIdentity&Version=2011-06-15");
    let headers = [("x-k8s-aws-id", audience)].into_iter();
    let request = SignableRequest::new("GET", &url, headers, SignableBody::Bytes(&[]))?;
    let (signature, _) = aws_sigv4::http_request::sign(request, &signer)?.into_parts();

    let mut signed = http::Request::get(&url).body(())?;
    signature.apply_to_request_http1x(&mut signed);
    Ok(signed.uri().to_string())
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn sign_with(session_token: &str, session_end: &str) -> Result<Token> {
        let end = session_end.parse::<Timestamp>().unwrap().into();
        let credentials = Credentials::new(
            "ASIAEXAMPLE",
            "secret",
            Some(session_token.into()),
            Some(end),
            "test",
        );
        sign(
            &credentials,
            &"eu-west-1".parse().unwrap(),
            "prod",
            "2026-01-01T00:00:00.9Z".parse().unwrap(),
        )
    }

    #[test]
    fn a_token_ends_after_fifteen_minutes_or_with_its_session() {
        assert_eq!(
            sign_with("s", "2026-01-01T01:00:00Z")
                .unwrap()
                .expires
                .to_string(),
            "2026-01-01T00:15:00Z"
        );
        assert_eq!(
            sign_with("s", "2026-01-01T00:03:00Z")
                .unwrap()
                .expires
                .to_string(),
            "2026-01-01T00:03:00Z"
        );
    }

    #[test]
    fn an_oversize_token_is_an_error_that_does_not_quote_it() {
        let failure = sign_with(&"x".repeat(4000), "2026-01-01T01:00:00Z").unwrap_err();
        assert!(failure.message.contains("EKS accepts 4096") && !failure.message.contains("xxx"));
    }

    #[test]
    fn a_token_does_not_print() {
        let token = sign_with("s", "2026-01-01T01:00:00Z").unwrap();
        assert!(!format!("{token:?}").contains(token.secret.expose_secret()));
    }
}
