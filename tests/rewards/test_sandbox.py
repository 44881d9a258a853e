"""What a graded program cannot reach, and what crosses between it and its tests."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from collections import Counter, deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollsift.errors import UserError
from rollsift.rewards.programs import sandbox, wire
from rollsift.rewards.programs.grader import check_sandbox, grade
from rollsift.rewards.programs.sandbox import HarnessError
from tests.rewards.programs import ADD, MULTIPLY, SCRIPT, SUMS, grade_add, prints
from tests.support import ROOT, needs_sandbox


def attempt(statement):
    """A script that says whether `statement` worked, so that a refusal differs from a crash."""
    return (
        "import _thread, ctypes, os, signal, socket, threading\n"
        f"try:\n    {statement}\n    print('worked')\n"
        "except (OSError, MemoryError, RuntimeError):\n    print('refused')\n"
    )


@needs_sandbox
class TestSandbox:
    def test_a_server_on_loopback_is_out_of_reach(self):
        with socket.create_server(("127.0.0.1", 0)) as server:
            script = attempt(f"socket.create_connection({server.getsockname()}, 2)")
            assert prints(script, "worked", sandbox=False)
            assert prints(script, "refused")

    def test_the_users_files_and_the_project_are_out_of_sight(self, tmp_path):
        (tmp_path / "private").write_text("text")
        for path in (tmp_path / "private", ROOT / "pyproject.toml"):
            script = attempt(f"os.stat({str(path)!r})")
            assert prints(script, "worked", sandbox=False)
            assert prints(script, "refused")

    def test_the_environment_is_out_of_sight(self, monkeypatch):
        monkeypatch.setenv("ROLLSIFT_TEST_VALUE", "set")
        assert prints("import os\nprint(os.getenv('ROLLSIFT_TEST_VALUE'))", "None")

    def test_what_a_program_writes_never_reaches_the_disk(self, tmp_path):
        script = attempt(f"os.makedirs({str(tmp_path / 'made')!r})")
        assert prints(script, "worked") or prints(script, "refused")
        assert list(tmp_path.iterdir()) == []

    # Each asks for a little more than the limit, and for nothing that would harm the machine.
    @pytest.mark.parametrize(
        "statement",
        [
            "__import__('mmap').mmap(-1, 3 << 30)",
            "os.fstat(ctypes.CDLL(None).memfd_create(b'outside-the-address-space', 0))",
            "os.fork() or os._exit(0)",
            "for _ in range(40): _thread.start_new_thread(signal.pause, ())",
            "[open(f'/tmp/{n}', 'wb').write(bytes(10 << 20)) for n in range(8)]",
            "os.setuid(0 if os.getuid() else 1)",
            "__import__('resource').prlimit(1, 7, (8, 8))",
            "os.setpriority(os.PRIO_PROCESS, 1, 1)",
            "os.sched_setaffinity(1, os.sched_getaffinity(0))",
        ],
    )
    def test_going_past_a_limit_is_refused(self, statement):
        assert prints(attempt(statement), "refused")

    @pytest.mark.parametrize(
        ("leave", "find"),
        [
            ("open('/tmp/note', 'w').close()", "os.stat('/tmp/note')"),
            ("__import__('math').note = 1", "os.stat(__import__('math').__dict__.get('note', ''))"),
        ],
    )
    def test_a_program_finds_nothing_of_the_one_before(self, leave, find):
        assert prints(attempt(f"{leave}; {find}"), "worked")
        assert prints(attempt(find), "refused")

    def test_no_process_outlives_its_program(self):
        grade(SCRIPT, SUMS)
        before = len(psutil.Process().children(recursive=True))
        script = "import os, time\nos.setsid()\nos.kill(os.getppid(), 9)\ntime.sleep(60)"
        assert not prints(script, "")
        assert len(psutil.Process().children(recursive=True)) == before

    def test_staying_within_the_limits_works(self):
        thread = "threading.Thread(target=threading.Event().wait, daemon=True)"
        statement = f"__import__('mmap').mmap(-1, 1 << 30), [{thread}.start() for _ in range(8)]"
        assert prints(attempt(statement), "worked")

    def test_output_past_the_limit_scores_zero(self):
        assert prints("print(1, ' ' * (1 << 20))", "1")
        assert not prints("print(1, ' ' * (17 << 20))", "1")

    def test_with_an_old_bubblewrap_nothing_is_writable(self, monkeypatch):
        monkeypatch.setattr(sandbox, "_can_size_tmpfs", lambda executable: False)
        assert prints(attempt("open('/tmp/file', 'w')"), "refused")

    def test_grading_leaves_no_descriptor_open(self):
        grade(SCRIPT, SUMS)  # which starts the fork servers
        before = psutil.Process().num_fds()
        assert grade(SCRIPT, SUMS) == 1
        assert psutil.Process().num_fds() == before

    @pytest.mark.parametrize("sandboxed", [True, False])
    def test_a_killed_worker_leaves_nothing_behind(self, sandboxed):
        # The name tells this test that the program is running.
        script = "import ctypes, time\nctypes.CDLL(None).prctl(15, b'graded')\ntime.sleep(60)"
        code = f"from {grade.__module__} import grade\n"
        code += f"grade({script!r}, {SUMS}, code_timeout=60, sandbox={sandboxed})"
        with psutil.Popen([sys.executable, "-c", code], cwd=ROOT) as worker:
            try:
                program = eventually(lambda: named("graded", worker.children(recursive=True)))
                scratch = None if sandboxed else Path(program.cwd())
                started = worker.children(recursive=True)
            finally:
                worker.kill()
        assert eventually(lambda: not any(map(is_alive, started)))
        assert scratch is None or not scratch.exists()

    @pytest.mark.parametrize(
        "test", ["import absent_module\nassert add(1, 2) == 3", "assert add(lambda: 1, 2) == 3"]
    )
    def test_tests_that_cannot_be_run_are_a_failure_and_not_a_score(self, test):
        with pytest.raises(HarnessError, match="cannot be run"):
            grade(ADD, test=test)


def eventually(condition):
    for _ in range(1500):
        if result := condition():
            return result
        time.sleep(0.02)
    pytest.fail("the condition never held")


def named(name, processes):
    with contextlib.suppress(psutil.NoSuchProcess):
        return next((process for process in processes if process.name() == name), None)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_without_bubblewrap_only_the_flag_lets_programs_run(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"install bubblewrap.*--unsafe_no_sandbox"):
        check_sandbox()
    with pytest.raises(HarnessError, match="--unsafe_no_sandbox"):
        grade_add(ADD)
    assert grade_add(MULTIPLY, sandbox=False) == 2 / 4
    assert grade(SCRIPT, SUMS, sandbox=False) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_a_bubblewrap_that_cannot_run_is_quoted(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"No permissions.*user namespaces.*--unsafe_no_sandbox"):
        check_sandbox()


def crossed(value):
    return wire.decode(json.loads(json.dumps(wire.encode(value, id))), str)


ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@pytest.mark.slow
@given(
    st.recursive(
        ATOMS,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_plain_values_cross_unchanged(value):
    assert repr(crossed(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        {(1, 2)},
        frozenset("a"),
        deque([1]),
        1j,
        range(3),
        Fraction(1, 3),
        Decimal("0.1"),
        Counter("aa"),
    ],
)
def test_standard_library_values_cross_as_equals(value):
    assert crossed(value) == value


def test_the_grader_imports_nothing_heavy():
    code = f"import sys, {grade.__module__}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"apache_beam", "pyarrow", "numpy", "torch"} & set(loaded)
