//! `manifests`: the files of `infra/` that a cluster needs, with its own names filled in.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value, json};
use steward_core::config::DEFAULT_NAMESPACE;
use steward_core::function::Function;
use steward_core::rights::GRANT_READER;

use super::config_file::{ConfigFile, DEFAULT_STACK};
use super::permissions::{Names, Permissions};
use super::selection::{SelectedCluster, Tags, select};
use crate::exit::{Error, Result, Verdict};
use crate::terminal::{plain, print_json};

/// The heading has this if the cluster needs an access entry for the reader role.
pub const READER_NOTE: &str = "This gives the default reader no rights";

/// The objects of a file of `infra/`, which is embedded in the binary.
macro_rules! infra {
    ($path:literal) => {
        serde_saphyr::from_str_multiple::<Value, Vec<_>>(include_str!(concat!(
            "../../../infra/",
            $path
        )))
        .expect("the tests read every file of infra/")
    };
}

pub fn print(file: &ConfigFile, cluster: &str, tags: &Tags, json: bool) -> Result<Verdict> {
    let usage = |why: String| Error::Usage(file.without_placeholders(&why));
    let selected = select(file, cluster, tags).map_err(usage)?;
    let permissions = common_permissions(file, &selected).map_err(usage)?;
    if tags.is_empty()
        && selected
            .iter()
            .any(|it| depends_on_tags(file, it, &permissions))
    {
        eprintln!(
            "note: a `tags` entry would change this; if one selects it, give its tags as --tag"
        );
    }
    let list =
        json!({ "apiVersion": "v1", "kind": "List", "items": objects(&permissions, &file.stack) });
    file.refuse_placeholders(&list.to_string())?;
    if json {
        print_json(&list)?;
        return Ok(Verdict::Passed);
    }
    let mut out = io::stdout().lock();
    for line in heading(file, cluster, &permissions) {
        writeln!(out, "# {}", plain(&line))?;
    }
    for object in list["items"].as_array().into_iter().flatten() {
        let yaml = serde_saphyr::to_string(object).map_err(io::Error::other)?;
        write!(out, "---\n{yaml}")?;
    }
    Ok(Verdict::Passed)
}

/// Refuses clusters that differ, since one set of manifests would grant some of them too much.
fn common_permissions(
    file: &ConfigFile,
    selected: &[SelectedCluster],
) -> std::result::Result<Permissions, String> {
    let config = file.config();
    let mut all = selected.iter().map(|it| Permissions::of(file, &config, it));
    let first = all.next().unwrap_or_default();
    let objects = |permissions: &Permissions| objects(permissions, &file.stack);
    if all.all(|permissions| objects(&permissions) == objects(&first)) {
        return Ok(first);
    }
    let options = selected.iter().map(|SelectedCluster { cluster, tags }| {
        let tags = tags
            .iter()
            .map(|(key, value)| format!(" --tag {key}={value}"));
        let name = cluster.to_string().replace('*', "NAME");
        format!("\n  --cluster {name}{}", String::from_iter(tags))
    });
    Err(format!(
        "that stands for clusters with different needs; ask for each:{}",
        String::from_iter(options)
    ))
}

/// Whether a listed cluster would need other permissions if it had the tags of some entry.
fn depends_on_tags(
    file: &ConfigFile,
    selected: &SelectedCluster,
    without_tags: &Permissions,
) -> bool {
    let (config, cluster) = (file.config(), &selected.cluster);
    let mut tagged = cluster.selectors.iter().map(|selector| SelectedCluster {
        cluster: cluster.clone(),
        tags: selector.tags.clone(),
    });
    cluster.listed && tagged.any(|it| Permissions::of(file, &config, &it) != *without_tags)
}

fn heading(file: &ConfigFile, cluster: &str, permissions: &Permissions) -> Vec<String> {
    let functions: Vec<_> = file.functions.iter().map(|it| it.name()).collect();
    let mut lines = vec![
        format!("What eks-steward needs in {cluster}. Made by `eks-steward manifests`."),
        format!("For a stack with {}.", functions.join(", ")),
    ];
    if permissions.reader {
        lines.push(format!("{READER_NOTE}. {GRANT_READER}."));
    }
    for (namespace, names) in &permissions.service_accounts {
        let needed = |name| format!("The ServiceAccount {namespace}/{name} is yours to create.");
        lines.extend(names.iter().map(needed));
    }
    for (namespace, names) in &permissions.secrets {
        if namespace != DEFAULT_NAMESPACE {
            lines.push(format!("The namespace {namespace} is yours to create."));
        }
        if has_wildcard(names) {
            lines.push(format!(
                "token-refresher may read and update every Secret in {namespace}, since RBAC can't \
                 name those of clusters that tags have yet to find."
            ));
        }
    }
    lines
}

