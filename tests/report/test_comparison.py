"""`rollsift compare`, against figures that are worked out here from the rollouts."""

import json
import statistics
from math import comb

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollsift
from rollsift.errors import UserError
from rollsift.pipelines.cli import main
from tests.generation.openai_server import serve
from tests.pipelines.test_early_stop import say
from tests.support import ROOT, write_jsonl, write_reward

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rollouts(by, scores, prompt="What is {}?", **columns):
    """`scores` are each prompt's, by its number."""
    return [
        {"prompt": prompt.format(n), "response": f"{by} {n} try {at}", "score": score} | columns
        for n, each in (scores.items() if isinstance(scores, dict) else enumerate(scores))
        for at, score in enumerate(each)
    ]


def run(rows, **flags):
    return rollsift.run(rollouts=rows, **{"k": 1} | flags)


def ends(metric):
    return metric["low"], metric["high"]


def test_two_checkpoints_get_paired_figures_overall_and_by_source(tmp_path, capfd):
    random = np.random.default_rng(0)
    sizes = random.integers(4, 8, (2, 32))
    a, b = (
        {n: (random.random(size) < rate).astype(int).tolist() for n, size in enumerate(own)}
        for own, rate in zip(sizes, (0.3, 0.6), strict=True)
    )
    del a[30], a[31], b[0]
    files = []
    for model, scores in (("a", a), ("better", b)):
        rows = rollouts(model, scores)
        for row in rows:
            row["data_source"] = ("even", "odd")[int(row["response"].split()[1]) % 2]
        files.append(str(write_jsonl(tmp_path / f"{model}.jsonl", rows)))
    assert main(["compare", *files, "--json"]) == 0
    found = json.loads(capfd.readouterr().out)

    def mean(scores, k, among=range(1, 30)):
        own = (scores[n] for n in among)
        return statistics.fmean(1 - comb(s.count(0), k) / comb(len(s), k) for s in own)

    assert found["prompts"] == {"both": 29, "only_a": 1, "only_b": 2}
    for k in (1, 2, 4):
        metric = found["metrics"][f"pass@{k}"]
        expected = mean(a, k), mean(b, k), mean(b, k) - mean(a, k)
        assert (metric["a"], metric["b"], metric["difference"]) == pytest.approx(expected)
    differences = [mean(b, 1, [n]) - mean(a, 1, [n]) for n in range(1, 30)]
    margin = 2.0484 * statistics.stdev(differences) / 29**0.5
    middle = statistics.fmean(differences)
    interval = ends(found["metrics"]["pass@1"])
    assert interval == pytest.approx((middle - margin, middle + margin), abs=0.002)
    assert ends(found["metrics"]["reward"]) == pytest.approx(interval)
    assert found["metrics"]["length"]["difference"] == pytest.approx(len("better") - len("a"))
    odd = found["by_data_source"]["odd"]["pass@1"]
    assert (odd["prompts"], odd["b"]) == (15, pytest.approx(mean(b, 1, range(1, 30, 2))))
    assert found["verdict"].startswith("B is better than A, beyond chance")


@pytest.mark.slow
def test_only_the_prompts_that_moved_beyond_chance_are_listed():
    a = [[0] * 8, [1] * 8, *[[1, 0, 0, 0] * 2] * 6, *[[1, 1, 0, 0] * 2] * 6]
    b = [[1] * 8, [0] * 8, *a[:1:-1]]
    found = rollsift.compare(run(rollouts("a", a)), run(rollouts("b", b)))
    assert found.flips == {"gained": 1, "lost": 1}
    assert [each["prompt"] for each in found.figures["listed"]["lost"]] == ["What is 1?"]
    assert "do not tell A from B" in repr(found)
    assert "  0/8 -> 8/8  What is 0?" in repr(found)


def test_with_one_rollout_a_prompt_those_that_rose_and_fell_are_still_counted():
    a, b = [[0], [1], [1], [1]], [[1], [0], [0], [1]]
    found = rollsift.compare(rollouts("a", a), rollouts("b", b))
    assert isinstance(found, rollsift.Comparison)
    assert found.figures["by_prompt"] == {"higher": 1, "lower": 2}
    assert found.flips == {"gained": 0, "lost": 0}
    assert "--view" in repr(found).splitlines()[-1]


def test_a_reward_without_passes_is_compared_by_its_means():
    random = np.random.default_rng(0)
    a, b = random.normal(20, 1, (2, 12, 8))
    b[3] += 10
    found = rollsift.compare(run(rollouts("a", a.tolist())), run(rollouts("b", b.tolist())))
    assert "pass@1" not in found.metrics
    assert found.metrics["reward"]["difference"] == pytest.approx((b - a).mean())
    assert [each["prompt"] for each in found.figures["listed"]["gained"]] == ["What is 3?"]


