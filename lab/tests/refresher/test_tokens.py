"""Which token is published, and whether it works."""

import base64
import threading
from datetime import datetime

import pytest
from helpers import AWS_SECRET, HOUR, MANAGER, MINUTE, as_function, causes, changes, refusal_of, store_kubeconfigs

from steward_lab.cloud.verifier import Refused, verify
from steward_lab.cluster.rights import grant_optional_rights
from steward_lab.processes import free_port, wait_for
from steward_lab.traffic import after, before, drop, refuse
from steward_lab.world import kubernetes_secret

KEYS = {"token", "expirationTimestamp", "endpoint", "clusterCA", "kubeconfig"}
IN_AWS = {"secretsManager": {}}


def seconds_left(world, fields):
    return datetime.fromisoformat(fields["expirationTimestamp"]).timestamp() - world.clock.now()


def test_both_default_destinations_log_kubectl_in_as_the_reader(world, stack, cluster, plane):
    stack.refresher.env["RUST_LOG"] = "trace"
    assert stack.refresher.invoke({}).outcomes() == ["written"] * 2

    for fields in (world.aws_secret(AWS_SECRET), kubernetes_secret(plane.kube)):
        assert fields.keys() == KEYS and (fields["endpoint"], fields["clusterCA"]) == (cluster.endpoint, cluster.ca_pem)
        assert plane.whoami(fields) == stack.reader_role


def test_the_verifier_accepts_it_for_this_cluster_until_the_published_time(world, stack):
    stack.refresher.invoke({})
    fields, iam = world.aws_secret(AWS_SECRET), world.cloud.iam
    with pytest.raises(Refused, match="wrong signature"):
        verify(fields["token"], "staging", "us-east-1", iam)

    world.clock.advance(int(seconds_left(world, fields)) - 10)
    assert verify(fields["token"], "prod", "us-east-1", iam) == stack.reader_role
    world.clock.advance(11)
    with pytest.raises(Refused, match="expired"):
        verify(fields["token"], "prod", "us-east-1", iam)


def test_the_functions_own_token_is_never_published(refresher, traffic):
    refresher.env["TOKEN_ROLE_ARN"] = refresher.role

    assert "own identity" in refresher.invoke({}).reason("failed") and changes(traffic) == []


def test_a_session_with_three_minutes_left_is_renewed_before_signing(world, clock, refresher):
    refresher.invoke({})
    clock.advance(57 * MINUTE)
    refresher.invoke({})

    assert seconds_left(world, world.aws_secret(AWS_SECRET)) > 13 * MINUTE


def test_a_short_session_shortens_the_published_expiry(world, refresher):
    world.cloud.iam.session_seconds = 8 * MINUTE
    refresher.invoke({})

    assert 0 < seconds_left(world, world.aws_secret(AWS_SECRET)) <= 8 * MINUTE


@pytest.mark.parametrize("length", [4, 5, 6, 7, 900])
def test_a_session_token_of_any_length_verifies(world, stack, length):
    world.cloud.iam.session_token = ("+/=a" * 300)[:length]
    stack.refresher.invoke({})

    assert verify(world.aws_secret(AWS_SECRET)["token"], "prod", "us-east-1", world.cloud.iam) == stack.reader_role


@pytest.mark.parametrize(("trouble", "words"), [("oversize", "EKS accepts 4096"), ("unmapped", "no access entry")])
def test_a_bad_token_is_not_published_over_a_good_one(world, clock, stack, cluster, traffic, trouble, words):
    stack.refresher.invoke({})
    stack.refresher.stop()
    traffic.calls.clear()
    if trouble == "oversize":
        world.cloud.iam.session_token = "x" * 4000
    else:
        del cluster.entries[stack.reader_role]
    clock.advance(11 * MINUTE)
    run = stack.refresher.invoke({})

    assert words in run.reason("failed") and changes(traffic) == []
    assert 0 < run.metric("TokenValiditySeconds") <= 4 * MINUTE

    world.cloud.iam.session_token, cluster.entries[stack.reader_role] = "short", []
    assert stack.refresher.invoke({}).outcomes() == ["written"] * 2


@pytest.mark.parametrize("fault", [refuse(500), drop], ids=["500", "dropped"])
def test_a_new_roles_untried_token_does_not_replace_one_that_works(world, stack, traffic, fault):
    refresher, unmapped = stack.refresher, stack.reader_role + "-unmapped"
    refresher.invoke({})
    refresher.stop()
    roles = world.cloud.iam.roles
    roles[unmapped], refresher.env["TOKEN_ROLE_ARN"] = roles[stack.reader_role], unmapped
    roles[refresher.role].statements.append({"Action": "sts:AssumeRole", "Resource": unmapped})
    traffic.calls.clear()
    outage = traffic.on("create selfsubjectreviews", fault)
    run = refresher.invoke({})
    assert run.error and run.reason("failed").count("the old token stays") == 2

    outage.times = 0
    assert refresher.invoke({}).error == "LoginRefused" and changes(traffic) == []


