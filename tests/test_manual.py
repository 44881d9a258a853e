"""Runs the examples of the manual as they are written."""

import inspect
import re
import shlex
import subprocess
import sys

import pytest

import rollsift as package
from rollsift import errors, trainer, transforms
from rollsift.pipelines.cli import main
from tests import manual
from tests.generation import openai_server
from tests.rewards.reward_server import serve
from tests.support import ROOT, blocks, datasets_offline

WARNING = "rollsift: warning:"


def marks(command):
    return [pytest.mark.slow] * ("model:" in command)


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        pytest.param(c, marks=marks(c), id=re.search(r"out/(\w+)", c)[1])
        for page in ("rewards.md", "graders.md", "functions.md", "judges.md")
        for c in blocks(page, "sh")
    ],
)
def test_an_example_of_a_reward_gives_the_mean_that_it_states(rollsift, tmp_path, command, request):
    if "--reward code" in command:
        request.getfixturevalue("_sandbox")
    for source in blocks("functions.md", "python"):
        (tmp_path / source.split()[1]).write_text(source)
    with serve() as server, openai_server.serve() as judge:
        judge.say = lambda asked, number: "Verdict: no"
        command = command.replace("http://localhost:8000", judge.address)
        line = command.replace("\\\n", "").replace("http://localhost:5000", server.address)
        _, *words, _, output = shlex.split(line, comments=True)
        manifest = rollsift(*words, output=tmp_path / output).manifest
    assert [about["failures"] for about in manifest["rewards"].values() if about["failures"]] == []
    assert manifest["rollouts"]["kept"]
    for mean in re.findall(r"# mean reward (\S+)", command):
        assert manifest["reward"]["mean"] == pytest.approx(float(mean), abs=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "source"),
    [
        pytest.param(command, source, id=re.findall(r"out/(\w+)", command)[-1])
        for command, source in zip(
            *(blocks("recipes.md", k) for k in ("sh", "python")), strict=True
        )
    ],
)
def test_a_recipe_prints_what_it_states(rollsift, tmp_path, capfd, command, source):
    *before, last = map(shlex.split, command.replace("\\\n", "").splitlines())
    for _, *script in before:
        subprocess.run([sys.executable, *script], check=True)
    _, *words, _, output = last
    with openai_server.serve() as policy:
        policy.say = lambda asked, number: f"Try {number}. A: {17 + number % 2}"
        words = [word.replace("http://localhost:8000", policy.address) for word in words]
        assert rollsift(*words, output=tmp_path / output).manifest["warnings"] == []
    with datasets_offline(tmp_path):
        exec(source, {})
    assert capfd.readouterr().out.splitlines() == re.findall(r"\)  # (.*)", source) != []


def test_the_audit_prints_what_it_shows(tmp_path, capfd):
    (source,), (command,), (shown,) = (blocks("audit.md", k) for k in ("python", "sh", "text"))
    (tmp_path / source.split()[1]).write_text(source)
    assert main(shlex.split(command)[1:]) == 1
    assert capfd.readouterr().out.startswith(shown)


def test_the_readme_prints_what_it_shows_and_its_run_can_be_looked_into(capfd):
    command, shown = re.findall(r"(?s)```\w+\n(.*?)```", (ROOT / "README.md").read_text())[:2]
    subprocess.run([sys.executable, "examples/make_dumps.py", "dumps"], check=True)
    run, show = blocks("looking.md", "sh")[1].splitlines()
    assert (run, main(shlex.split(run)[1:])) == (command.strip(), 0)
    printed = "".join(capfd.readouterr())
    assert all(part in printed for part in shown.split("…\n"))
    assert main(shlex.split(show)[1:]) == 0
    assert "Rollout 2-1-0: reward" in capfd.readouterr().out


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else [""]
            slugs = [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
            assert anchor in slugs, (page, target, anchor)


def slow_if_it_needs_a_model_or_a_server(page):
    code = "".join(example.source for example in manual.examples_of(page))
    needs = re.search(rf"model:\w+/|--tokenizer|import torch|rollsift view|{manual.SERVER}", code)
    return pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * bool(needs))


@pytest.mark.parametrize("page", [*map(slow_if_it_needs_a_model_or_a_server, manual.PAGES)])
def test_a_page_prints_what_it_shows_and_no_other_warning(page, request, capfd):
    if "trl_reward(" in page.read_text():
        request.getfixturevalue("_sandbox")
    compared = 0
    for example, printed in manual.run_page(page, capfd.readouterr):
        problem = f"{example.source}\nprinted:\n{printed}"
        assert example.shown is None or example.matches(printed), problem
        assert printed.count(WARNING) == (example.shown or "").count(WARNING), problem
        compared += example.shown is not None
    assert compared


def without_times(text):
    return re.sub(r"(?m)^    time: .*$| in [\d.]+ s$", "", text)


def test_the_tutorial_prints_what_it_shows(capfd):
    page, scope = (ROOT / "docs/tutorial.md").read_text(), {}
    steps = re.findall(r"```(sh|python)\n(.*?)```\n\n```text\n(.*?)```", page, re.S)
    assert len(steps) == 5
    for language, source, shown in steps:
        if language == "sh":
            main(shlex.split(source.replace("\\\n", ""))[1:])
        else:
            exec(source, scope)
        assert without_times("".join(capfd.readouterr())) == without_times(shown)


@pytest.mark.parametrize("page", ["python.md", pytest.param("beam.md", marks=pytest.mark.slow)])
def test_a_page_of_python_prints_what_it_states(page):
    source = "\n".join(blocks(page, "python"))
    with openai_server.serve() as server:
        server.say = lambda asked, number: f"A: {17 + number % 2}"
        script = [sys.executable, "-c", f"address = {server.address!r}\n{source}"]
        printed = subprocess.check_output(script, text=True)
    assert printed.splitlines() == re.findall(r"\)  # (.*)", source) != []


@pytest.mark.parametrize("module", [package, errors, transforms, trainer])
def test_each_public_name_is_in_the_reference_and_describes_its_arguments(module):
    reference = (ROOT / "docs/reference.md").read_text()
    for name in set(getattr(module, "__all__", ["UserError", "RunError"])) - {"errors"}:
        thing = getattr(module, name)
        assert re.search(rf"`{name}[`(]", reference)
        assert "Example:" in thing.__doc__, name
        if module in (transforms, trainer) and name != "Rows":
            arguments = inspect.signature(thing).parameters
            assert [each for each in arguments if f"  {each}: " not in thing.__doc__] == [], name
