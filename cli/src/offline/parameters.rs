//! `parameters`: the template's lists of what IAM must allow, from what the config names.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde_json::json;
use steward_core::config::{Config, Identity, SecretsManagerStore, Store};
use steward_core::function::Function;
use steward_core::names::Region;

use super::config_file::ConfigFile;
use crate::exit::{Error, Result, Verdict};
use crate::terminal::{plain, print_json};

/// The default of `SecretNamePrefix`.
const DEFAULT_PREFIX: &str = "eks-steward/";

type List = BTreeSet<String>;

pub fn print(file: &ConfigFile, json: bool) -> Result<Verdict> {
    let parameters = parameters(file)?;
    file.refuse_placeholders(&json!(parameters).to_string())?;
    for alias in own_secrets(&file.config()).filter_map(|(_, store)| key_alias(store)) {
        let alias = plain(alias);
        eprintln!("note: only AWS knows the key behind {alias}; add its ARN to KmsKeyArns");
    }
    if json {
        print_json(&parameters)?;
        return Ok(Verdict::Passed);
    }
    for (name, value) in parameters {
        // SAM keeps a parameter's last value unless it is given one, and reads "" as empty.
        let value = if value.is_empty() { "\"\"" } else { &value };
        writeln!(io::stdout(), "{name}={value}")?;
    }
    Ok(Verdict::Passed)
}

fn parameters(file: &ConfigFile) -> Result<BTreeMap<&'static str, String>> {
    let config = file.config();
    let roles = config.access_roles().map(|role| role.account.clone());
    let members = roles.filter(|account| *account != file.account).collect();
    let mut lists = vec![
        ("AccessRoleArns", access_roles(file)),
        ("KubeconfigSecretArns", kubeconfigs(file)),
        ("MemberAccounts", members),
        ("TokenRoleArns", token_roles(file, &config)),
    ];
    // The list may also hold keys that no config names, so it is never cleared.
    lists.extend(Some(("KmsKeyArns", keys(file, &config))).filter(|(_, keys)| !keys.is_empty()));
    let joined = |(name, list): (_, List)| (name, Vec::from_iter(list).join(","));
    let mut parameters: BTreeMap<_, _> = lists.into_iter().map(joined).collect();
    parameters.insert("SecretNamePrefix", secret_prefix(&config)?);
    Ok(parameters)
}

/// With `*` for `{function}`, which keeps a large fleet within IAM's limit on a policy's size.
fn access_roles(file: &ConfigFile) -> List {
    let [one, other] =
        [Function::NodeRemover, Function::TokenRefresher].map(|it| file.config_of(it));
    let name = Function::NodeRemover.name();
    let mut arns = List::new();
    for role in one.access_roles() {
        if other.access_roles().any(|same| same.arn == role.arn) {
            arns.insert(role.arn.clone());
        } else if role.name() == name {
            // Here `*` would be every role of the account.
            let each = file.functions.iter();
            arns.extend(each.map(|function| role.arn.replace(name, function.name())));
        } else {
            arns.insert(role.arn.replace(name, "*"));
        }
    }
    arns
}

fn token_roles(file: &ConfigFile, config: &Config) -> List {
    let mut arns = List::new();
    for rule in &config.tokens {
        if let Identity::Role(role) = &rule.identity
            && !file.is_reader(&rule.identity)
        {
            arns.insert(role.arn.clone());
        }
        for destination in &rule.destinations {
            if let Store::SecretsManager(store) = &destination.store {
                arns.extend(store.role.iter().map(|role| role.arn.clone()));
            }
        }
    }
    arns
}

/// A cluster with a role has its kubeconfig read by that role, whose policy is not the stack's.
fn kubeconfigs(file: &ConfigFile) -> List {
    let configs = file.functions.iter().map(|it| file.config_of(*it));
    let clusters = configs.flat_map(|config| config.clusters);
    let own = clusters.filter(|cluster| cluster.role.is_none());
    let arns = own.filter_map(|cluster| {
        let secret = cluster.kubeconfig_secret?;
        // Secrets Manager ends an ARN in six characters of its own, which a config may leave out.
        Some(match secret.starts_with("arn:") {
            true => format!("{secret},{secret}-??????"),
            false => {
                let resource = format!("secret:{secret}-??????");
                arn(file, "secretsmanager", &cluster.region, &resource)
            }
        })
    });
    arns.collect()
}

fn keys(file: &ConfigFile, config: &Config) -> List {
    let with_id = own_secrets(config).filter(|(_, store)| key_alias(store).is_none());
    let arns = with_id.filter_map(|(_, store)| {
        let key = store.kms_key.as_ref()?;
        Some(match key.starts_with("arn:") {
            true => key.clone(),
            false => arn(file, "kms", &store.region, &format!("key/{key}")),
        })
    });
    arns.collect()
}

