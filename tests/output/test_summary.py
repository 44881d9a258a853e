from collections import Counter

from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.generation.rounds import ROUNDS, Round
from rollsift.output.manifest import build_manifest
from rollsift.output.summary import summarise
from rollsift.readers.ranges import WARNINGS
from tests.report.pages import without_scores


def manifest_with(statistic, value, **config):
    accounts = Accounts(written=Counter({"data/rollsift-00000.parquet": 8}))
    accounts.read[Kind.ROLLOUT], accounts.group_sizes[4] = 8, 2
    totals = Outcome(accounts=accounts, statistics=Statistics().add(statistic, value))
    return build_manifest(without_scores(totals), config)


def test_generated_rollouts_have_a_funnel_and_a_line_for_each_round():
    rounds = {Round(10, 1, 8, 1), Round(2, 40, 320, 11)}
    manifest = manifest_with(ROUNDS, rounds, generator="m", estimator="verl")
    assert manifest["rounds"][0] == {"number": 2, "prompts": 40, "rollouts": 320, "kept": 11}
    lines = summarise(manifest, "out", 1).splitlines()
    assert lines[:6] == [
        "Rollouts, generated",
        "   8  read",
        "   8  kept",
        "",
        "Round 2    40 prompts, 320 rollouts, 11 groups passed",
        "Round 10   1 prompt, 8 rollouts, 1 group passed",
    ]
    assert lines[6].startswith("Groups")


def test_the_warnings_of_any_stage_are_listed_in_order():
    manifest = manifest_with(WARNINGS, set("dbca"))
    assert (manifest["warnings"], manifest["rounds"]) == (["a", "b", "c", "d"], [])
