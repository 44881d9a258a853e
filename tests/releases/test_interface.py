"""The flags, public names and members that a release's manual showed still work."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from rollsift.errors import UserError
from rollsift.pipelines.cli.arguments import parse_job, parse_looking

# Each has its upgrade step in CHANGELOG.md.
CHANGED_DEFAULTS = {"response_turns": None, "code_timeout": None}
REMOVED_ARGUMENTS = {"defer_text"}


def pinned(part):
    return [
        pytest.param(name, about, id=f"{file.parent.name}-{name}")
        for file in sorted(Path(__file__).parent.glob("*/interface.json"))
        for name, about in json.loads(file.read_text())[part].items()
    ]


@pytest.mark.parametrize(("command", "flags"), pinned("flags"))
def test_every_flag_keeps_its_name_and_its_default(command, flags):
    defaults = json.loads(json.dumps(parse_job([command]).config()))
    released = {name: CHANGED_DEFAULTS.get(name, flag["default"]) for name, flag in flags.items()}
    assert {name: defaults[name] for name in flags} == released
    for name, flag in flags.items():
        for spelling in filter(None, (name, flag.get("alias"))):
            wrong = [f"--{spelling}", "--seed=1"] if flag["takes_value"] else [f"--{spelling}=1"]
            complaint = "expected one argument" if flag["takes_value"] else "ignored explicit"
            with pytest.raises(UserError, match=complaint):
                parse_job([command, *wrong])


@pytest.mark.parametrize(("name", "signature"), pinned("names"))
def test_every_public_name_keeps_its_arguments(name, signature):
    found = pkgutil.resolve_name(name)
    if signature is None:
        return
    scope = {}
    exec(f"def released{signature.replace('<factory>', '...')}: pass", scope)
    old, new = (inspect.signature(f).parameters for f in (scope["released"], found))
    old = {name: was for name, was in old.items() if name not in REMOVED_ARGUMENTS}
    for was in old.values():
        assert new[was.name].kind == was.kind
        assert CHANGED_DEFAULTS.get(was.name, was.default) in (
            new[was.name].default,
            ...,
            was.empty,
        )
    by_position = [p.name for p in old.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert list(new)[: len(by_position)] == by_position
    assert all(p.default is not p.empty for p in new.values() if p.name not in old)


def test_show_and_view_keep_their_arguments():
    show, _ = parse_looking(["show", "out", "two", "words"])
    view, flags = parse_looking(["view", "out", "--port", "8", "--reward", "math"])
    assert (show.folder, show.query) == ("out", ["two", "words"])
    assert (view.folder, view.port, flags) == ("out", 8, ["--reward=math"])
