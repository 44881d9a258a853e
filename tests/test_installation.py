"""Installed outside the checkout, in an environment of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import LAST_ANSWER, ROOT, SHARED, Run, write_jsonl, write_reward

pytestmark = pytest.mark.slow
UV = [sys.executable, "-m", "uv", "--quiet"]


def sh(*command, cwd):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


@pytest.fixture
def clone(tmp_path):
    """The working tree, committed."""
    folder = tmp_path / "clone"
    for name in sh("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        sh(*git, *step, cwd=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(tmp_path, clone, origin):
    package = f"git+{clone.as_uri()}"
    if origin == "wheel":
        sh(*UV, "build", "--out-dir", tmp_path / "dist", cwd=clone)  # by way of the sdist
        (package,) = (tmp_path / "dist").glob("*.whl")
    sh(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    sh(*UV, "pip", "install", "--python", "env", package, cwd=tmp_path)
    shutil.rmtree(clone)

    rollouts, expected = SHARED / "data/gsm8k", (660, 353, 706)
    if not SHARED.is_dir():
        rows = [
            {"question": q, "response": f"A: {a}", "answer": "1000"}
            for q in "xy"
            for a in ("1,000", q)
        ]
        rollouts, expected = write_jsonl(tmp_path / "r.jsonl", rows), (2, 2, 4)
    write_reward(tmp_path, LAST_ANSWER)
    flags = ("--reward", "reward.py:compute_score", "--k", 1, "--output", "out")
    sh(tmp_path / "env/bin/rollsift", "run", "--rollouts", rollouts, *flags, cwd=tmp_path)
    manifest = Run(0, "", "", tmp_path / "out").manifest
    assert (
        manifest["groups"]["total"],
        manifest["groups"]["kept"],
        manifest["rollouts"]["kept"],
    ) == expected
    installed = {Path(p).name for p in tmp_path.glob("env/lib/*/site-packages/*")}
    assert "rollsift" in installed
    assert not installed & {"pipelines", "transforms", "tests", "benchmarks"}
    shutil.rmtree(tmp_path / "env")
