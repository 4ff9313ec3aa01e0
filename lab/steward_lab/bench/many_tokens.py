"""1,000 discovered clusters with two destinations each, for 30 simulated minutes. Every call takes 50 ms more,
DescribeCluster is limited to 10 a second, one cluster in twenty hangs, and the process is replaced every 15 minutes.

A run takes its real time. Only the idle rest of each minute is skipped."""

import base64
import json
import math
import time
from contextlib import closing
from datetime import datetime

from ..clock import Clock
from ..cloud.eks import EksCluster
from ..cloud.verifier import verify
from ..cluster.control_plane import ControlPlane
from ..cluster.rights import make_hub
from ..rate_limit import RateLimit
from ..traffic import Call, Forward, hang
from ..web import Response
from ..world import World
from . import Results, deploy, require

CLUSTERS, LATENCY, DESCRIBES_A_SECOND, ONE_HANGS_IN, MINUTES = 1000, 0.05, 10, 20, 30
# The first change comes at the worst time: just as the first tokens in Secrets Manager fall due.
NEW_PROCESS_AT = (10, 25)
TAGS = {"fleet": "yes"}


class PublishedTokens:
    """What each destination holds, by store and cluster. A write is recorded once the store has accepted it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.tokens: dict[tuple[str, str], str] = {}
        self._expiries: dict[tuple[str, str], float] = {}
        self._least_left: dict[tuple[str, str], float] = {}

    def record(self, call: Call) -> None:
        if call.name in ("secretsmanager:CreateSecret", "secretsmanager:PutSecretValue"):
            destination, fields = ("aws", call.target.split("/")[1]), json.loads(call.arguments["SecretString"])
        elif call.name in ("create secrets", "update secrets"):
            destination = ("kubernetes", call.party)
            fields = {key: base64.b64decode(value).decode() for key, value in call.arguments["data"].items()}
        else:
            return
        self._sample_validity(destination)
        self.tokens[destination] = fields["token"]
        self._expiries[destination] = datetime.fromisoformat(fields["expirationTimestamp"]).timestamp()

    def least_left(self) -> list[float]:
        """For each destination, the least validity that a reader could have found there so far."""
        for destination in self.tokens:
            self._sample_validity(destination)
        return list(self._least_left.values())

    def _sample_validity(self, destination: tuple[str, str]) -> None:
        left = self._expiries.get(destination, math.inf) - self._clock.now()
        self._least_left[destination] = min(left, self._least_left.get(destination, math.inf))


def measure(results: Results) -> None:
    with closing(ControlPlane()) as plane, World() as world:
        clock, published = world.clock, PublishedTokens(world.clock)
        clock.is_injected = True
        # One API server plays them all, each at its own address, so each Secret needs a name of its own.
        make_hub(plane)
        to = [{"secretsManager": {}}, {"kubernetes": {"namespace": "hub", "name": "{cluster}"}}]
        stack = deploy(world, {"clusters": [{"tags": TAGS}], "tokens": [{"to": to}]})
        clusters = [world.cluster(f"cluster-{number}", plane, tags=TAGS) for number in range(CLUSTERS)]
        for cluster in clusters:
            world.admit(cluster, stack.role_parameters())
        hanging = {cluster.name for cluster in clusters[::ONE_HANGS_IN]}
        limit = _inject_faults(world, published, hanging)

        # A hanging cluster's secret in Secrets Manager is a healthy destination all the same.
        healthy, all_published = 2 * CLUSTERS - len(hanging), math.inf
        started, peak, durations = clock.now(), 0.0, []
        for minute in range(MINUTES):
            if minute in NEW_PROCESS_AT:
                stack.refresher.stop()
            began = time.monotonic()
            stack.refresher.invoke({})
            durations.append(time.monotonic() - began)
            peak = max(peak, stack.refresher.process().child.peak_mib())
            if len(published.tokens) == healthy:
                all_published = min(all_published, minute + 1)
            world.traffic.calls.clear()
            clock.advance(math.ceil(started + 60 * (minute + 1) - clock.now()))

        require(len(published.tokens) == healthy, "some healthy destinations were never written")
        require(limit.throttled, "DescribeCluster was never throttled")
        least_left = published.least_left()
        lapsed = sum(seconds <= 0 for seconds in least_left)
        results.record("healthy destinations whose token lapsed", lapsed, most=0)
        results.record("least validity at any of them", min(least_left), "s")
        results.record("runs until all were first published", all_published)
        results.record("median run", sorted(durations)[MINUTES // 2], "s")
        results.record("peak memory", peak, "MiB", most=192)
        if not lapsed:
            _verify(world, published, clusters)


def _inject_faults(world: World, published: PublishedTokens, hanging: set[str]) -> RateLimit:
    limit = RateLimit(world.clock, DESCRIBES_A_SECOND)

    def intercept(call: Call, forward: Forward) -> Response:
        if call.party in hanging:
            return hang(call, forward)
        time.sleep(LATENCY)
        response = limit(call, forward) if call.name == "eks:DescribeCluster" else forward()
        if response.status < 300:
            published.record(call)
        return response

    world.traffic.on(lambda _: True, intercept)
    return limit


def _verify(world: World, published: PublishedTokens, clusters: list[EksCluster]) -> None:
    """The figures rest on the published expiries. This raises unless the tokens themselves are good."""
    regions = {cluster.name: cluster.region for cluster in clusters}
    for (_, name), token in published.tokens.items():
        verify(token, name, regions[name], world.cloud.iam)
