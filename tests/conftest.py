import itertools
import os
import shutil

import hypothesis
import pytest

from rollsift.errors import UserError
from rollsift.machine import count_gpus
from rollsift.pipelines.cli import main
from rollsift.rewards.programs.grader import check_sandbox
from tests.support import Run, write_jsonl

# The tests already share the cores, and torch's threads spin while they wait for one.
os.environ.setdefault("OMP_NUM_THREADS", "1")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not count_gpus():
        pytest.skip("there is no GPU")


@pytest.fixture
def rollsift(tmp_path, capfd):
    """Runs the command in this process, and checks its exit status and that it left no litter."""
    numbers = itertools.count()

    def run(*arguments, status=0, output=None):
        folder = output or tmp_path / f"out{next(numbers)}"
        before = {work.name for work in folder.glob("_tmp/rollsift-*")}
        capfd.readouterr()
        found = main([*map(str, arguments), "--output", str(folder)])
        result = Run(found, *capfd.readouterr(), folder)
        assert found == status, result.err
        left = {work.name for work in folder.glob("_tmp/rollsift-*")} - before
        assert not left
        assert status or not (folder / "_tmp").exists()
        return result

    return run


@pytest.fixture
def run(rollsift, tmp_path):
    def on(rows, *flags, **expected):
        return rollsift(
            "run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), *flags, **expected
        )

    return on


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A real tokenizer with one token for each word: <pad> is 0, <eos> 1, and "one" 3."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = "<pad> <eos> <unk> one two three four user assistant"
    inner = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words.split())}, "<unk>"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made = PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>", eos_token="<eos>")
    made.chat_template = (
        "{% for m in messages %}{{ m.role }} {{ m.content }} <eos> {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    folder = tmp_path_factory.mktemp("tokenizer")
    made.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    found = shutil.which("chromium")
    if not found and os.environ.get("CI") != "true":
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture(scope="session")
def _sandbox():
    """CI has installed one, so there its absence is a failure."""
    try:
        check_sandbox()
    except UserError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture
def prompts(rollsift, tmp_path):
    def on(rows, *flags, **expected):
        file = write_jsonl(tmp_path / "p.jsonl", rows)
        return rollsift("prompts", "--prompts", file, *flags, **expected)

    return on