def test_a_new_ca_is_published_though_the_token_cannot_be_tried(world, refresher, cluster, other_plane, traffic):
    refresher.invoke({})
    refresher.stop()
    cluster.ca_pem += other_plane.authority.pem
    traffic.on("create selfsubjectreviews", drop)

    assert refresher.invoke({}).outcomes() == ["written"] * 2
    assert world.aws_secret(AWS_SECRET)["clusterCA"] == cluster.ca_pem


def test_an_unreachable_cluster_still_gets_its_token_into_secrets_manager(world, stack, cluster):
    cluster.endpoint = f"https://127.0.0.1:{free_port()}"
    run = stack.refresher.invoke({})

    assert run.error == "NoNetworkPath" and "could not be tried" in run.reason("written")
    assert verify(world.aws_secret(AWS_SECRET)["token"], "prod", "us-east-1", world.cloud.iam) == stack.reader_role


@pytest.mark.parametrize(
    ("home", "region", "host"),
    [
        ("us-east-1", "eu-west-1", "sts.eu-west-1.amazonaws.com"),
        ("us-gov-west-1", "us-gov-west-1", "sts.us-gov-west-1.amazonaws.com"),
        ("cn-north-1", "cn-north-1", "sts.cn-north-1.amazonaws.com.cn"),
        ("eusc-de-east-1", "eusc-de-east-1", "sts.eusc-de-east-1.amazonaws.eu"),
    ],
)
def test_host_and_scope_are_the_clusters(world, plane, home, region, host):
    cluster = world.cluster("prod", plane, region=region)
    stack = world.deploy(region=home, config={"clusters": [{"name": cluster.arn}]})
    world.admit(cluster, stack.role_parameters())
    assert stack.refresher.invoke({}).outcomes() == ["written"] * 2

    url = base64.urlsafe_b64decode(kubernetes_secret(plane.kube)["token"].split(".")[1] + "==").decode()
    assert url.startswith(f"https://{host}/?") and f"%2F{region}%2Fsts%2F" in url


def test_a_local_cluster_on_outposts_signs_its_id(world, cluster, stack):
    cluster.outpost_id = "0f6c3a52-7f0e-4f0a-9c55-0d6a1f1b2c3d"
    stack.refresher.invoke({})
    token = world.aws_secret(AWS_SECRET)["token"]

    assert verify(token, cluster.outpost_id, "us-east-1", world.cloud.iam) == stack.reader_role


def test_one_with_etcd_instances_signs_its_name(world, cluster, stack):
    cluster.etcd_instance_type = "m5d.large"
    stack.refresher.invoke({})

    assert verify(world.aws_secret(AWS_SECRET)["token"], "prod", "us-east-1", world.cloud.iam) == stack.reader_role


@pytest.fixture
def three_clusters(world, plane):
    clusters = [world.cluster(name, plane) for name in ("a", "b", "c")]
    stack = world.deploy(config={"clusters": [{"name": each.name} for each in clusters], "tokens": [{"to": [IN_AWS]}]})
    for cluster in clusters:
        world.admit(cluster, stack.role_parameters())
    return stack.refresher, clusters


def test_a_creating_cluster_is_skipped_and_an_updating_one_written(three_clusters):
    refresher, (a, b, _) = three_clusters
    a.status, b.status = "CREATING", "UPDATING"
    run = refresher.invoke({})

    assert [run.outcomes(cluster=f"us-east-1/{name}") for name in "abc"] == [["skipped"], ["written"], ["written"]]
    assert run.error is None


@pytest.mark.parametrize("trouble", ["hangs", "is throttled"])
def test_one_cluster_in_trouble_delays_no_other(three_clusters, traffic, trouble):
    refresher, (a, *_) = three_clusters
    others_written = threading.Semaphore(0)

    def until_the_others_are_written():
        others_written.acquire()
        others_written.acquire()

    traffic.on("secretsmanager:CreateSecret", after(others_written.release), times=2)
    fault = before(until_the_others_are_written) if trouble == "hangs" else refuse(429, "ThrottlingException")
    traffic.on(lambda call: call.target == a.arn, fault)
    refresher.timeout = 8
    run = refresher.invoke({})

    assert [run.outcomes(cluster=f"us-east-1/{name}") for name in "bc"] == [["written"], ["written"]]
    assert run.outcomes(cluster="us-east-1/a") == ["written" if trouble == "hangs" else "failed"]
    assert trouble == "hangs" or (run.error == "Unavailable" and "ThrottlingException" in run.reason("failed"))


