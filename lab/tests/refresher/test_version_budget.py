"""Days of minutes, on an injected clock, against a Secrets Manager that keeps every version for 24 hours."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from helpers import AWS_SECRET, HOUR, MANAGER, MINUTE

from steward_lab.clock import rfc3339
from steward_lab.cloud.verifier import verify
from steward_lab.cluster.rights import grant_optional_rights
from steward_lab.web import Response

DAY = 24 * HOUR
IN_AWS = {"to": [{"secretsManager": {}}]}


def most_versions_in_a_day(world):
    [made] = (sorted(versions.values()) for versions in world.cloud.secrets.versions.values())
    return max(sum(start <= time < start + DAY for time in made) for start in made)


def test_72_hours_of_repeated_concurrent_and_missed_runs(world, clock, deploy):
    refresher, chance = deploy({"tokens": [IN_AWS]}).refresher, random.Random(72)
    processes, secrets = [refresher.start() for _ in range(3)], world.client("secretsmanager")
    missed, token = 3, None
    with ThreadPoolExecutor() as pool:
        for _ in range(72 * 60):
            missed = missed + 1 if missed < 3 and chance.random() < 0.3 else 0
            for _ in range(0 if missed else chance.choices([1, 2], [19, 1])[0]):
                together = chance.sample(processes, chance.choices([1, 3], [9, 1])[0])
                runs = list(pool.map(lambda process: refresher.invoke({}, process), together))
                assert [run.error for run in runs] == [None] * len(runs)
                if any("written" in run.outcomes() for run in runs):
                    token = json.loads(secrets.get_secret_value(SecretId=AWS_SECRET)["SecretString"])["token"]
            clock.advance(MINUTE)
            assert verify(token, "prod", "us-east-1", world.cloud.iam)

    assert 100 < most_versions_in_a_day(world) <= 144


def test_a_cap_of_100_fails_loudly_and_points_to_service_accounts(world, clock, deploy):
    world.cloud.secrets.max_versions = 100
    refresher = deploy({"tokens": [IN_AWS]}).refresher
    for _ in range(100):
        assert refresher.invoke({}).error is None
        clock.advance(11 * MINUTE)
    run = refresher.invoke({})

    assert run.error == "Rejected" and "ServiceAccount token under a new name" in run.reason("failed")
    [alarm] = (it for key, it in world.stacks[0].template.resources("AWS::CloudWatch::Alarm").items() if "Token" in key)
    assert run.metric("TokenValiditySeconds") < alarm["Threshold"]


@pytest.mark.parametrize("lifetime", ["1h", "24h"])
def test_service_account_tokens_fit_a_cap_of_100(world, clock, deploy, plane, traffic, lifetime):
    def on_the_injected_clock(_, forward):
        reply = json.loads(forward().body)
        expires = datetime.fromisoformat(reply["status"]["expirationTimestamp"]).timestamp()
        reply["status"]["expirationTimestamp"] = rfc3339(expires + clock.offset)
        return Response.json(reply)

    grant_optional_rights(plane)
    traffic.on("create serviceaccounts/token", on_the_injected_clock)
    world.cloud.secrets.max_versions = 100
    refresher = deploy({"tokens": [IN_AWS | {"serviceAccount": MANAGER | {"lifetime": lifetime}}]}).refresher
    for _ in range(72 * 4):
        run = refresher.invoke({})
        assert run.error is None and run.metric("TokenValiditySeconds") > 15 * MINUTE
        clock.advance(15 * MINUTE)

    assert most_versions_in_a_day(world) <= {"1h": 48, "24h": 2}[lifetime]
