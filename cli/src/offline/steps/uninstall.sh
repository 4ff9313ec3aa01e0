# It shows a later run that this stack was here, and with which config, once the stack has gone.
unfinished=/eks-steward/$stack/uninstalling

# delete_stacks ACCOUNT REGION JQ_ARGUMENT...: deletes those that a filter selects.
delete_stacks() {
  enter "$1" "$2"
  local names name
  names=$(stacks "${@:3}" | jq -r .StackName)
  for name in $names; do
    delete_stack "$name"
  done
}

# With another config, the script would miss some of the stack's clusters and hooks, and delete another stack's.
require_stacks_config() {
  local stored
  if [[ $config_parameter ]]; then
    stored=$(aws "${aws_options[@]}" ssm get-parameter --name "$config_parameter" --with-decryption | jq -r .Parameter.Value)
  else
    stored=$(current Config)
  fi
  [[ $stored ]] || stored='{}'
  [[ $(tr -d '[:space:]' <<<"${stored#$'\xef\xbb\xbf'}") == "$(tr -d '[:space:]' <"$work/config.yaml")" ]] ||
    fail "the stack has another config than this script was made for; give eks-steward steps this one:
$stored"
}

# prepare_main_stack CLUSTER_NAME: with a wrong name or region, the script would strip the clusters of a running stack.
prepare_main_stack() {
  read_main_stack
  has_drainer=$(current EnableNodeDrainer)
  config_parameter=$(current ConfigParameter)
  local cluster checksum begun
  checksum=$({ echo "$1" && tr -d '[:space:]' <"$work/config.yaml"; } | cksum | cut -d ' ' -f 1)
  if [[ $existing ]]; then
    cluster=$(current ClusterName)
    [[ $cluster == "$1" ]] || fail "the stack has ClusterName=$cluster; give eks-steward steps that as --cluster-name, or none if it is empty"
    require_stacks_config
  else
    begun=$(aws "${aws_options[@]}" ssm get-parameters --names "$unfinished" | jq -r '.Parameters[0].Value // ""')
    [[ $begun ]] ||
      fail "there is no stack $owner; check --stack and --region. If you deleted it by hand, and this is its config, first run:
  aws ssm put-parameter --name $unfinished --type String --value $checksum ${aws_options[*]}"
    [[ $begun == "$checksum" ]] ||
      fail "the uninstall of $owner was begun with another config or --cluster-name; give eks-steward steps the same ones"
  fi
  aws "${aws_options[@]}" ssm put-parameter --name "$unfinished" --type String --value "$checksum" --overwrite >/dev/null
}

# delete_hooks_and_policies ACCOUNT REGION HOOK_NAMES: with no drainer to complete a hook, each scale-in would wait for
# its timeout. And IAM doesn't delete the healer's role while heal-self-managed.yaml has a policy on it.
delete_hooks_and_policies() {
  delete_stacks "$1" "$2" --argjson hooks "$3" --arg has_drainer "$has_drainer" 'select(
    .Template == "drain-hook" and $has_drainer == "true" and (.Parameters.HookName | IN($hooks[]))
    or .Template == "heal-self-managed" and .Tags["eks-steward/stack"] == $owner)'
}

# Before the marks and secrets, which the functions would write again.
delete_main_stack() {
  read_main_stack
  [[ -z $existing ]] || sam delete "${aws_options[@]}" --stack-name "$stack" --no-prompts
}

