"""Real worker processes, and rewards that misbehave in every way."""

import os
import uuid

import psutil
import pytest

from rollsift.errors import UserError
from rollsift.rewards.pool.process import check_loadable
from rollsift.rewards.pool.slots import Slot
from tests.rewards.calls import outcomes, run_in_pool, setup_for
from tests.support import write_reward

# Each response is the body of the reward.
RUNS_ITS_RESPONSE = """
    import ctypes, os, re, signal, subprocess, sys, threading, time
    kept = []
    def score(solution_str):
        scope = dict(globals(), result=1.0)
        exec(solution_str, scope)
        return scope["result"]
"""


@pytest.fixture
def call(tmp_path):
    def run(responses, source=RUNS_ITS_RESPONSE, processes=2, **limits):
        setup = setup_for(f"{write_reward(tmp_path, source)}:score", **limits)
        return run_in_pool(setup, [responses], processes)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    "hang",
    [
        "while True: pass",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(100)",
        "9 ** 9 ** 9",
        "re.match('(a+)+$', 'a' * 64 + '!')",
        "os.kill(os.getpid(), signal.SIGSTOP)",
    ],
)
def test_a_hang_costs_only_its_own_rollout(call, hang):
    responses = [f"result = {n}" for n in range(40)]
    responses[25] = hang
    assert outcomes(call(responses, timeout=0.5)) == [*range(25), "reward_timeout", *range(26, 40)]


@pytest.mark.slow
def test_the_pool_is_whole_again_after_more_hangs_than_workers(call):
    results = call(["time.sleep(100)", "pass"] * 5, timeout=0.3)
    assert outcomes(results) == ["reward_timeout", 1] * 5


@pytest.mark.slow
def test_time_in_the_queue_does_not_count(call):
    assert outcomes(call(["time.sleep(0.3)"] * 6, processes=1, timeout=1.1)) == [1] * 6


@pytest.mark.slow
def test_time_spent_importing_does_not_count(call):
    source = "import time\ntime.sleep(1)\ndef score(solution_str): return 1"
    assert outcomes(call(["", ""], source, timeout=0.4)) == [1, 1]


def test_no_rollout_is_called_twice_when_its_neighbour_is_killed(call, tmp_path):
    log = tmp_path / "calls"
    responses = [f"print({n}, file=open({str(log)!r}, 'a'), flush=True)" for n in range(200)]
    responses[150] += "; os._exit(1)"
    call(responses, processes=1)
    assert log.read_text().split() == [str(n) for n in range(200)]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["time.sleep(100)", "os._exit(3)", "pass"])
@pytest.mark.parametrize("detached", [False, True])
def test_nothing_that_a_reward_started_outlives_it(call, tmp_path, ending, detached):
    pid_file = tmp_path / "pid"
    script = f"sleep 1000 & echo $! > {pid_file}"
    start = f"subprocess.run({script!r}, shell=True, start_new_session={detached})"
    call([f"{start}; {ending}"], timeout=0.7)
    assert not psutil.pid_exists(int(pid_file.read_text()))  # which a zombie still would


def test_a_reward_that_allocates_without_end_is_stopped_at_the_limit(call):
    greedy = "for _ in range(100): kept.append(b'x' * 10**7); time.sleep(0.005)"
    results = call(["pass", greedy, "pass"], processes=1, memory=100 << 20)
    assert outcomes(results) == [1, "reward_crash", 1]
    assert "--reward_memory" in results[1].failure.detail


def test_the_memory_of_a_rewards_children_counts(call):
    child = "import time; x = b'x' * 3 * 10**8; time.sleep(100)"
    results = call([f"subprocess.run([sys.executable, '-c', {child!r}])"], memory=100 << 20)
    assert outcomes(results) == ["reward_crash"]


@pytest.mark.slow
def test_memory_that_earlier_calls_leaked_is_blamed_on_no_rollout(call):
    leak = "kept.append(b'x' * 3 * 10**7); time.sleep(0.06)"
    assert outcomes(call([leak] * 8, processes=1, memory=100 << 20)) == [1] * 8