@pytest.fixture(scope="module")
def steps():
    scores = {10: [[0, 0, 1, 0]] * 5, 20: [[1, 0, 1, 1]] * 5}
    return [row for step, each in scores.items() for row in rollouts(step, each, step=step)]


@pytest.mark.parametrize("flags", [{}, {"group_by": "prompt"}])
def test_a_step_is_one_side(steps, flags):
    result = run(steps, **flags)
    found = rollsift.compare(f"{result.path}@10", f"{result.path}@20").metrics["pass@1"]
    assert (found["a"], found["b"]) == (0.25, 0.75)


def test_two_steps_that_give_the_same_short_answers_are_still_two_checkpoints(steps):
    result = run([row | {"response": row["response"][-1]} for row in steps])
    found = rollsift.compare(f"{result.path}@10", f"{result.path}@20")
    assert (found.figures["same_responses"], found.flips["gained"]) == (False, 0)


@pytest.mark.slow
def test_checkpoints_are_never_pooled(steps):
    several, one = run(steps), run(rollouts("c", [[0, 1]] * 5))
    with pytest.raises(UserError, match=r"2 steps \(10, 20\).*@20"):
        rollsift.compare(one, several)
    with pytest.raises(UserError, match=r"no step 15: it has 2 steps \(10, 20\)"):
        rollsift.compare(f"{several.path}@15", one)
    mixed = [*rollouts("x", [[0, 1]] * 5, model="x"), *rollouts("y", [[1, 1]] * 5, model="y")]
    for output_format in ("parquet", "jsonl"):
        with pytest.raises(UserError, match="mix the responses of x and y, by the column model"):
            rollsift.compare(run(mixed, k="all", output_format=output_format), one)