# Each patch fails if the Node has changed since it was read, so that nobody else's taint is lost.
lift_marks() {
  local patches name patch
  patches=$(kube get nodes -o json | jq -r '
    "node.kubernetes.io/exclude-from-external-load-balancers" as $exclusion
    | def is_ours: .value == "eks-steward" and (.key | IN("eks-steward/unavailable", "node.kubernetes.io/out-of-service",
        "ignore-taint.cluster-autoscaler.kubernetes.io/eks-steward"));
    .items[] | .metadata as $meta | $meta.annotations["eks-steward/node-drainer"] as $drain
    | ($meta.labels[$exclusion] == "eks-steward") as $is_excluded
    | select($drain or $meta.annotations["eks-steward/node-remover"] or $is_excluded or any(.spec.taints[]?; is_ours))
    | {metadata: {resourceVersion: $meta.resourceVersion,
        annotations: {"eks-steward/node-remover": null, "eks-steward/node-drainer": null}},
       spec: {taints: [.spec.taints[]? | select(is_ours | not)]}}
    | if $is_excluded then .metadata.labels[$exclusion] = null else . end
    | if [$drain | fromjson? | .uncordon?] == [true] then .spec.unschedulable = null else . end
    | "\($meta.name) \(tojson)"')
  while read -r name patch; do
    [[ -z $name ]] || kube patch node "$name" --type=merge --patch "$patch"
  done <<<"$patches"
  # A Node that node-remover created, and that no kubelet has adopted.
  delete_objects nodes '.metadata.labels["eks-steward/empty-node"] and (.spec.providerID | not)
    and (.status.nodeInfo.kubeletVersion // "") == ""'
}

# delete_objects KINDS CONDITION: deletes those of every namespace for which a jq condition holds.
delete_objects() {
  kube get "$1" --all-namespaces -o json | jq --arg owner "$owner" --argjson ours "$our_objects" \
    ".items |= map(select($2) | {apiVersion, kind, metadata: (.metadata | {name, namespace})})" >"$work/objects.json"
  if jq -e '.items != []' "$work/objects.json" >/dev/null; then
    kube delete --ignore-not-found -f "$work/objects.json"
  fi
}

# The namespace may hold the workloads that read cluster-auth.
delete_namespace_if_empty() {
  local found kinds
  found=$(kube get namespace eks-steward --ignore-not-found -o name)
  [[ $found ]] || return 0
  kinds=$(kube api-resources --namespaced --verbs=list -o name | grep -v '^events' | paste -s -d , -)
  found=$(kube get "$kinds" --namespace eks-steward -o name |
    sed -e '\|^serviceaccount/default$|d' -e '\|^configmap/kube-root-ca.crt$|d')
  if [[ $found ]]; then
    printf 'Keeping the namespace eks-steward, which has objects that are not ours:\n%s\n' "$found"
  else
    kube delete namespace eks-steward --wait=false
  fi
}

on_cluster() {
  connect "$1"
  lift_marks
  delete_objects secrets '[.metadata.annotations["eks-steward/token-refresher"] | fromjson? | .stack?] == [$owner]'
  delete_objects clusterrolebindings,rolebindings,clusterroles,roles,validatingadmissionpolicybindings,validatingadmissionpolicies \
    '"\(.kind)/\(.metadata.name)" | IN($ours[])'
  kube delete configmap node-healer --namespace eks-steward --ignore-not-found
  delete_namespace_if_empty
}

# delete_stacks_and_secrets ACCOUNT REGION: a secret that is only scheduled for deletion would block a new install.
delete_stacks_and_secrets() {
  enter "$1" "$2"
  delete_stacks "$1" "$2" 'select(.Tags["eks-steward/stack"] == $owner)'
  stacks 'select((.Template // "drain-hook") != "drain-hook" and .Tags["eks-steward/stack"] == null)
    | "Keeping the stack \($place)/\(.StackName), which was made by hand. Delete it unless another install uses it"' \
    --arg place "$1/$2"
  local arns arn
  arns=$(aws "${aws_options[@]}" secretsmanager list-secrets --filters Key=tag-key,Values=eks-steward/stack |
    jq -r --arg owner "$owner" '.SecretList[] | select(.Tags | from_entries["eks-steward/stack"] == $owner).ARN')
  for arn in $arns; do
    echo "Deleting the secret $arn"
    aws "${aws_options[@]}" secretsmanager delete-secret --secret-id "$arn" --force-delete-without-recovery >/dev/null
  done
}

delete_config() {
  enter "$home_account" "$home_region"
  aws "${aws_options[@]}" ssm delete-parameters --names "$own_parameter" "$unfinished" >/dev/null
  [[ ${config_parameter:-$own_parameter} == "$own_parameter" ]] || echo "Keeping the parameter $config_parameter, which you made"
}
