"""Placement's answers beside what the real scheduler does, on seeded random clusters."""

import os
import re
from collections import Counter

from .. import tools
from ..placement.comparison import compare, rules_met, wrong_yeses
from . import Results

# SEEDS=FIRST:END in the environment chooses others.
SEEDS = "0:600"
RULES = 12


def measure(results: Results) -> None:
    seeds = range(*map(int, os.environ.get("SEEDS", SEEDS).split(":")))
    cases = compare(seeds, tools.release_example(tools.PLACEMENT_EXAMPLE))
    results.record("clusters", len(seeds))
    for verdict in ("yes", "no", "undecided"):
        for is_placed, outcome in ((True, "placed"), (False, "left Pending")):
            count = sum((case.answer.verdict, case.is_placed) == (verdict, is_placed) for case in cases)
            most = 0 if (verdict, is_placed) == ("yes", False) else None
            results.record(f"{verdict}, and the scheduler {outcome} the pod", count, most=most)
    results.record("rules that led to a right no", len(rules_met(cases)), least=RULES)
    placed = [case for case in cases if case.is_placed]
    undecided = Counter(re.sub(r"s\d+-\S+", "X", it.answer.reason) for it in placed if it.answer.verdict == "undecided")
    for reason, count in undecided.most_common():
        print(f"    placed, though undecided: {count} times, {reason}")
    for case in [*(case for case in placed if case.answer.verdict == "no"), *wrong_yeses(cases)]:
        print(f"    {case}")
