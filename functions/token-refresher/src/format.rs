//! A token as each reader expects it. These keys are a stored format: see docs/tokens.md.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use steward_access::aws::token::Token;
use steward_access::kube::config::{Server, bearer, kubeconfig};
use steward_core::config::Format;
use steward_core::{Cause, Failure, Result};

pub type Pairs = BTreeMap<String, String>;

pub const EXPIRY_KEY: &str = "expirationTimestamp";
pub const TOKEN_KEY: &str = "token";
pub const ARGO_CD_NAME_KEY: &str = "name";

pub fn data(format: Format, cluster: &str, server: &Server, token: &Token) -> Result<Pairs> {
    let yaml = |user| {
        // Quoted throughout, because kubectl would read a cluster called `no` or `1e3` as something
        // other than text.
        let options = serde_saphyr::ser_options! { quote_all: true, prefer_block_scalars: false };
        let file = kubeconfig(cluster, server, user);
        let why = "the kubeconfig could not be written as YAML";
        let text = serde_saphyr::to_string_with_options(&file, options);
        text.map_err(|_| Failure::new(Cause::Rejected, why))
    };
    let secret = token.secret.expose_secret();
    let expiry = (EXPIRY_KEY, token.expires.to_string());
    Ok(pairs(match format {
        Format::Default => vec![
            (TOKEN_KEY, secret.into()),
            expiry,
            ("endpoint", server.url.clone()),
            ("clusterCA", server.ca_pem.clone()),
            ("kubeconfig", yaml(bearer(&token.secret))?),
        ],
        Format::Argocd => {
            let mut tls = json!({ "caData": BASE64_STANDARD.encode(&server.ca_pem) });
            if let Some(name) = &server.tls_name {
                tls["serverName"] = json!(name);
            }
            let config = json!({ "bearerToken": secret, "tlsClientConfig": tls });
            vec![
                (ARGO_CD_NAME_KEY, cluster.into()),
                // Argo CD would trim it when it next saves the Secret.
                ("server", server.url.trim_end_matches('/').into()),
                ("config", config.to_string()),
            ]
        }
        Format::Flux | Format::ClusterApi => vec![("value", yaml(bearer(&token.secret))?)],
        // client-go reloads a token file, but never a kubeconfig.
        Format::TokenFile => {
            let user = AuthInfo {
                token_file: Some(TOKEN_KEY.into()),
                ..Default::default()
            };
            vec![
                (TOKEN_KEY, secret.into()),
                expiry,
                ("kubeconfig", yaml(user)?),
            ]
        }
    }))
}

/// Undoes a reader's rewriting that changes no meaning. Whenever Argo CD saves a cluster, it writes
/// `config` in its own order, and spells out defaults such as `"insecure":false`.
pub fn normalize(format: Format, mut data: Pairs) -> Pairs {
    if format == Format::Argocd
        && let Some(text) = data.get_mut("config")
        && let Ok(mut config) = serde_json::from_str::<Value>(text)
    {
        drop_defaults(&mut config);
        config.sort_all_objects();
        *text = config.to_string();
    }
    data
}

fn drop_defaults(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(drop_defaults);
        fields.retain(|_, value| !(value.is_null() || *value == false || *value == ""));
    }
}

/// The token in the data of any format.
pub fn token_in(data: &Pairs) -> Option<SecretString> {
    if let Some(token) = data.get(TOKEN_KEY) {
        return Some(token.as_str().into());
    }
    if let Some(config) = data.get("config") {
        let config: Value = serde_json::from_str(config).ok()?;
        return config["bearerToken"].as_str().map(Into::into);
    }
    let mut file: Kubeconfig = serde_saphyr::from_str(data.get("value")?).ok()?;
    file.auth_infos.pop()?.auth_info?.token
}

/// The labels by which a reader finds the Secret called `name`.
pub fn labels(format: Format, name: &str) -> Pairs {
    pairs(match format {
        Format::Argocd => vec![("argocd.argoproj.io/secret-type", "cluster".into())],
        Format::ClusterApi => {
            vec![(
                "cluster.x-k8s.io/cluster-name",
                name.strip_suffix("-kubeconfig").unwrap_or(name).into(),
            )]
        }
        Format::Default | Format::Flux | Format::TokenFile => vec![],
    })
}

pub fn secret_type(format: Format) -> &'static str {
    if format == Format::ClusterApi {
        "cluster.x-k8s.io/secret"
    } else {
        "Opaque"
    }
}

fn pairs(list: Vec<(&str, String)>) -> Pairs {
    list.into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;

    use super::*;

    fn render(format: Format, cluster: &str, secret: &str) -> Pairs {
        let server = Server {
            url: "https://example.com".into(),
            ca_pem: "PEM\n".into(),
            tls_name: None,
        };
        let token = Token {
            secret: secret.into(),
            issued: Timestamp::UNIX_EPOCH,
            expires: Timestamp::UNIX_EPOCH,
        };
        data(format, cluster, &server, &token).unwrap()
    }

    #[test]
    fn the_token_file_kubeconfig_does_not_change_with_the_token() {
        assert_eq!(
            render(Format::TokenFile, "a", "one")["kubeconfig"],
            render(Format::TokenFile, "a", "two")["kubeconfig"]
        );
    }

    #[test]
    fn argo_cds_rewriting_is_undone_and_a_change_of_meaning_is_not() {
        let ours = render(Format::Argocd, "a", "one");
        let is_ours = |token: &str, more: &str| {
            let tls = format!(r#""tlsClientConfig": {{{more} "caData": "UEVNCg=="}}"#);
            let mut theirs = ours.clone();
            theirs.insert(
                "config".into(),
                format!(r#"{{{tls}, "bearerToken": "{token}"}}"#),
            );
            normalize(Format::Argocd, theirs) == ours
        };
        assert!(is_ours("one", r#""insecure": false,"#));
        assert!(is_ours("one", r#""certData": null, "serverName": "","#));
        assert!(!is_ours("one", r#""insecure": true,"#));
        assert!(!is_ours("one", r#""serverName": "other","#));
        assert!(!is_ours("two", ""));
    }

    proptest! {
        #[test]
        fn any_name_and_token_come_back_as_the_same_text(
            cluster in "\\PC{1,30}",
            secret in "[ -~\n]{1,200}",
        ) {
            use Format::*;
            for format in [Default, Argocd, Flux, ClusterApi, TokenFile] {
                let token = token_in(&render(format, &cluster, &secret)).unwrap();
                prop_assert_eq!(token.expose_secret(), &secret);
            }
            let data = render(Flux, &cluster, &secret);
            let file: Kubeconfig = serde_saphyr::from_str(&data["value"]).unwrap();
            prop_assert_eq!(file.current_context, Some(cluster));
        }
    }
}
