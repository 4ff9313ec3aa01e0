//! Reads a self-managed cluster's endpoint from the kubeconfig that Secrets Manager holds for it.

use aws_config::SdkConfig;
use kube::config::{AuthInfo, Kubeconfig};
use secrecy::ExposeSecret;
use steward_core::config::Cluster;
use steward_core::failure::found;
use steward_core::names::Arn;
use steward_core::{Cause, Failure, Result, iam};

use super::endpoint::{Endpoint, Login};
use crate::aws::aws_failure;
use crate::kube::certificate;
use crate::kube::config::{Server, decode_ca};

pub async fn read_kubeconfig(cluster: &Cluster, secret: &str, aws: &SdkConfig) -> Result<Endpoint> {
    let reply = aws_sdk_secretsmanager::Client::new(aws)
        .get_secret_value()
        .secret_id(secret)
        .send()
        .await;
    let reply = reply.map_err(|error| aws_failure(iam::GET_SECRET_VALUE, error));
    let reply = found(reply.map_err(|failure| iam::Grant::KubeconfigSecretArns.advise(failure)))?;
    let reply = reply.ok_or_else(|| {
        let region = &cluster.region;
        let why = format!("Secrets Manager in {region} has no secret {secret}");
        Failure::new(Cause::BadConfig, why)
            .with_fix("Store the kubeconfig there, or correct `kubeconfigSecret`")
    })?;

    let text = reply
        .secret_string()
        .ok_or("is binary; store it with --secret-string".to_owned());
    let (server, user) = text.and_then(parse_kubeconfig).map_err(|why| {
        Failure::new(
            Cause::BadConfig,
            format!("the kubeconfig in {secret} {why}"),
        )
    })?;
    let of_secret = reply
        .arn()
        .and_then(Arn::parse)
        .map(|arn| arn.account.to_owned());
    let account = cluster.account.clone().or(of_secret).unwrap_or_default();
    Ok(Endpoint {
        id: format!(
            "self-managed:{}:{account}:cluster/{}",
            cluster.region, cluster.name
        ),
        account,
        groups: cluster.groups.clone(),
        server,
        login: Login::Kubeconfig(Box::new(user)),
    })
}

/// Takes only inline credentials from a kubeconfig. Its other features run programs or read files
/// as the function.
fn parse_kubeconfig(text: &str) -> Result<(Server, AuthInfo), String> {
    let file = first_document(text)?;
    let current = file.current_context.filter(|name| !name.is_empty());
    let context = match (current, &file.contexts[..]) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(current), all) => all.iter().find(|named| named.name == current),
    };
    let context = context.and_then(|named| named.context.as_ref());
    let context = context.ok_or("needs a current-context that exists")?;

    let mut clusters = file.clusters.into_iter();
    let cluster = clusters.find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster);
    let cluster = cluster.ok_or("lacks the cluster that its context names")?;

    let mut users = file.auth_infos.into_iter();
    let user = users.find(|named| Some(&named.name) == context.user.as_ref());
    let user = user.and_then(|named| named.auth_info);
    let user = user.ok_or("lacks the user that its context names")?;

    let url = cluster.server.unwrap_or_default();
    let paths = [
        &cluster.certificate_authority,
        &user.token_file,
        &user.client_certificate,
        &user.client_key,
    ];
    let key = user.client_key_data.as_ref().map(|key| key.expose_secret());
    let credential = AuthInfo {
        token: user.token.filter(|token| !token.expose_secret().is_empty()),
        client_certificate_data: without_line_breaks(user.client_certificate_data.as_deref()),
        client_key_data: without_line_breaks(key).map(Into::into),
        ..AuthInfo::default()
    };
    let refusals = [
        (url.is_empty(), "has no server; add its address"),
        (
            user.exec.is_some() || user.auth_provider.is_some(),
            "uses an exec or auth plugin, which would run a program as the function; give it an \
             inline token",
        ),
        (
            paths.iter().any(|path| is_set(path)),
            "names a file, which would be read from the function's disk; use `kubectl config view \
             --flatten`",
        ),
        (
            cluster.insecure_skip_tls_verify == Some(true) || !url.starts_with("https://"),
            "skips TLS checks, so anyone on the path could take its credential; use https and the \
             cluster's CA",
        ),
        (
            is_set(&cluster.proxy_url),
            "sets proxy-url, which is not supported; give the function a route instead",
        ),
        (
            is_set(&user.impersonate),
            "impersonates a user; give it that user's own credential",
        ),
    ];
    if let Some((_, why)) = refusals.into_iter().find(|(refused, _)| *refused) {
        return Err(why.into());
    }
    if certificate::read(&credential)?.is_none() && credential.token.is_none() {
        return Err("has neither a token nor a client certificate and key; add one".into());
    }
    let ca = without_line_breaks(cluster.certificate_authority_data.as_deref());
    let ca_pem = decode_ca(&ca.unwrap_or_default());
    let server = Server {
        url,
        ca_pem: ca_pem.ok_or("needs its certificate-authority-data in base64")?,
        tls_name: cluster.tls_server_name.filter(|name| !name.is_empty()),
    };
    Ok((server, credential))
}