def test_a_reward_may_use_an_alarm(call):
    own_timeout = (
        "def ring(*_): raise TimeoutError\n"
        "signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.05)\n"
        "try: time.sleep(5)\n"
        "except TimeoutError: result = 0.5"
    )
    forgotten = "signal.setitimer(signal.ITIMER_REAL, 0.2)"
    results = call([own_timeout, forgotten, "time.sleep(0.4)"], processes=1)
    assert outcomes(results) == [0.5, 1, 1]


@pytest.mark.parametrize(
    ("body", "outcome", "detail"),
    [
        ("os._exit(0)", "reward_crash", "exited with status 0"),
        ("ctypes.string_at(0)", "reward_crash", "signal 11"),
        ("sys.exit(4)", "reward_error", "SystemExit: 4"),
        ("raise KeyboardInterrupt", "reward_error", "KeyboardInterrupt"),
        ("{}['gold']", "reward_error", "KeyError: 'gold'"),
        ("raise ValueError('\\ud800')", "reward_error", "ValueError: \\ud800"),
        ("result = float('nan')", "reward_invalid", "returned nan"),
        ("result = float('-inf')", "reward_invalid", "returned -inf"),
        ("result = '1.0'", "reward_invalid", "returned '1.0'"),
        ("result = []", "reward_invalid", "returned []"),
        ("result = {'acc': 1}", "reward_invalid", "returned {'acc': 1}"),
        ("result = 10 ** 400", "reward_invalid", "not a score"),
    ],
)
def test_a_failure_has_its_reason_and_spares_its_neighbours(call, body, outcome, detail):
    results = call(["pass", body, "pass"], processes=1)
    assert outcomes(results) == [1, outcome, 1]
    assert detail in results[1].failure.detail


def test_the_standard_streams_and_forks_harm_nothing(call, capfd):
    bodies = ["print('chatter')", "os.write(1, b'\\x80raw')", "result = len(sys.stdin.read())"]
    assert outcomes(call([*bodies, "os.fork()", "result = 2"], processes=1)) == [1, 1, 0, 1, 2]
    assert "chatter" in capfd.readouterr().out


def test_a_score_may_come_in_any_of_verls_forms(call):
    forms = ["True", "3", "(0.5, 'why')", "None", "{'score': 0.25}", "{'score': None}"]
    forms += ["numpy.float32(0.75)", "numpy.array([2, 9])", "fractions.Fraction(1, 8)"]
    results = call([f"import numpy, fractions; result = {form}" for form in forms])
    assert outcomes(results) == [1, 3, 0.5, None, 0.25, None, 0.75, 2, 0.125]


def test_the_other_entries_of_a_dict_come_back_as_plain_values(call):
    entries = "{'score': 1, 'acc': numpy.bool_(True), 'n': {3: (1, 2)}, 'kind': range(2)}"
    (result,) = call([f"import numpy; result = {entries}"])
    assert result.entries == {"acc": True, "n": {"3": [1, 2]}, "kind": "range(0, 2)"}


@pytest.mark.parametrize(
    ("signature", "received"),
    [
        (
            "def score(a, b, c, d)",
            {"a": "data_source", "b": "R", "c": "ground_truth", "d": "extra_info"},
        ),
        (
            "def score(ground_truth, solution_str, method='strict')",
            {"ground_truth": "ground_truth", "solution_str": "R", "method": "strict"},
        ),
        (
            "async def score(solution_str, *, extra_info=None)",
            {"solution_str": "R", "extra_info": "extra_info"},
        ),
        (
            "def score(source, solution_str, gold, info)",
            {
                "source": "data_source",
                "solution_str": "R",
                "gold": "ground_truth",
                "info": "extra_info",
            },
        ),
        (
            "def score(solution_str, **rest)",
            {
                "solution_str": "R",
                "rest": {n: n for n in ("data_source", "ground_truth", "extra_info")},
            },
        ),
    ],
)
def test_a_function_is_called_by_its_parameters_names_or_else_by_position(
    call, signature, received
):
    (result,) = call(["R"], f"{signature}: return dict(locals(), score=1)")
    assert result.entries == received


