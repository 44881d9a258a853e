"""A score does not depend on how busy the machine is."""

import os
import random
import subprocess
import sys

import pytest

from tests.rewards.calls import outcomes, rewards_of, run_in_pool, setup_for
from tests.support import by_response, needs_sandbox, write_reward

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere limits go by the clock")

SPIN = "import time\nend = time.process_time() + {}\nwhile time.process_time() < end: pass\n"


@pytest.fixture(autouse=True)
def _one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def _rivals(_one_core):
    """They leave any other process a ninth of the core."""
    rivals = [subprocess.Popen([sys.executable, "-Sc", SPIN.format(30)]) for _ in range(8)]
    yield
    for rival in rivals:
        rival.kill()
        rival.wait()


@pytest.mark.slow
def test_a_call_is_not_charged_for_its_wait_for_a_core(tmp_path):
    rng = random.Random(0)
    bodies = [SPIN.format(rng.uniform(0.1, 0.15)) for _ in range(5)] + [SPIN.format(100)]
    reward = write_reward(tmp_path, "def f(solution_str): return exec(solution_str) or 1")
    results = run_in_pool(setup_for(f"{reward}:f", timeout=0.3), [bodies], len(bodies))
    assert outcomes(results) == [1] * 5 + ["reward_timeout"]


@pytest.mark.slow
@needs_sandbox
def test_right_programs_pass_under_load_and_the_summary_counts_those_that_never_end(run):
    rng = random.Random(0)
    scores = {SPIN.format(rng.uniform(0.2, 0.3)) + "print(1)": 1 for _ in range(12)}
    scores |= {SPIN.format(100): 0, "import time\ntime.sleep(100)": 0, "print(2)": 0}
    gold = '{"inputs": [""], "outputs": ["1"]}'
    rows = [{"prompt": "p", "response": text, "answer": gold} for text in scores]
    done = run(rows, "--reward=code", "--code_timeout=1", "--num_processes=16", "--k=all")
    assert by_response(done.data, "reward") == scores
    assert "2 rollouts: ran out of time (--code_timeout)" in done.out
    assert "ran out of time" in (done.folder / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("_rivals")
def test_the_maths_grader_gives_the_same_scores_under_load():
    answers = [r"\sin(x)^2+\cos(x)^2", r"\frac{x^2-1}{(x-1)(x+1)}", r"\sqrt{2}", "9^{9^{9^9}}"]
    rows = [{"response": rf"\boxed{{{answer}}}", "answer": "1"} for answer in answers]
    scores = rewards_of(rows, reward="math", timeout=3, num_processes=1)
    assert scores == [1, 1, 0, 0]
