set -euo pipefail
export AWS_PAGER='' AWS_DEFAULT_OUTPUT=json AWS_CLI_FILE_ENCODING=UTF-8 TZ=UTC

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The value of the tag eks-steward/stack, on the stack's secrets and on the further stacks.
owner=$home_account/$home_region/$stack
own_parameter=/eks-steward/$stack/config
# How the description of each template in infra/cloudformation begins, in every release.
descriptions='{
  "account": "The roles through which eks-steward works in a further account.",
  "cluster": "Lets eks-steward into a further EKS cluster.",
  "drain-hook": "Makes an Auto Scaling group wait for eks-steward\u0027s node-drainer before it terminates an instance.",
  "heal-self-managed": "Lets node-healer switch off the instances of one self-managed cluster.",
  "region": "Forwards instance events to eks-steward."
}'

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

for program in aws eks-steward jq kubectl sam; do
  command -v "$program" >/dev/null || fail "$program is not on the PATH; install it"
done

# enter ACCOUNT REGION: sets the options of the calls that follow.
enter() {
  account=$1 region=$2
  local profile
  profile=$(cat "$work/profile-$account")
  aws_options=(--region "$region" ${profile:+--profile "$profile"})
}

# use_profile ACCOUNT PROFILE: an empty profile means the current credentials.
use_profile() {
  printf %s "$2" >"$work/profile-$1"
  enter "$1" "$home_region"
  local found
  found=$(aws "${aws_options[@]}" sts get-caller-identity --query Account --output text)
  [[ $found == "$1" ]] || fail "the credentials for $1 are those of $found; give eks-steward steps --profile $1=NAME"
}

# use_context ACCOUNT REGION CLUSTER CONTEXT
use_context() {
  kubectl config get-contexts -- "$4" >/dev/null
  printf %s "$4" >"$work/context-$1-$2-$3"
}