fn key_alias(store: &SecretsManagerStore) -> Option<&str> {
    store
        .kms_key
        .as_deref()
        .filter(|key| key.contains("alias/"))
}

/// The longest prefix that all the secrets' names share, in whole words.
fn secret_prefix(config: &Config) -> Result<String> {
    let names: BTreeSet<_> = own_secrets(config).map(|(name, _)| name).collect();
    let covers_all = |prefix: &&str| names.iter().all(|name| name.starts_with(prefix));
    if covers_all(&DEFAULT_PREFIX) {
        return Ok(DEFAULT_PREFIX.into());
    }
    let first = names.first().copied().unwrap_or_default();
    let fixed = first.split('{').next().unwrap_or_default();
    let shorter = fixed.rmatch_indices(['/', '-', '_', '.']);
    let mut prefixes = [fixed]
        .into_iter()
        .chain(shorter.map(|(at, _)| &fixed[..=at]));
    match prefixes.find(covers_all) {
        Some(prefix) if !prefix.is_empty() => Ok(prefix.into()),
        _ => Err(Error::NoAnswer(format!(
            "no SecretNamePrefix covers {}; begin each name with the same text, like \
             {DEFAULT_PREFIX}",
            Vec::from_iter(names).join(" and ")
        ))),
    }
}

/// The name and settings of each secret that the refresher writes with its own role.
fn own_secrets(config: &Config) -> impl Iterator<Item = (&str, &SecretsManagerStore)> {
    let destinations = config.tokens.iter().flat_map(|rule| &rule.destinations);
    destinations.filter_map(|destination| match &destination.store {
        Store::SecretsManager(store) if store.role.is_none() => Some((&*destination.name, store)),
        _ => None,
    })
}

fn arn(file: &ConfigFile, service: &str, region: &Region, resource: &str) -> String {
    let (partition, account) = (region.partition(), &file.account);
    format!("arn:{partition}:{service}:{region}:{account}:{resource}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parameters_of(text: &str) -> Result<BTreeMap<&'static str, String>> {
        let file = ConfigFile::parse(text, &["--account=1234-5678-9012"]);
        assert!(file.faults.is_empty(), "{:?}", file.faults);
        parameters(&file)
    }

    #[test]
    fn every_role_secret_key_and_account_of_the_config_is_listed() {
        let text = "
clusters:
  - {name: a, role: 'arn:aws:iam::111122223333:role/steward-{function}'}
  - {name: b, role: 'arn:aws:iam::123456789012:role/{function}'}
  - {name: edge, region: eu-west-1, kubeconfigSecret: edge}
tokens:
  - clusters: [a]
    role: arn:aws:iam::111122223333:role/deployer
    to:
      - secretsManager: {kmsKey: 1234abcd}
      - secretsManager: {name: theirs, role: 'arn:aws:iam::444455556666:role/writer'}";
        let expected = json!({
            "AccessRoleArns": "arn:aws:iam::111122223333:role/steward-*,\
                arn:aws:iam::123456789012:role/node-remover,\
                arn:aws:iam::123456789012:role/token-refresher",
            "KmsKeyArns": "arn:aws:kms:us-east-1:123456789012:key/1234abcd",
            "KubeconfigSecretArns":
                "arn:aws:secretsmanager:eu-west-1:123456789012:secret:edge-??????",
            "MemberAccounts": "111122223333",
            "SecretNamePrefix": "eks-steward/",
            "TokenRoleArns": "arn:aws:iam::111122223333:role/deployer,\
                arn:aws:iam::444455556666:role/writer",
        });
        assert_eq!(json!(parameters_of(text).unwrap()), expected);
    }

    #[test]
    fn the_prefix_is_the_longest_that_covers_every_secret() {
        let prefix = |names: &[&str]| {
            let to = names
                .iter()
                .map(|name| json!({"secretsManager": {"name": name}}));
            let config =
                json!({"clusters": [{"name": "a"}], "tokens": [{"to": Vec::from_iter(to)}]});
            Some(parameters_of(&config.to_string()).ok()?["SecretNamePrefix"].clone())
        };
        assert_eq!(prefix(&["ci/eks/{cluster}"]).unwrap(), "ci/eks/");
        assert_eq!(prefix(&["ci/east", "ci/edge"]).unwrap(), "ci/");
        assert_eq!(prefix(&["eks-steward/a", "edge/a"]), None);
        assert_eq!(prefix(&["{cluster}/token"]), None);
    }
}