def test_a_traceback_shows_only_the_users_frames(call):
    (result,) = call([""], "def helper(): 1 / 0\ndef score(solution_str): helper()")
    frames = [line for line in result.failure.trace.splitlines() if "File" in line]
    assert [frame.rpartition(" ")[2] for frame in frames] == ["score", "helper"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def score(:", "SyntaxError"),
        ("import os; os._exit(7)", "exited with status 7"),
        ("def other(): pass", "no function 'score'. It defines: other"),
        ("def score(text, gold): pass", r"takes \(text, gold\)"),
    ],
)
def test_a_reward_that_cannot_be_used_says_why(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        check_loadable(setup_for(f"{write_reward(tmp_path, source)}:score"))


def test_a_reward_file_may_bear_the_name_of_a_standard_module(tmp_path, monkeypatch):
    source = "import math, select\nassert math.pi and select.select\ndef score(solution_str): 1"
    write_reward(tmp_path, "raise SystemExit('shadowed')", "select.py")
    monkeypatch.chdir(tmp_path)
    (needs,) = check_loadable(setup_for(f"{write_reward(tmp_path, source, 'math.py')}:score"))
    assert needs.fields == ("response",)


@pytest.mark.slow
def test_the_work_is_spread_over_as_many_processes_as_were_asked_for(call):
    results = call(["time.sleep(0.1); result = os.getpid()"] * 30, processes=3)
    assert len(set(outcomes(results)) - {os.getpid()}) == 3


@pytest.mark.skipif(not psutil.LINUX, reason="slots are shared only on Linux")
def test_a_seat_is_given_up_to_one_who_waits():
    first, second, third = (Slot(pool, 2) for pool in [uuid.uuid4().hex] * 3)
    assert (first.take(), second.take(), second.is_wanted()) == (True, True, False)
    assert (third.take(), second.is_wanted()) == (False, True)
    second.leave()
    assert (third.take(), third.number, first.is_wanted()) == (True, 1, False)
    first.leave()
    third.leave()


BATCH_OF_BODIES = """
    import os, time
    def score(solution_strs, log):
        print(*(body.rpartition("#")[2] for body in solution_strs), file=open(log, "a"), flush=True)
        return [eval(body) for body in solution_strs]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("time.sleep(100)", "reward_timeout"),
        ("1 / 0", "reward_error"),
        ("os._exit(1)", "reward_crash"),
    ],
)
def test_a_failed_batch_is_tried_by_group_and_then_by_rollout(tmp_path, body, outcome):
    groups = [[f"{body if g + i == 'c1' else i} #{g}{i}" for i in "01"] for g in "abcd"]
    log = tmp_path / "log"
    setup = setup_for(
        f"{write_reward(tmp_path, BATCH_OF_BODIES)}:score",
        timeout=1,
        reward_kwargs={"log": str(log)},
    )
    assert outcomes(run_in_pool(setup, groups, 1)) == [0, 1, 0, 1, 0, outcome, 0, 1]
    calls = [line.split() for line in log.read_text().splitlines()]
    assert all(len(call) % 2 == 0 for call in calls if call not in (["c0"], ["c1"]))
    assert [call for call in calls if "c0" in call or "c1" in call][-3:] == [
        ["c0", "c1"],
        ["c0"],
        ["c1"],
    ]


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ("[1, float('nan'), None]", [1, "reward_invalid", None]),
        ("[1] * (len(solution_strs) + 1)", ["reward_invalid"] * 3),
        ("1.0", ["reward_invalid"] * 3),
    ],
)
def test_a_batch_must_return_one_score_for_each_rollout(call, returned, expected):
    assert outcomes(call(["", "", ""], f"def score(solution_strs): return {returned}")) == expected
