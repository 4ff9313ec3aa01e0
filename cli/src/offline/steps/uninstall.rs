//! The steps that remove everything. They call the functions of `uninstall.sh`.

use serde_json::json;

use super::clusters::{cluster_regions, secret_regions, visit_clusters};
use super::script::Script;
use crate::offline::config_file::ConfigFile;
use crate::offline::manifests::every_name;

pub fn write(script: &mut Script, file: &ConfigFile) {
    let cluster_name = file.cluster_name.as_deref().unwrap_or_default();
    script.comment("The config, which must be the stack's own.");
    script.write_config(&file.text);

    script.comment("The drain hooks, and then the main stack.");
    script.call("prepare_main_stack", &[cluster_name], &[]);
    let hooks = json!(file.config().drain.hooks).to_string();
    for (account, region) in cluster_regions(file) {
        script.call(
            "delete_hooks_and_policies",
            &[&account, &region, &hooks],
            &[],
        );
    }
    script.code("delete_main_stack\n");

    script.comment("Each cluster's marks, Secrets, RBAC and admission policies.");
    script.assign("our_objects", &json!(every_name(&file.stack)).to_string());
    visit_clusters(script, file, |_| Vec::new());

    script.comment("The further stacks, the secrets in Secrets Manager, and the config.");
    let mut regions = cluster_regions(file);
    regions.extend(secret_regions(file));
    // Each account's own stack is in the main stack's region.
    let accounts: Vec<_> = regions.iter().map(|(account, _)| account.clone()).collect();
    for account in accounts.into_iter().chain([file.account.clone()]) {
        regions.insert((account, file.region.to_string()));
    }
    for (account, region) in regions {
        script.call("delete_stacks_and_secrets", &[&account, &region], &[]);
    }
    script.code("finish\ndelete_config\n");
}