/// kubectl reads only the first document.
fn first_document(text: &str) -> Result<Kubeconfig, String> {
    // Otherwise the parser refuses over 32 lines of comments in a row, in some places.
    let options = serde_saphyr::options! { emit_comments: false };
    let documents = serde_saphyr::from_str_multiple_with_options(text, options);
    // The parser's own message would quote the secret.
    let documents: Vec<Kubeconfig> = documents.map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        let fix = "store what `kubectl config view --minify --flatten` prints";
        match error.without_snippet() {
            serde_saphyr::Error::DuplicateMappingKey { .. } => {
                format!("repeats a key (line {line}); keep one")
            }
            _ => format!("is not a kubeconfig (line {line}); {fix}"),
        }
    })?;
    Ok(documents.into_iter().next().unwrap_or_default())
}

/// To kubectl, an empty value is no value.
fn is_set(text: &Option<String>) -> bool {
    text.as_ref().is_some_and(|text| !text.is_empty())
}

/// The `base64` command wraps its lines, and kubectl accepts that.
fn without_line_breaks(base64: Option<&str>) -> Option<String> {
    Some(base64?.split_whitespace().collect()).filter(|joined: &String| !joined.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTER: &str = "server: 'https://edge:6443', certificate-authority-data: UEVN";

    fn parse(cluster: &str, user: &str) -> Result<Server, String> {
        let text = format!(
            "clusters: [{{name: c, cluster: {{{cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n\
             contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\ncurrent-context: x\n"
        );
        parse_kubeconfig(&text).map(|(server, _)| server)
    }

    #[test]
    fn inline_credentials_are_accepted() {
        assert_eq!(parse(CLUSTER, "token: t").unwrap().ca_pem, "PEM");
    }

    #[test]
    fn a_credential_that_cannot_be_used_is_named() {
        for (user, reason) in [
            ("token: ''", "neither a token"),
            ("token: old, token: new", "repeats a key (line 2)"),
            ("client-key-data: QQ==", "only one of"),
            (
                "client-certificate-data: QQ==, client-key-data: QQ==",
                "a PEM certificate",
            ),
        ] {
            assert!(parse(CLUSTER, user).unwrap_err().contains(reason), "{user}");
        }
    }

    #[test]
    fn whatever_runs_a_program_reads_a_file_or_trusts_anyone_is_refused_with_the_reason() {
        for (cluster, user, reason) in [
            (CLUSTER, "token: t, exec: {command: aws}", "run a program"),
            (CLUSTER, "tokenFile: token", "names a file"),
            (
                CLUSTER,
                "client-certificate: a, client-key: b",
                "names a file",
            ),
            (
                "server: 'https://edge', certificate-authority: ca.pem",
                "token: t",
                "names a file",
            ),
            (
                "server: 'https://edge', insecure-skip-tls-verify: true",
                "token: t",
                "skips TLS",
            ),
            (
                "server: 'http://edge', certificate-authority-data: UEVN",
                "token: t",
                "skips TLS",
            ),
            (CLUSTER, "username: a, password: b", "neither a token"),
        ] {
            assert!(
                parse(cluster, user).unwrap_err().contains(reason),
                "{cluster} {user}"
            );
        }
    }

    #[test]
    fn a_syntax_error_does_not_quote_the_secret() {
        let why = parse(CLUSTER, "token: [hunter2").unwrap_err();
        assert!(why.contains("line") && !why.contains("hunter2"), "{why}");
    }
}
