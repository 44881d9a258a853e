from collections import namedtuple

from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.output.manifest import build_manifest
from rollsift.output.summary import summarise

Round = namedtuple("Round", "number prompts rollouts kept")


def tally_with(*facts):
    tally = Tally(facts={*facts, ("written", ("data/rollsift-00000.parquet", 8))})
    tally.read[Kind.ROLLOUT], tally.group_sizes[4] = 8, 2
    return tally


def test_generated_rollouts_have_a_funnel_and_a_line_for_each_round():
    tally = tally_with(("round", Round(10, 1, 8, 1)), ("round", Round(2, 40, 320, 11)))
    manifest = build_manifest(tally, {"generator": "m", "estimator": "verl"})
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
    manifest = build_manifest(tally_with(*(("warning", text) for text in "dbca")), {})
    assert (manifest["warnings"], manifest["rounds"]) == (["a", "b", "c", "d"], [])
