"""A saved score is used exactly when the reward and what it is given are the same."""

import contextlib
import random
import shutil

import pytest

from rollsift.cache.costs import SCORING_COSTS
from rollsift.cache.folder import Cache
from rollsift.data import as_written, entries
from rollsift.readers.external_batches import take_in
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState
from rollsift.storage.paths import StoragePath
from rollsift.transforms import ScoreSettings
from tests.support import column, write_reward

ROWS = [{"prompt": "p", "response": f"r{n}", "answer": "1", "level": n} for n in range(4)]
LENGTH = "def f(response, ground_truth, keyword=None, api_key=None): return len(response)"


@pytest.fixture
def score(tmp_path):
    """Gives the scored rows, and each reward's calls. Every use resumes the one before."""

    def run(rows, **settings):
        batch = as_written.from_rows([{"group_id": "g", **row} for row in rows])
        plan = ScorePlan(ScoreSettings(**{"on_failure": -1, **settings}), "cpu")
        with contextlib.closing(RunState()) as state:
            scorer = Scorer(plan, state, Cache.of(StoragePath.of(tmp_path / "out")))
            (outcome,) = (*scorer.add(take_in(batch, None, ["group_id"]).kept), *scorer.flush())
        calls = {name: c.paid.count for name, c in outcome.statistics[SCORING_COSTS].items()}
        return entries.publish(outcome.kept).to_pylist(), calls

    return run


@pytest.fixture
def spec(tmp_path):
    return lambda source, name="reward.py": f"{write_reward(tmp_path, source, name)}:f"


def test_only_the_values_that_a_function_is_given_count(score, spec):
    score(ROWS, reward=spec(LENGTH))
    others = [row | {"prompt": "q", "level": 9, "group_id": "h"} for row in ROWS[::-1]]
    others[0] |= {"answer": 1}
    others[1] |= {"response": "longer"}
    scored, calls = score(others, reward=spec(LENGTH), timeout=9, reward_weights=[2])
    assert (column(scored, "reward"), calls) == ([4, 12, 4, 4], {"f": 2})


def test_entries_and_scores_that_do_not_apply_come_back_as_they_were(score, spec):
    reward = spec("""
        def f(response):
            more = {"big": 10**30, "tree": {"a": [1, 2.5, None]}, "far": float("inf")}
            return {"score": None if response == "r1" else 0.1 + 0.2, response: True, **more}
    """)
    first, _ = score(ROWS, reward=[reward, "column:level"])
    score(ROWS[:2], reward=[reward, "column:level"])
    assert score(ROWS, reward=[reward, "column:level"]) == (first, {"f": 0})


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        ({"keyword": "walrus"}, {"keyword": "otter"}, 4),
        ({"keyword": {1, 2}}, {"keyword": {1, 3}}, 4),
        ({"keyword": {"a": 1, "b": 2}}, {"keyword": {"b": 2, "a": 1}}, 4),
        ({"keyword": {"3": 1}}, {"keyword": {3: 1}}, 4),
        ({"api_key": "walrus"}, {"api_key": "otter"}, 0),
    ],
)
def test_arguments_count_but_for_a_key_and_none_is_stored(
    score, spec, tmp_path, first, second, calls
):
    score(ROWS, reward=spec(LENGTH), reward_kwargs=first)
    assert score(ROWS, reward=spec(LENGTH), reward_kwargs=second)[1] == {"f": calls}
    assert not any(b"walrus" in f.read_bytes() for f in tmp_path.glob("out/**/*.parquet"))


@pytest.mark.slow
def test_a_second_reward_costs_only_its_own_calls_wherever_it_stands(score, spec):
    openrlhf = "def f(queries, prompts, labels): return {'rewards': [1] * len(queries), 'scores': [0] * len(queries)}"  # noqa: E501
    alone, _ = score(ROWS, reward=spec(openrlhf))
    both = {"new": spec(LENGTH, "other.py"), "renamed": spec(openrlhf)}
    beside, calls = score(ROWS, reward=both, reward_kwargs={"new": {"keyword": 1}})
    assert calls == {"new": 4, "renamed": 0}
    assert (alone[0]["metric_for_dapo"], beside[0]["renamed_scores"]) == (0, 0)


def test_an_edit_of_a_module_that_is_imported_late_counts(score, spec, tmp_path):
    reward = spec("def f(response):\n    import late\n    return late.SCORE")
    for value in (1, 22):
        write_reward(tmp_path, f"SCORE = {value}", "late.py")
        assert column(score(ROWS, reward=reward)[0], "reward") == [value] * 4