def test_discovered_namesakes_are_refused_one_role(world, plane, other_plane, traffic):
    to = [{"secretsManager": {"name": "eks-steward/{region}/{cluster}"}}]
    found = [{"tags": {"a": "b"}, "regions": ["us-east-1", "eu-west-1"]}]
    stack = world.deploy(config={"clusters": found, "tokens": [{"to": to}]})
    for server, region in ((plane, "us-east-1"), (other_plane, "eu-west-1")):
        world.admit(world.cluster("prod", server, region=region, tags={"a": "b"}), stack.role_parameters())

    # At first the namesake is hidden: one region's listing fails.
    outage = traffic.on("eks:ListClusters", refuse(403, "AccessDeniedException"), times=1)
    blind = stack.refresher.invoke({})
    assert outage.times == 0 and "would also open" in blind.reason("failed")
    assert "would open the other" in stack.refresher.invoke({}).reason("failed") and changes(traffic) == []


def test_a_new_process_that_cannot_list_clusters_reports_no_validity(world, traffic):
    traffic.on("eks:ListClusters", refuse(500))
    run = world.deploy(config={"clusters": [{"tags": {"a": "b"}}]}).refresher.invoke({})

    assert [line["TokenValiditySeconds"] for line in run.logs if "TokenValiditySeconds" in line] == [0]


@pytest.fixture
def for_manager(deploy, plane):
    def for_manager(**account):
        grant_optional_rights(plane)
        return deploy({"tokens": [{"serviceAccount": MANAGER | account, "to": [IN_AWS]}]}).refresher

    return for_manager


def test_a_service_account_token_logs_in_and_has_the_expiry_that_was_granted(world, for_manager, plane):
    for_manager(lifetime="72h").invoke({})
    fields = world.aws_secret(AWS_SECRET)

    assert plane.whoami(fields) == "system:serviceaccount:argocd:manager"
    assert 23 * HOUR < seconds_left(world, fields) <= 24 * HOUR


def test_sixty_runs_with_a_day_long_token_mint_and_write_once(clock, for_manager, traffic):
    refresher = for_manager()
    for _ in range(60):
        assert refresher.invoke({}).error is None
        clock.advance(MINUTE)

    assert changes(traffic) == ["create serviceaccounts/token", "secretsmanager:CreateSecret"]


def test_a_token_whose_service_account_was_recreated_is_replaced(world, for_manager, plane):
    refresher = for_manager()
    refresher.invoke({})
    plane.kube.delete("serviceaccounts", "manager", "argocd")
    plane.kube.create("serviceaccounts", "manager", "argocd")

    # The API server remembers a login for ten seconds.
    assert "no longer accepted" in wait_for("a write", lambda: refresher.invoke({}).reason("written"), every=1)
    assert plane.whoami(world.aws_secret(AWS_SECRET)) == "system:serviceaccount:argocd:manager"


def test_only_the_named_service_accounts_can_be_published(for_manager):
    run = for_manager(name="default").invoke({})

    assert causes(run) == {"MissingRbac"} and "infra/rbac/optional/service-account-token.yaml" in run.reason("failed")


def test_a_self_managed_cluster_gets_a_service_account_token(world, other_plane):
    grant_optional_rights(other_plane)
    entry, secrets = store_kubeconfigs(world, other_plane)
    config = {"clusters": [entry], "tokens": [{"serviceAccount": MANAGER}]}
    world.deploy(config=config, KubeconfigSecretArns=secrets).refresher.invoke({})

    assert other_plane.whoami(world.aws_secret("eks-steward/edge/token")) == "system:serviceaccount:argocd:manager"


def test_the_refreshers_rights_cannot_make_a_permanent_token(plane):
    as_refresher = as_function(plane, "token-refresher")
    metadata = {"annotations": {"kubernetes.io/service-account.name": "default"}}

    def create():
        plane.kube.delete("secrets")
        as_refresher.create("secrets", "token", metadata=metadata, type="kubernetes.io/service-account-token")

    assert "only Opaque and Cluster API Secrets" in refusal_of(create)
    assert as_refresher.create("secrets", "plain")["type"] == "Opaque"


def test_the_dry_run_variable_stops_every_write_and_token_request(deploy, cluster, traffic):
    to = [{"secretsManager": {"name": "eks-steward/prod/ci"}}]
    account = {"serviceAccount": {"namespace": "eks-steward", "name": "ci"}, "to": to}
    refresher = deploy({"tokens": [{}, account]}).refresher
    refresher.env["DRY_RUN"] = "true"
    run = refresher.invoke({})

    assert run.error is None and run.outcomes() == ["would-write"] * 3
    assert changes(traffic) == [] and not traffic.named("create serviceaccounts/token")