@pytest.mark.slow
def test_files_that_are_named_for_checkpoints_are_sides_and_no_side_together(tmp_path):
    a, b = (
        write_jsonl(tmp_path / f"eval_ckpt_{step}.jsonl", rollouts(step, [[0, step // 200]]))
        for step in (100, 200)
    )
    with pytest.raises(UserError, match=f"mix the responses of {a.name} and {b.name}"):
        rollsift.compare(tmp_path, rollouts("c", [[0, 1]]))
    found = rollsift.compare(a, b)
    assert found.metrics["pass@1"]["difference"] == 0.5
    assert found.figures["verdict"].startswith("One prompt cannot tell")
    assert "too few rollouts" in repr(found)


@pytest.mark.slow
def test_of_a_run_that_stopped_early_only_the_first_wave_counts():
    prompts = [{"prompt": f"q{n} {n % 5 / 4}", "answer": "1"} for n in range(30)]
    job = {"prompts": prompts, "num_generations": 12, "reward": "math", "min_pass_rate": 0.25}
    with serve() as server:
        server.say, server.counts_from_seed = say, True
        early = rollsift.run(**job, generator=server.address, max_pass_rate=0.75, early_stop=0.1)
    first = early.manifest["early_stop"]["first_wave"]
    scores = early.scores.to_table().to_pylist()
    fair = [row["passed"] for row in scores if int(row["rollout_id"].split("-")[2]) < first]
    other = [{"prompt": each["prompt"], "response": "1", "score": 1} for each in prompts] * 12
    found = rollsift.compare(early, run(other))
    assert len(fair) == 30 * first < len(scores)
    assert found.metrics["pass@1"]["a"] == pytest.approx(statistics.fmean(fair))
    assert max(int(name[5:]) for name in found.metrics if "@" in name) <= first
    assert f"Only the first {first} rollouts count" in repr(found)


@pytest.mark.slow
def test_the_same_responses_under_two_rewards_give_the_flips_and_the_changed_groups(steps):
    new = [dict(row) for row in steps]
    new[0]["score"] = new[1]["score"] = new[3]["score"] = 1  # a group that is now uniform
    new[20]["score"] = 0  # the same prompt, at the other step
    new[4]["score"] = 0.5  # no flip, but a tie is broken
    found = rollsift.compare(run(steps), run(new[::-1], k="all"))
    assert found.figures["same_responses"]
    assert found.flips == {"gained": 3, "lost": 1}
    assert found.figures["groups"]["reordered"] == 3
    assert "pass@2" not in found.metrics
    (group,) = found.figures["listed"]["lost"]
    (lost,) = (each for each in group["rollouts"] if each["passed_a"] != each["passed_b"])
    assert (lost["rollout_id_a"], lost["rollout_id_b"]) == ("0-21-0", "0-20-0")
    assert (lost["reward_a"], lost["reward_b"]) == (1, 0)


@pytest.mark.slow
def test_a_reward_on_another_scale_changes_no_order_and_no_outcome():
    rows = rollouts("a", [[0.1, 0.3, 0.2, 0.2]] * 3)
    found = rollsift.compare(run(rows), run([row | {"score": 7 * row["score"]} for row in rows]))
    assert found.figures["groups"] == {"reordered": 0, "outcome_changed": 0}
    assert found.metrics["reward"]["difference"] == pytest.approx(1.2)


@pytest.mark.slow
def test_a_dump_does_not_differ_from_its_own_run_by_what_that_dropped():
    rows = rollouts("a", [[0, 0, 0, 1], [1, 1, 1, 1]])
    found = rollsift.compare(rows, rollsift.run(rollouts=rows, k=1))
    assert found.figures["groups"] == {"reordered": 0}
    assert "kept" not in repr(found)


@pytest.mark.slow
def test_an_output_that_was_trimmed_is_compared_only_with_its_own_responses():
    whole = run(rollouts("a", [[0, 0, 0, 1]] * 5))
    trimmed = run(whole)
    found = rollsift.compare(whole, trimmed)
    assert (found.metrics["pass@1"]["a"], found.metrics["pass@1"]["difference"]) == (0.5, 0)
    assert "Left out: 10 rollouts that only one side has." in found.figures["notes"]
    with pytest.raises(UserError, match="biased"):
        rollsift.compare(trimmed, run(rollouts("b", [[0, 0, 0, 1]] * 5)))


@pytest.mark.parametrize(
    "template",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhat is {}?<|im_end|>\n"
        "<|im_start|>assistant\n",
        "Solve this. What is {}?\nPut the answer in a box.",
    ],
)
def test_a_prompt_in_a_template_is_paired_with_the_plain_one(template):
    scores = [[0, 0], [0, 1], [1, 1]]
    found = rollsift.compare(run(rollouts("a", scores)), run(rollouts("b", scores, template)))
    assert found.figures["prompts"] == {"both": 3, "only_a": 0, "only_b": 0}
    assert found.figures["listed"] == {"gained": [], "lost": []}
    assert "template" in found.figures["notes"][0]


@pytest.mark.slow
def test_sides_with_no_prompt_in_common_are_status_2_though_their_ids_agree(capfd):
    a, b = (
        run([row | {"prompt_id": row["response"][2]} for row in rollouts("a", [[0, 1]] * 3, text)])
        for text in ("Double {}.", "Halve {}.")
    )
    assert main(["compare", str(a.path), str(b.path)]) == 2
    assert "no prompt in common" in capfd.readouterr().err
    assert main(["compare", str(a.path), str(b.path), "--reward", "math"]) == 2
    assert "take no --reward" in capfd.readouterr().err


@pytest.mark.slow
def test_a_failed_reward_is_no_score_and_a_response_that_runs_on_is_no_pass(tmp_path):
    source = "def score(response, **_):\n    assert 'try 0' not in response\n    return 1.0"
    reward = f"{write_reward(tmp_path, source)}".removesuffix(":score") + ":score"
    plain = run(rollouts("a", [[1, 1, 1]] * 4))
    failing = run(rollouts("b", [[1, 1, 1]] * 4), reward=reward, on_failure=0, max_failure_rate=1)
    found = rollsift.compare(plain, failing)
    assert (found.metrics["pass@1"]["b"], found.metrics["reward"]["b"]) == (1, 1)
    assert "Left out: 4 rollouts of B whose reward failed." in found.figures["notes"]
    rows = rollouts("c", {0: [1, 1], 1: [1, 1]}, finish_reason="stop")
    rows += rollouts("c", {2: [0, 0], 3: [0, 0]}, finish_reason="length")
    assert rollsift.compare(plain, run(rows)).metrics["pass@1"]["b"] == 0.5


def test_a_folder_without_scores_says_what_to_give_instead():
    old = next(ROOT.glob("tests/releases/0.2.0/**/groups")).parent
    with pytest.raises(UserError, match=r"has no scores/.*--reuse"):
        rollsift.compare(old, old)


def simulated(folder, like, prompts, judged, passed):
    """Writes a run with a data source for each row of `judged`, in the columns of a real one."""
    groups = np.arange(judged.size)
    group = groups.repeat(judged.ravel())
    place = np.arange(len(group)) - (judged.cumsum() - judged.ravel())[group]
    passes = place < passed.ravel()[group]
    ids, sources = (pa.array(each).cast(pa.string()) for each in (groups, groups // prompts))
    given = {
        "score_files": {"group_id": ids.take(group), "passed": passes, "reward": passes * 1.0},
        "group_files": {
            "group_id": ids,
            "prompt": ids,
            "prompt_digest": ids,
            "data_source": sources,
        },
    }
    folder.mkdir()
    for (key, own), real in zip(given.items(), (like.scores, like.groups), strict=True):
        nulls = {f.name: pa.nulls(len(own["group_id"]), f.type) for f in real.schema}
        pq.write_table(pa.table(nulls | own), folder / f"{key}.parquet")
    files = {key: [{"path": f"{key}.parquet"}] for key in given}
    (folder / "manifest.json").write_text(json.dumps(like.manifest | files | {"shards": []}))
    return folder


@pytest.mark.parametrize(
    ("prompts", "sizes", "trials"),
    [
        (30, (1, 1), 1000),
        (30, (8, 8), 1000),
        (30, (2, 16), 1000),
        pytest.param(3000, (4, 4), 400, marks=pytest.mark.slow),
        pytest.param(3000, (1, 7), 400, marks=pytest.mark.slow),
    ],
)
def test_the_intervals_cover_the_truth_about_95_times_in_100(tmp_path, prompts, sizes, trials):
    """Each data source is one trial, with its own draw of prompts from a known population."""
    random, like = np.random.default_rng(0), run(rollouts("a", [[0, 1]]))
    logits = random.normal(-0.5, 2, 20_000)
    population = 1 / (1 + np.exp([-logits, -logits - random.normal(0.4, 0.7, len(logits))]))
    drawn, sides = random.integers(len(logits), size=(trials, prompts)), []
    for side, rates in zip("ab", population, strict=True):
        judged = random.integers(*sizes, drawn.shape, endpoint=True)
        passed = random.binomial(judged, rates[drawn])
        sides.append(simulated(tmp_path / side, like, prompts, judged, passed))
    found = rollsift.compare(*sides).figures["by_data_source"]
    assert len(found) == trials
    for name, k in {"reward": 1, "pass@1": 1, f"pass@{min(sizes[1], 4)}": min(sizes[1], 4)}.items():
        truth = np.diff((1 - (1 - population) ** k).mean(axis=1))[0]
        intervals = [ends(each[name]) for each in found.values() if name in each]
        if len(intervals) > trials / 2:
            covered = np.mean([low <= truth <= high for low, high in intervals])
            print(f"{prompts} prompts of {sizes} rollouts, {name}: {covered:.1%}")
            assert 0.925 <= covered <= 0.99


@pytest.mark.slow
def test_runs_with_different_templates_are_paired_by_their_questions():
    a = run(rollouts("a", [[0, 1]] * 5, level=1), prompt_template="Level {level}: {prompt}")
    b = run(rollouts("b", [[1, 1]] * 6), prompt_template="{prompt} Think first.")
    found = rollsift.compare(a, b)
    assert found.metrics["pass@1"]["difference"] == 0.5
    assert "Paired on 5 prompts" in repr(found)
    rows = rollouts("c", [[0, 0]] * 5)
    sources = {"x": {"rollouts": rows[:4], "prompt_template": "Go: {prompt}"}}
    partly = rollsift.run(sources=sources | {"y": {"rollouts": rows[4:]}})
    assert "Paired on 5 prompts" in repr(rollsift.compare(partly, rollouts("d", [[0, 1]] * 5)))


@pytest.mark.slow
def test_one_rollout_for_each_prompt_is_no_cause_for_a_warning(tmp_path, capfd, recwarn):
    sides = [
        str(write_jsonl(tmp_path / f"{by}.jsonl", rollouts(by, [[0], [1], [score]])))
        for by, score in (("a", 0), ("b", 1))
    ]
    assert main(["compare", *sides]) == 0
    assert "warning" not in capfd.readouterr().err
    assert rollsift.compare(*sides).metrics["pass@1"]["difference"] == pytest.approx(1 / 3)
    assert not [each for each in recwarn if "advantage" in str(each.message)]


@pytest.mark.slow
def test_a_run_says_when_its_groups_pool_two_checkpoints(tmp_path):
    def said(rows, **flags):
        return " ".join(t for t in run(rows, **flags).manifest["warnings"] if "neither" in t)

    # No group is kept, so only the scores could show it.
    rows = [row for by in (100, 200) for row in rollouts(by, [[1, 1]] * 3, Checkpoint=by)]
    assert "mix the responses of 100 and 200, by the column checkpoint" in said(rows)
    assert not said(rows, where="checkpoint = '100'")
    assert not said(rows, group_by="prompt,checkpoint")
    with pytest.raises(UserError, match="no one checkpoint"):
        rollsift.compare(run(rows), rollouts("c", [[0, 1]]))
    for by in (100, 200):
        write_jsonl(tmp_path / f"ckpt_{by}.jsonl", rollouts(by, [[0, 1]]))
    assert "of ckpt_100.jsonl and ckpt_200.jsonl" in said(tmp_path)


def test_one_short_answer_that_is_among_another_models_sixteen_is_not_one_of_them():
    def answers(each):
        said = [(n, answer) for n in range(20) for answer in each]
        return [{"prompt": f"Is {n}?", "response": a, "score": int(a == "yes")} for n, a in said]

    found = rollsift.compare(run(answers(["yes", "no"] * 8)), run(answers(["yes"])))
    assert not found.figures["same_responses"]
    assert [found.metrics["pass@1"][key] for key in ("a", "b", "beyond_chance")] == [0.5, 1, True]


@pytest.mark.slow
def test_some_of_a_sides_own_responses_are_compared_with_themselves():
    found = rollsift.compare(*(run(rollouts("a", [each] * 3)) for each in ([1, 0, 0, 0], [1, 0])))
    assert found.figures["same_responses"]
    assert (found.metrics["pass@1"]["a"], found.metrics["pass@1"]["b"]) == (0.5, 0.5)


@pytest.mark.parametrize("steps", [(1, 1, 1), pytest.param((1, None, 2), marks=pytest.mark.slow)])
def test_a_rollout_whose_reward_failed_on_one_side_is_left_out_of_both(steps):
    a = [[1, 1, 0, 0], [None, 1, 0, 0], [1, 0, 0, 0]]
    b = [[1, 1, 0, None], [1, 1, 1, 0], [1, 0, 0, 0]]
    sides = (
        run([row for n in range(3) for row in rollouts("a", {n: side[n]}, step=steps[n])])
        for side in (a, b)
    )
    found = rollsift.compare(*sides)
    assert found.metrics["reward"]["a"] == pytest.approx((2 / 3 + 1 / 3 + 1 / 4) / 3)
    assert found.metrics["reward"]["difference"] == pytest.approx(1 / 9)
    assert found.metrics["length"]["difference"] == 0
    (gained,) = found.figures["listed"]["gained"]
    assert {(None, 1), (0, 1)} <= {(r["reward_a"], r["reward_b"]) for r in gained["rollouts"]}
    assert (gained["a"], gained["b"]) == pytest.approx((1 / 3, 2 / 3))


@pytest.mark.slow
def test_equal_responses_to_one_text_with_two_golds_are_paired_by_their_gold():
    rows = [
        {"prompt": "Which?", "answer": gold, "response": said, "score": int(said == gold)}
        for gold in "AB"
        for said in "AB"
    ]
    found = rollsift.compare(run(rows), run(rows[::-1]))
    assert found.figures["flips"] == {"gained": 0, "lost": 0}
    assert found.figures["groups"]["reordered"] == 0


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]
)
def test_rows_that_were_shuffled_or_lost_change_no_score(seed):
    random = np.random.default_rng(seed)
    rows = [
        {"prompt": f"Task {n}", "answer": gold, "response": said, "score": int(random.integers(2))}
        for n in range(12)
        for gold in "AB"
        for said in ("Done.", "Done.", "Done.", "Failed.")
    ]
    # Each side lacks rows of other prompts, and B also has no score for some.
    a, b = (
        [rows[at] for at in random.permutation(96) if at not in lost]
        for lost in ((0, 9), (16, 17, 18, 19, 30))
    )
    b = [row | {"score": None} if row is rows[40] else row for row in b]
    found = rollsift.compare(run(a), run(b))
    assert found.figures["same_responses"]
    assert "Left out: 7 rollouts that only one side has." in found.figures["notes"]
    assert found.figures["flips"] == {"gained": 0, "lost": 0}
    assert (found.metrics["pass@1"]["difference"], found.figures["groups"]["reordered"]) == (0, 0)


@pytest.mark.slow
def test_a_gold_of_14_does_not_keep_a_templated_prompt_from_one_whose_gold_is_14_point_0():
    sides = (("a", "What is {}?", "14"), ("b", "Solve this. What is {}?\nBe brief.", "14.0"))
    runs = (run(rollouts(by, [[0, 1]] * 3, text, answer=gold)) for by, text, gold in sides)
    assert rollsift.compare(*runs).figures["prompts"]["both"] == 3