@pytest.mark.parametrize(("more", "calls"), [("", 0), ("\nHERE = __file__", 4)])
def test_a_file_may_move_unless_it_can_tell(score, spec, tmp_path, more, calls):
    score(ROWS, reward=spec(LENGTH + more))
    (tmp_path / "moved").mkdir()
    moved = shutil.move(tmp_path / "reward.py", tmp_path / "moved")
    assert score(ROWS, reward=f"{moved}:f")[1] == {"f": calls}


def test_a_built_in_depends_on_its_own_settings_alone(score):
    score(ROWS, reward=["format", "exact_match"])
    scored, calls = score(ROWS, reward=["format", "exact_match"], format_pattern="r[01]")
    assert (column(scored, "reward"), calls) == ([1, 1, 0, 0], {"format": 4, "exact_match": 0})


def test_a_picture_that_was_saved_over_is_scored_again(score, spec, tmp_path):
    reward = spec("def f(response): return len(open(response).read())")
    rows = [{"prompt": "p", "response": str(tmp_path / f"{n}.PNG")} for n in range(2)]
    for contents, calls in ((["a", "b"], 2), (["long"], 1)):
        for n, content in enumerate(contents):
            (tmp_path / f"{n}.PNG").write_text(content)
        scored, made = score(rows, reward=reward)
        assert (scored[0]["reward"], made) == (len(contents[0]), {"f": calls})


def test_a_failure_is_tried_again(score, spec, tmp_path):
    reward = spec(f"""
        def f(response):
            return int(open({str(tmp_path / "key")!r}).read()) if response == "r2" else 0
    """)
    assert column(score(ROWS, reward=reward)[0], "reward") == [0, 0, -1, 0]
    (tmp_path / "key").write_text("7")
    scored, calls = score(ROWS, reward=reward)
    assert (column(scored, "reward"), calls) == ([0, 0, 7, 0], {"f": 1})


def test_a_reward_of_whole_groups_is_saved_with_the_group_in_any_order(score, spec):
    reward = spec("""
        def f(completions, prompts):  # the second of two equal responses gets nothing
            rows = list(zip(prompts, completions))
            return [prompts.count(p) * ((p, c) not in rows[:n]) for n, (p, c) in enumerate(rows)]
    """)
    groups = {"a": "xxy", "b": "xyz", "c": "xy"}

    def rows():
        return [{"group_id": g, "prompt": g, "response": r} for g in groups for r in groups[g]]

    score(rows(), reward=reward)
    groups |= {"a": "xyx", "b": "".join(random.Random(1).sample("xyz", 3)), "c": "xyz"}
    scored, calls = score(rows(), reward=reward)
    assert (column(scored, "reward"), calls) == ([3, 3, 0, 3, 3, 3, 3, 3, 3], {"f": 3})


def test_a_group_in_which_one_rollout_failed_is_called_whole_again(score, spec, tmp_path):
    reward = spec(f"""
        import os
        def f(completions):
            broken = not os.path.exists({str(tmp_path / "mended")!r})
            return ["no" if broken and c == "r0" else len(completions) for c in completions]
    """)
    assert column(score(ROWS, reward=reward)[0], "reward") == [-1, 4, 4, 4]
    (tmp_path / "mended").touch()
    assert column(score(ROWS, reward=reward)[0], "reward") == [4] * 4


def test_scores_of_a_group_that_an_error_parted_are_not_saved_as_the_groups(score, spec, tmp_path):
    reward = spec(f"""
        import os
        def f(completions):
            assert len(completions) == 1 or os.path.exists({str(tmp_path / "mended")!r})
            return [len(completions)] * len(completions)
    """)
    assert column(score(ROWS, reward=reward)[0], "reward") == [1] * 4
    (tmp_path / "mended").touch()
    assert column(score(ROWS, reward=reward)[0], "reward") == [4] * 4


def test_a_batch_function_that_only_ever_scores_one_rollout_is_saved(score, spec):
    reward = spec("def f(queries, prompts, labels): return {'rewards': 0.5}")
    score(ROWS, reward=reward)
    assert score(ROWS, reward=reward)[1] == {"f": 0}


def test_a_column_that_only_new_rows_have_costs_the_old_ones_nothing(score, spec):
    reward = spec("def f(completions, **columns): return columns['level']")
    score(ROWS, reward=reward)
    assert score([*ROWS, ROWS[0] | {"group_id": "h", "new": 1}], reward=reward)[1] == {"f": 1}


def test_a_function_is_the_same_by_its_file_and_by_its_module(score, spec, tmp_path, monkeypatch):
    score(ROWS, reward=spec(LENGTH, "my_grader.py"))
    monkeypatch.syspath_prepend(tmp_path)
    assert score(ROWS, reward="my_grader:f")[1] == {"f": 0}