/// `KIND/NAME` of every object in `infra/`, the optional ones too, and of the stack's own Roles.
pub fn every_name(stack: &str) -> BTreeSet<String> {
    let any = Names::from([(String::new(), BTreeSet::new())]);
    let everything = Permissions {
        node_functions: Function::ALL.into(),
        local_volumes: [String::new()].into(),
        reader: true,
        default_secret: true,
        secrets: any.clone(),
        service_accounts: any,
    };
    let all = [
        objects(&everything, DEFAULT_STACK),
        objects(&everything, stack),
        infra!("rbac/readers.yaml"),
    ]
    .concat();
    let name = |it: &Value| {
        Some(format!(
            "{}/{}",
            it["kind"].as_str()?,
            it["metadata"]["name"].as_str()?
        ))
    };
    all.iter().filter_map(name).collect()
}

/// Each admission policy comes before the permission that it restricts.
fn objects(permissions: &Permissions, stack: &str) -> Vec<Value> {
    let has = |function| permissions.node_functions.contains(&function);
    let mut objects = Vec::new();
    if permissions.default_secret
        || permissions.secrets.contains_key(DEFAULT_NAMESPACE)
        || has(Function::NodeHealer)
    {
        objects.extend(infra!("namespace.yaml"));
    }
    if permissions.default_secret || !permissions.secrets.is_empty() {
        objects.extend(infra!("secret-types.yaml"));
    }
    if has(Function::NodeRemover) {
        objects.extend(infra!("pod-disruption.yaml"));
        objects.extend(infra!("empty-node.yaml"));
        objects.extend(infra!("rbac/node-remover.yaml"));
    }
    if permissions.default_secret {
        objects.extend(infra!("rbac/token-refresher.yaml"));
    }
    if has(Function::NodeDrainer) {
        objects.extend(infra!("rbac/node-drainer.yaml"));
    }
    if has(Function::NodeHealer) {
        objects.extend(infra!("rbac/node-healer.yaml"));
    }
    if !permissions.local_volumes.is_empty() {
        let mut file = infra!("rbac/optional/local-volumes.yaml");
        // A JSON list of strings is a CEL list too.
        let classes = json!(permissions.local_volumes).to_string();
        file[0]["spec"]["variables"][0]["expression"] = classes.into();
        objects.extend(file);
    }
    for (namespace, names) in &permissions.secrets {
        let file = infra!("rbac/optional/secrets.yaml");
        objects.extend(narrowed(file, stack, namespace, names));
    }
    for (namespace, names) in &permissions.service_accounts {
        let file = infra!("rbac/optional/service-account-token.yaml");
        objects.extend(narrowed(file, stack, namespace, names));
    }
    for object in &mut objects {
        object["metadata"]["labels"]["app.kubernetes.io/part-of"] = "eks-steward".into();
    }
    objects
}

/// A Role and its binding, moved to a namespace. The Role's first rule is the one with names.
fn narrowed(
    mut file: Vec<Value>,
    stack: &str,
    namespace: &str,
    names: &BTreeSet<String>,
) -> Vec<Value> {
    // Two stacks may publish to one namespace, and neither's list of names may replace the other's.
    let name = match file[0]["metadata"]["name"].as_str().unwrap_or_default() {
        name if stack == DEFAULT_STACK => json!(name),
        name => json!(format!("{name}-{stack}")),
    };
    for object in &mut file {
        object["metadata"]["name"] = name.clone();
        object["metadata"]["namespace"] = namespace.into();
    }
    file[1]["roleRef"]["name"] = name;
    let rule = &mut file[0]["rules"][0];
    rule["resourceNames"] = json!(names);
    if let Some(rule) = rule.as_object_mut().filter(|_| has_wildcard(names)) {
        rule.remove("resourceNames");
    }
    file
}

fn has_wildcard(names: &BTreeSet<String>) -> bool {
    names.iter().any(|name| name.contains('*'))
}
