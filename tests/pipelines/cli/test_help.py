"""--help shows what most jobs need, and its topics show the rest."""

import inspect
import re

import pytest

import rollsift
from rollsift.pipelines.cli import main
from tests import flags_page


@pytest.fixture
def helped(capsys):
    def printed(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        assert ended.value.code == 0
        return capsys.readouterr().out

    return printed


def flags_in(text):
    return re.findall(r"(?m)^  --(\w+)", text)


@pytest.mark.parametrize("command", ["run", "prompts", "audit"])
def test_help_is_short_and_each_argument_is_under_one_of_its_topics(helped, command):
    first = helped(f"{command} --help")
    assert 4 < len(flags_in(first)) < 15
    *topics, last = re.findall(r"(?m)^  (\w+)", first.partition("--help TOPIC:")[2])
    listed = [flag for topic in topics for flag in flags_in(helped(f"{command} --help {topic}"))]
    assert listed == flags_in(helped(f"{command} --help {last}"))
    assert len(listed) == len(set(listed))
    parameters = inspect.signature(getattr(rollsift, command)).parameters.values()
    named = {each.name for each in parameters if each.kind != each.VAR_KEYWORD}
    assert named - set(listed) <= {"pipeline_options", "caption_field"}


def test_a_topic_gives_defaults_and_is_found_by_a_flag_or_without_the_command(helped):
    rewards = helped("run --help rewards")
    assert re.search(r"--timeout SECONDS .*\(default: 300\)", rewards)
    assert "--dedupe" not in rewards
    for line in ("run --k 1 -h code-timeout", "--help rewards", "view --help rewards"):
        assert helped(line) == rewards


def test_an_unknown_topic_is_bad_usage_that_lists_the_commands_own(capsys):
    assert main(["prompts", "--help", "generation"]) == 2
    assert "The topics are inputs, curation, captions, rewards, output" in capsys.readouterr().err


def test_the_manuals_page_of_flags_is_current():
    assert flags_page.PATH.read_text() == flags_page.text(), "run: python -m tests.flags_page"
