"""Runs the examples of the manual as they are written."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.rewards.reward_server import serve
from tests.support import ROOT, Run, blocks, datasets_offline


def marks(command):
    return [pytest.mark.slow] * ("model:" in command)


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(c, marks=marks(c), id=re.search(r"out/(\w+)", c)[1])
        for c in blocks("rewards.md", "sh")
    ],
)
def test_an_example_of_a_reward_gives_the_mean_that_it_states(rollsift, tmp_path, command, request):
    if "--reward code" in command:
        request.getfixturevalue("_sandbox")
    for source in blocks("rewards.md", "python"):
        (tmp_path / source.split()[1]).write_text(source)
    with serve() as server:
        line = command.replace("\\\n", "").replace("http://localhost:5000", server.address)
        _, *words, _, output = shlex.split(line, comments=True)
        manifest = rollsift(*words, output=tmp_path / output).manifest
    assert [about["failures"] for about in manifest["rewards"].values() if about["failures"]] == []
    assert manifest["rollouts"]["kept"]
    for mean in re.findall(r"# mean reward (\S+)", command):
        assert manifest["reward"]["mean"] == pytest.approx(float(mean), abs=5e-5)


@pytest.mark.parametrize(
    ("command", "source"),
    [
        pytest.param(command, source, id=re.search(r"out/(\w+)", command)[1])
        for command, source in zip(
            *(blocks("recipes.md", k) for k in ("sh", "python")), strict=True
        )
    ],
)
def test_a_recipe_prints_what_it_states(rollsift, tmp_path, capfd, command, source):
    _, *words, _, output = shlex.split(command.replace("\\\n", ""))
    assert rollsift(*words, output=tmp_path / output).manifest["warnings"] == []
    with datasets_offline(tmp_path):
        exec(source, {})
    assert capfd.readouterr().out.splitlines() == re.findall(r"\)  # (.*)", source) != []


@pytest.mark.slow
def test_the_transforms_work_in_a_pipeline_of_ones_own(tmp_path):
    (source,) = blocks("architecture.md", "python")
    subprocess.run([sys.executable, "-c", source], check=True, capture_output=True)
    # Without bounds, six groups meet their prompts, and one of them is uniform.
    assert len(Run(0, "", "", tmp_path / "out/own").data) == 5 * 2
