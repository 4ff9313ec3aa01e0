[[ -e template.yaml && -d infra/cloudformation ]] || fail "run this in the release's folder"

# A stack whose creation failed has no resources, and can't be updated.
forget_failed_creation() {
  case $(jq -r .StackStatus <<<"${existing:-null}") in
    ROLLBACK_COMPLETE) delete_stack "$1" ;;
    REVIEW_IN_PROGRESS) ;;
    *) return 0 ;;
  esac
  existing=
}

# choose_parameters KEY=VALUE...: sets $parameters to them as JSON, and prints those that change $existing. Every other
# parameter keeps its value. KmsKeyArns may hold keys that no config names, so it only grows.
choose_parameters() {
  parameters=$(jq -n --argjson stack "${existing:-null}" '$ARGS.positional
    | map(capture("^(?<key>[^=]+)=(?<value>.*)$")) | from_entries
    | if has("KmsKeyArns") then
        .KmsKeyArns |= (split(",") + ($stack.Parameters.KmsKeyArns // "" | split(",")) | unique | join(","))
      else . end' --args "$@")
  jq -r --argjson new "$parameters" '.Parameters // {} | to_entries[] | select(($new[.key] // .value) != .value)
    | "Changing \(.key) from \(.value | tojson) to \($new[.key] | tojson)"' <<<"${existing:-null}"
}

# assume KEY VALUE OPTIONS: a value that no option gave, which a new stack gets and an existing stack must have already.
assume() {
  local found
  found=$(current "$1")
  [[ -z $existing || -z $found || $found == "$2" ]] ||
    fail "the stack has $1=$found, and this script is for $1=$2; give eks-steward steps $3"
  assumed+=("$1=$2")
}

prepare_main_stack() {
  read_main_stack
  forget_failed_creation "$stack"
  assumed=()
  [[ $existing ]] || assumed+=(DryRun=true)
}

# store_config TIER: an existing parameter keeps its name, its encryption and an advanced tier.
store_config() {
  config_parameter=$(current ConfigParameter)
  config_parameter=${config_parameter:-$own_parameter}
  echo "== The config, in the parameter $config_parameter"
  previous_config=$(aws "${aws_options[@]}" ssm get-parameters --names "$config_parameter" --with-decryption | jq '.Parameters[0].Value')
  aws "${aws_options[@]}" ssm describe-parameters --parameter-filters "Key=Name,Values=$config_parameter" |
    jq --arg name "$config_parameter" --arg tier "$1" --rawfile text "$work/config.yaml" '.Parameters[0]
      | {Name: $name, Value: $text, Overwrite: true, Type: (.Type // "String"),
         Tier: (if .Tier == "Advanced" then .Tier else $tier end)}
      + if .Type == "SecureString" then {KeyId} else {} end' >"$work/request.json"
  aws "${aws_options[@]}" ssm put-parameter --cli-input-json "file://$work/request.json" >/dev/null
}

# The running functions would read the new config, without the rights that it needs.
restore_config() {
  [[ $previous_config != null ]] || fail "the main stack was not deployed"
  jq --argjson text "$previous_config" '.Value = $text' "$work/request.json" >"$work/restore.json"
  aws "${aws_options[@]}" ssm put-parameter --cli-input-json "file://$work/restore.json" >/dev/null
  fail "the main stack was not deployed, so $config_parameter has its earlier config again"
}

# main_stack KEY=VALUE...
main_stack() {
  echo "== The main stack, $owner"
  choose_parameters ${assumed[@]+"${assumed[@]}"} Config= "ConfigParameter=$config_parameter" "$@"
  # SAM parses each argument again. Only this form keeps any value whole.
  local overrides
  overrides=$(jq -r '[to_entries[] | "ParameterKey=\(.key),ParameterValue=\(.value | tojson)"] | join(" ")' <<<"$parameters")
  sam deploy --parameter-overrides "$overrides" "${aws_options[@]}" --stack-name "$stack" \
    --capabilities CAPABILITY_IAM --no-confirm-changeset --no-fail-on-empty-changeset || restore_config
  main=$(aws "${aws_options[@]}" cloudformation describe-stacks --stack-name "$stack" --query 'Stacks[0]')
  role_arns=()
  local key
  for key in RemoverRoleArn RefresherRoleArn DrainerRoleArn HealerRoleArn; do
    role_arns+=("$key=$(output "$key")")
  done
}

# output KEY: an output of the main stack. It is empty if its function is off.
output() {
  jq -r --arg key "$1" '.Outputs[] | select(.OutputKey == $key).OutputValue' <<<"$main"
}

# stacks_like TEMPLATE KEY=VALUE...: the stacks of this template that are for the same cluster, roles and bus.
stacks_like() {
  local wanted
  wanted=$(jq -n '$ARGS.positional | map(capture("^(?<key>[^=]+)=(?<value>.*)$")) | from_entries' --args "${@:2}")
  stacks --arg template "$1" --arg account "$account" --argjson wanted "$wanted" '
    def agrees_on($keys): . as $stack | all($keys[]; $wanted[.] == null or $wanted[.] == $stack[.]);
    def arns($keys): with_entries(select((.key | IN($keys[])) and .value != ""));
    # A function that is off has no ARN, on either side.
    def has_our_arns: arns($wanted | arns(["RemoverRoleArn", "RefresherRoleArn"]) | keys) | . != {} and agrees_on(keys);
    def is_in_our_account_stack: split(":")[4] == $account and (split("/")[-1]
      | IN($wanted.RoleNamePrefix + "-" + ("node-remover", "token-refresher", "node-drainer", "node-healer")));
    # cluster.yaml ignores its prefix if it is given ARNs.
    def has_our_prefix: arns(["RemoverRoleArn", "RefresherRoleArn", "DrainerRoleArn", "HealerRoleArn"]) as $arns
      | if $arns == {} then agrees_on(["RoleNamePrefix"]) else all($arns[]; is_in_our_account_stack) end;
    .Tags["eks-steward/stack"] as $tag
    | select(.Template == $template and (.Parameters | agrees_on(["ClusterName", "EventBusArn"]) and (
      if $template == "region" then true
      elif $template == "heal-self-managed" then agrees_on(["HealerRoleArn"])
      elif $template == "account" then agrees_on(["RoleNamePrefix"]) and ($tag or has_our_arns)
      elif $wanted.RoleNamePrefix then $tag or has_our_prefix
      else $tag or has_our_arns end))).StackName'
}

# find_stack SUFFIX TEMPLATE KEY=VALUE...: sets $name and $existing to the stack to deploy, unless it is someone else's.
find_stack() {
  local alike reader
  name=$stack-$1
  # A stack's name takes fewer kinds of character than a cluster's or a role's. The checksum keeps a_b apart from a-b.
  [[ $name != *[^a-zA-Z0-9-]* ]] || name=${name//[^a-zA-Z0-9]/-}-$(cksum <<<"$name" | cut -d ' ' -f 1)
  # One that was deployed by hand is taken over, whatever its name.
  alike=$(stacks_like "${@:2}")
  [[ -z $alike ]] || grep -qxF "$name" <<<"$alike" || name=${alike%%$'\n'*}
  read_stack "$name"
  is_absent_or '.Template == $template' --arg template "$2" ||
    fail "the stack $name is someone else's; give eks-steward steps another --stack"
  [[ $alike ]] || is_absent_or '.Tags["eks-steward/stack"] == $owner' ||
    fail "the stack $name is not for this stack's roles or bus; if it should be, tag it eks-steward/stack=$owner"
  # CloudFormation may shorten the stack's name in a role's.
  reader=$(current ReaderRoleArn)
  [[ " ${*:3}" != *" ReaderRoleArn="* || -z $reader || $reader == *":$home_account:role"*"/${stack:0:20}"*-ReaderRole* ]] ||
    fail "the stack $name maps your role $reader, where the default reader belongs; give yours an access entry of its own"
}

# A cluster that was deleted and created again has lost its access entries, and CloudFormation would not notice.
delete_if_older_than_cluster() {
  # Version 1 of the AWS CLI prints some times as numbers.
  local is_older
  is_older=$(jq --argjson cluster "$description" '. != null
    and ([.CreationTime, $cluster.createdAt] | map((numbers | floor | todate) // . | .[:19]) | .[0] < .[1])' <<<"${existing:-null}")
  [[ $is_older == false ]] || delete_stack "$1"
}

# further_stack SUFFIX TEMPLATE KEY=VALUE...
further_stack() {
  local name template=infra/cloudformation/$2.yaml tags kept=()
  find_stack "$@"
  echo "Deploying $template as $account/$region/$name"
  # A reader of your own outlives the deletions below.
  [[ $2 != cluster ]] || kept=("ReaderRoleArn=$(current ReaderRoleArn)")
  forget_failed_creation "$name"
  [[ $2 != cluster ]] || delete_if_older_than_cluster "$name"
  choose_parameters ${kept[@]+"${kept[@]}"} "${@:3}"
  # The stack's tags are replaced as a whole. The uninstall deletes by our tag, so a rule that someone else deployed doesn't
  # get it: every install on the same bus may rely on that rule.
  read_pairs "$(jq --arg owner "$owner" --arg template "$2" '
    if . and $template == "region" then .Tags else .Tags + {"eks-steward/stack": $owner} end' <<<"${existing:-null}")"
  tags=(${pairs[@]+--tags "${pairs[@]}"})
  read_pairs "$parameters"
  aws "${aws_options[@]}" cloudformation deploy --stack-name "$name" --template-file "$template" \
    --capabilities CAPABILITY_NAMED_IAM --no-fail-on-empty-changeset --parameter-overrides "${pairs[@]}" ${tags[@]+"${tags[@]}"}
}

# read_pairs JSON [PREFIX]: sets $pairs to an object's entries, as KEY=VALUE.
read_pairs() {
  local pair
  pairs=()
  while IFS= read -r pair; do
    pairs+=("${2:-}$pair")
  done < <(jq -r '. // {} | to_entries[] | "\(.key)=\(.value)"' <<<"$1")
}

# account_stack ACCOUNT SUFFIX KEY=VALUE...
account_stack() {
  enter "$1" "$home_region"
  further_stack "$2" account "${role_arns[@]}" "${@:3}"
}

# region_stack ACCOUNT REGION [KEY=VALUE...]
region_stack() {
  enter "$1" "$2"
  further_stack region region "EventBusArn=$(output EventBusArn)" "${@:3}"
}

# on_cluster CLUSTER ACCESS [KEY=VALUE...]: ACCESS says which stack the cluster needs.
on_cluster() {
  local entries=("ClusterName=$1" "${switches[@]}") suffix=$1
  read_pairs "$(jq .tags <<<"$description")" --tag=
  eks-steward manifests "$work/config.yaml" "${config_options[@]}" --cluster "$account/$region/$1" \
    ${pairs[@]+"${pairs[@]}"} >"$work/manifests.yaml"
  # Otherwise the parameter is left as it is, since it may map a role that `tokens` names.
  if grep -qF "$reader_note" "$work/manifests.yaml"; then
    entries+=("ReaderRoleArn=$(output ReaderRoleArn)")
  fi

  case $1 in account* | cluster-* | heal-* | region) suffix=cluster-$1 ;; esac
  case $(jq -r .accessConfig.authenticationMode <<<"$description"):$2 in
    CONFIG_MAP:*) echo "This cluster takes no access entries. Add the roles to aws-auth, as the check will show." ;;
    *:main-roles) further_stack "$suffix" cluster "${entries[@]}" "${role_arns[@]}" ;;
    # With no ARNs, the template finds the roles by their prefix.
    *:account-roles) further_stack "$suffix" cluster "${entries[@]}" {Remover,Refresher,Drainer,Healer}RoleArn= "${@:3}" ;;
    *:heal) further_stack "heal-$1" heal-self-managed "ClusterName=$1" "HealerRoleArn=$(output HealerRoleArn)" "${@:3}" ;;
  esac

  # The heading names the namespaces and ServiceAccounts that are yours to create.
  sed -n '3,$s/^# //p' "$work/manifests.yaml"
  if grep -q '^---' "$work/manifests.yaml"; then
    connect "$1"
    kube apply -f "$work/manifests.yaml"
  fi
}

# New roles, access entries and admission policies take some seconds to take effect.
check() {
  echo "== The check"
  enter "$home_account" "$home_region"
  local pause status
  for pause in 0 5 10 20; do
    sleep "$pause"
    status=0
    eks-steward check "${aws_options[@]}" --stack "$stack" >"$work/check" || status=$?
    [[ $status == 1 && ! -e $work/failed ]] || break
  done
  cat "$work/check"
  finish
  if jq -e 'any(.Parameters[]; .ParameterKey == "DryRun" and .ParameterValue == "true")' <<<"$main" >/dev/null; then
    echo "The stack is a dry run. Read what eks-steward plan says, and then go live:"
    echo "  sam deploy --parameter-overrides DryRun=false --stack-name $stack ${aws_options[*]}"
  fi
  return "$status"
}
