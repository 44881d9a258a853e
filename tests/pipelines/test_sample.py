"""--sample."""

from collections import Counter

import pytest

from rollsift import transforms as t
from rollsift.data import sizes
from rollsift.errors import UserError
from tests.generation.openai_server import serve
from tests.pipelines.test_generation import every_third_mixed, job
from tests.support import column, scored, write_jsonl, write_reward
from tests.transforms import beam

ROWS = scored(**{f"g{n}_": [0, 1, 2] for n in range(60)})


@pytest.fixture
def server():
    with serve() as running:
        yield running


@pytest.mark.slow
def test_a_sample_is_so_many_whole_groups_and_ends_with_an_estimate(run, tmp_path):
    source = "import time\ndef f(response): return time.sleep(0.05) or int(response[-1])"
    reward = f"{write_reward(tmp_path, source)}:f"
    trial = run(ROWS, "--sample", 4, "--reward", reward, "--num_processes", 1)
    assert list(Counter(column(trial.data, "prompt")).values()) == [3] * 4
    assert trial.manifest["rollouts"] == {"read": 180, "kept": 12, "rejected": {"not_needed": 168}}
    assert (len(trial.groups), trial.rejects) == (4, [])
    whole = trial.manifest["estimate"]
    assert (whole["rollouts"], whole["reward_calls"]) == (180, {"f": 180})
    assert whole["seconds"] >= 180 * 0.05
    assert "not in the --sample" in trial.out
    assert "180 calls of f" in trial.out.partition("manifest.json")[2]


@pytest.mark.slow
def test_the_seed_alone_chooses_and_a_larger_sample_holds_a_smaller(run, monkeypatch):
    def chosen(rows, size, *flags):
        return set(column(run(rows, "--sample", size, *flags).data, "prompt"))

    first = chosen(ROWS, 5)
    monkeypatch.setattr(sizes, "SMALL_BUCKET", 500)
    assert chosen(ROWS[::-1], 5, "--direct_num_workers", 3) == first != chosen(ROWS, 5, "--seed", 1)
    assert first < chosen(ROWS, 9)
    assert len(chosen(ROWS, 1000)) == 60


def test_a_sample_of_prompts_has_so_many_though_they_repeat(rollsift, tmp_path):
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": f"p{n % 3}"} for n in range(30)])
    trial = rollsift("prompts", "--prompts", file, "--sample", 14)
    assert trial.manifest["prompts"] == {"read": 30, "kept": 14, "rejected": {"not_needed": 16}}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--num_prompts", 30], ["--target_groups", 15]])
def test_the_whole_job_needs_every_prompt_of_its_sample(rollsift, tmp_path, server, flags):
    flags = [*job(tmp_path, server, every_third_mixed(300)), *flags]
    trial = rollsift(*flags, "--sample", 9)
    assert (len(server.requests), "--target_groups" in trial.err) == (9, False)
    whole = rollsift(*flags, "--reuse", trial.folder).manifest
    assert whole["reused"]["rollouts"] == 18
    assert set(server.given.values()) == {2}
    estimate = trial.manifest["estimate"]
    assert estimate["generated"] == pytest.approx(whole["rollouts"]["read"], rel=0.6)
    assert estimate["tokens"] == 3 * estimate["generated"]


def test_rollouts_are_sampled_only_in_their_groups():
    with pytest.raises(UserError, match="after GroupRolloutsByPrompt"):
        beam.run(lambda p: p | t.ReadRollouts(ROWS) | t.TakeSample(t.SampleSettings(sample=1)))
