//! Which clusters `--cluster` means, as far as the config alone can tell.

use std::collections::{BTreeMap, BTreeSet};

use steward_core::config::{Cluster, Config};
use steward_core::names::{ClusterName, Region};

use super::config_file::ConfigFile;

pub type Tags = BTreeMap<String, String>;

/// A cluster, with the tags that it is assumed to have. The name `*` is a placeholder for any
/// discovered cluster.
pub struct SelectedCluster {
    pub cluster: Cluster,
    pub tags: Tags,
}

impl SelectedCluster {
    pub fn groups(&self) -> Vec<String> {
        let groups = self.cluster.groups_if_selected(&self.tags);
        groups.unwrap_or_default()
    }
}

/// Each listed cluster, and a placeholder for what each `tags` entry finds in each of its regions.
/// If tags are `given`, they are a cluster's only tags.
pub fn all_clusters(config: &Config, given: &Tags) -> Vec<SelectedCluster> {
    let listed = config.clusters.iter().map(|cluster| SelectedCluster {
        cluster: cluster.clone(),
        tags: given.clone(),
    });
    let found = config.discoveries.iter().flat_map(|discovery| {
        let selectors = discovery.selectors.iter();
        let selectors = selectors.filter(|it| given.is_empty() || it.matches(given));
        selectors.map(|selector| SelectedCluster {
            cluster: discovery.anywhere(),
            tags: if given.is_empty() {
                &selector.tags
            } else {
                given
            }
            .clone(),
        })
    });
    listed.chain(found).collect()
}

/// Never empty. The error names what the config does have.
pub fn select(file: &ConfigFile, text: &str, tags: &Tags) -> Result<Vec<SelectedCluster>, String> {
    let (config, text) = (file.config(), text.trim());
    let (mut members, others): (Vec<_>, Vec<_>) = all_clusters(&config, tags)
        .into_iter()
        .partition(|it| it.groups().iter().any(|group| group == text));
    if !members.is_empty() {
        // A cluster with the group's name would otherwise get the group's permissions.
        members.extend(others.into_iter().find(|it| it.cluster.name == text));
        return Ok(members);
    }

    let wanted = cluster_name(text)?;
    let is_in_scope = |cluster: &Cluster| {
        let account = cluster.account.as_ref().unwrap_or(&file.account);
        let is_region_unknown = !file.knows_region() && cluster.region == file.region;
        let is_account_unknown = !file.knows_account() && cluster.account.is_none();
        (is_region_unknown || wanted.region.iter().all(|it| *it == cluster.region))
            && (is_account_unknown || wanted.account.iter().all(|it| it == account))
    };
    let (mut listed, mut found): (Vec<_>, Vec<_>) = others
        .into_iter()
        .filter(|it| is_in_scope(&it.cluster))
        .partition(|it| it.cluster.listed);
    listed.retain(|it| it.cluster.name == wanted.name);
    if !listed.is_empty() {
        return Ok(listed);
    }
    // Any name could be one that tags find. Without a region it is more likely a typo.
    if wanted.region.is_none() || found.is_empty() {
        return Err(no_such_cluster(&config, text));
    }
    for each in &mut found {
        each.cluster.name.clone_from(&wanted.name);
    }
    Ok(found)
}

/// A name, an ARN, or one of the forms in which reports name a cluster.
fn cluster_name(text: &str) -> Result<ClusterName, String> {
    let (account, region, name) = match text.split('/').collect::<Vec<_>>()[..] {
        _ if text.starts_with("arn:") => return text.parse(),
        [region, name] => (None, region, name),
        [account, region, name] => (Some(account.to_owned()), region, name),
        _ => return text.parse(),
    };
    Ok(ClusterName {
        region: Some(region.parse::<Region>()?),
        account,
        ..name.parse()?
    })
}

fn no_such_cluster(config: &Config, text: &str) -> String {
    let all = all_clusters(config, &Tags::new());
    let names = config.clusters.iter().map(|cluster| cluster.name.clone());
    let known: BTreeSet<_> = names
        .chain(all.iter().flat_map(SelectedCluster::groups))
        .collect();
    let mut message = format!("the config has no cluster or group {text:?}");
    if !known.is_empty() {
        message += &format!("; it has {}", Vec::from_iter(known).join(", "));
    }
    if !config.discoveries.is_empty() {
        message += ". Give a cluster that `tags` select as REGION/NAME, in one of their regions";
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLEET: &str = "
clusters:
  - {name: hub, group: tools}
  - {name: web, role: &prod 'arn:aws:iam::111122223333:role/a', group: prod}
  - {name: web, region: eu-west-1, role: *prod, group: prod}
  - {tags: {env: dev}, region: eu-west-1, group: dev}
tokens: []";

    fn chosen(text: &str) -> Result<String, String> {
        let chosen = select(&ConfigFile::parse(FLEET, &[]), text, &Tags::new())?;
        let names: Vec<_> = chosen.iter().map(|it| it.cluster.to_string()).collect();
        Ok(names.join(" "))
    }

    #[test]
    fn a_cluster_is_found_by_every_form_of_its_name() {
        let both = "111122223333/us-east-1/web 111122223333/eu-west-1/web";
        let one = "111122223333/eu-west-1/web";
        for (text, expected) in [
            ("hub", "us-east-1/hub"),
            ("web", both),
            ("prod", both),
            ("eu-west-1/web", one),
            (one, one),
            ("arn:aws:eks:eu-west-1:111122223333:cluster/web", one),
            ("dev", "eu-west-1/*"),
            ("eu-west-1/trial", "eu-west-1/trial"),
        ] {
            assert_eq!(chosen(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_typo_is_not_taken_for_a_cluster_that_tags_find() {
        for text in ["hbu", "us-east-1/hbu"] {
            let why = chosen(text).unwrap_err();
            assert!(why.contains("it has dev, hub, prod, tools, web"), "{why}");
        }
    }
}