# stacks JQ_ARGUMENT...: queries the stacks that this account and region had when they were first listed.
# .Template names a stack's template, unless the stack belongs to a StackSet, a parent stack or another install.
stacks() {
  local file=$work/stacks-$account-$region
  if [[ ! -e $file ]]; then
    aws "${aws_options[@]}" cloudformation describe-stacks |
      jq --arg owner "$owner" --argjson descriptions "$descriptions" '.Stacks[] | (.Description // "") as $description
      | .Parameters = (.Parameters // [] | map({(.ParameterKey): .ParameterValue}) | add // {})
      | .Tags = (.Tags // [] | from_entries)
      | if .ParentId or (.StackName | startswith("StackSet-")) or (.Tags["eks-steward/stack"] // $owner) != $owner then .
        else .Template = ($descriptions | keys | map(select(. as $name | $description | startswith($descriptions[$name]))))[0]
        end' >"$work/listing" || return
    mv "$work/listing" "$file"
  fi
  jq --raw-output --arg owner "$owner" "$@" "$file"
}

# read_stack NAME: sets $existing to its description, or to nothing.
read_stack() {
  existing=$(stacks --arg name "$1" 'select(.StackName == $name)')
}

# is_absent_or CONDITION [JQ_OPTION...]: whether $existing was never created, or meets a jq condition.
is_absent_or() {
  jq -e --arg owner "$owner" "${@:2}" ". == null or .StackStatus == \"REVIEW_IN_PROGRESS\" or ($1)" \
    <<<"${existing:-null}" >/dev/null
}

# current KEY: the value of a parameter of $existing.
current() {
  jq -r --arg key "$1" '.Parameters[$key] // ""' <<<"${existing:-null}"
}

read_main_stack() {
  enter "$home_account" "$home_region"
  read_stack "$stack"
  is_absent_or '(.Parameters | has("CreateAccessEntries")) and (.Tags["eks-steward/stack"] // $owner) == $owner' ||
    fail "the stack $stack is not eks-steward's main stack; give eks-steward steps another --stack"
  # A stack that was never created has no functions.
  jq -e '. == null or (.StackStatus | IN("ROLLBACK_COMPLETE", "REVIEW_IN_PROGRESS"))' <<<"${existing:-null}" >/dev/null || return 0
  local functions
  functions=$(aws "${aws_options[@]}" lambda list-functions |
    jq -r --arg owner "$owner" '[.Functions[] | select(.Environment.Variables.STACK == $owner).FunctionName] | join(", ")')
  [[ -z $functions ]] ||
    fail "$owner is running ($functions), but not as a CloudFormation stack; use the tool that deployed it, such as Terraform"
}

delete_stack() {
  echo "Deleting the stack $account/$region/$1"
  aws "${aws_options[@]}" cloudformation delete-stack --stack-name "$1"
  aws "${aws_options[@]}" cloudformation wait stack-delete-complete --stack-name "$1"
}

# connect CLUSTER: points `kube` at it. Your kubeconfig is only read, and only for a context that you named.
connect() {
  local context=$work/context-$account-$region-$1
  if [[ -e $context ]]; then
    kube_options=("--context=$(cat "$context")")
    return
  fi
  aws "${aws_options[@]}" eks get-token --cluster-name "$1" | jq --argjson eks "$description" '{
    apiVersion: "v1", kind: "Config", "current-context": "eks",
    contexts: [{name: "eks", context: {cluster: "eks", user: "eks"}}],
    clusters: [{name: "eks", cluster: {server: $eks.endpoint, "certificate-authority-data": $eks.certificateAuthority.data}}],
    users: [{name: "eks", user: {token: .status.token}}]}' >"$work/kubeconfig"
  kube_options=("--kubeconfig=$work/kubeconfig")
}

kube() {
  kubectl "${kube_options[@]}" --cache-dir="$work/cache" "$@"
}

# attempt WHAT COMMAND...: one cluster's failure doesn't stop the others. `finish` reports it.
attempt() {
  set +e
  (
    set -e
    "${@:2}"
  )
  local status=$?
  set -e
  [[ $status == 0 ]] || echo "$1" >>"$work/failed"
}

finish() {
  [[ ! -e $work/failed ]] || fail "these clusters failed, as shown above. Fix them and run this again:
$(cat "$work/failed")"
}

# visit_eks_cluster NAME SELECTORS [ARGUMENT...]: calls `on_cluster`, if the cluster has all the tags of a selector.
visit_eks_cluster() {
  local id=$account/$region/$1 visited=$work/visited-$account-$region-$1 selected
  [[ ! -e $visited ]] || return 0
  if ! description=$(aws "${aws_options[@]}" eks describe-cluster --name "$1" --query cluster 2>"$work/error"); then
    grep -q ResourceNotFoundException "$work/error" || fail "$(cat "$work/error")"
    echo "Skipping $id, which doesn't exist"
    return
  fi
  selected=$(jq --argjson selectors "$2" '(.tags // {}) as $tags
    | any($selectors[]; to_entries | all($tags[.key] == .value))' <<<"$description")
  [[ $selected == true ]] || return 0
  if ! jq -e '.status == "ACTIVE" or .status == "UPDATING"' <<<"$description" >/dev/null; then
    echo "Skipping $id, which is not active"
    return
  fi
  touch "$visited"
  echo "== $id"
  on_cluster "$1" "${@:3}"
}

# eks_cluster ACCOUNT REGION NAME [ARGUMENT...]
eks_cluster() {
  enter "$1" "$2"
  attempt "$1/$2/$3" visit_eks_cluster "$3" '[{}]' "${@:4}"
}

# tagged_clusters ACCOUNT REGION SELECTORS [ARGUMENT...]
tagged_clusters() {
  enter "$1" "$2"
  local names name
  names=$(aws "${aws_options[@]}" eks list-clusters | jq -r '.clusters[]')
  for name in $names; do
    attempt "$1/$2/$name" visit_eks_cluster "$name" "${@:3}"
  done
}

# self_managed_cluster ACCOUNT REGION NAME [ARGUMENT...]
self_managed_cluster() {
  enter "$1" "$2"
  description='{}'
  echo "== $1/$2/$3"
  attempt "$1/$2/$3" on_cluster "${@:3}"
}
