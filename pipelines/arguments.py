"""Makes a job of what a user gives: flags, keyword arguments, and a --config file.

All three become the texts that the command line would hold, so one parser checks them alike.
"""

import io
import json
import os
import shlex
from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from typing import Any

from rollsift.errors import UserError
from rollsift.pipelines.job import AUDIT, RUN, STAGES, Job, flags_by_name, flags_by_stage
from rollsift.pipelines.suggestions import suggest
from rollsift.settings.flags import Flag, check, json_object
from rollsift.settings.shares import mix_as_text

_ENDS = {"top_k", "bottom_k"}
ALIASES = {flag.alias: name for name, flag in flags_by_name(RUN).items() if flag.alias}


class Texts(list[str]):
    """What follows a flag, each time that it is given."""


class UnknownArgument(UserError, TypeError):
    """A keyword that the call does not have, which Python itself would call a TypeError."""


def job_of(command: str, arguments: Mapping[str, Any]) -> Job:
    """Checks a command's arguments, and returns their job.

    They are the flags by name, `config` and `pipeline_options`. One that is None counts as not
    given.
    """
    given = {ALIASES.get(name, name): v for name, v in arguments.items() if v is not None}
    config, known = given.pop("config", None), flags_by_name(command)
    beam_flags, beam_values = _beams(given.pop("pipeline_options", ()))
    for name in given.keys() - known.keys():
        raise UnknownArgument(_no_such_argument(command, name, known))
    if config is not None:
        check(isinstance(config, str | os.PathLike), "config is the path of a YAML file")
        stored = {ALIASES.get(name, name): v for name, v in read_config(config).items()}
        # --k and the two ends are one choice, which the caller makes whole.
        replaced = _ENDS if "k" in given else {"k"} if _ENDS & given.keys() else set()
        for_beam = {flag.partition("=")[0][2:] for flag in beam_flags} | beam_values.keys()
        for name, texts in stored.items():
            if name in known and name not in replaced:
                given.setdefault(name, Texts(texts if known[name].collect else [",".join(texts)]))
            elif name not in known.keys() | for_beam and command != AUDIT:  # it takes a run's file
                beam_flags += [f"--{name}={text}" for text in texts]
    for name in (flag.partition("=")[0][2:] for flag in beam_flags):
        check(name not in known, f"{name} is an argument of its own, and none of pipeline_options")
        check(
            name not in flags_by_name(RUN),
            f"--{name} is a flag of rollsift run, not of rollsift {command}",
        )
    values = {name: _value(name, known[name], value) for name, value in given.items()}
    stages = flags_by_stage(command)
    settings = {
        stage: kind(**{name: values[name] for name in stages.get(stage, ()) if name in values})
        for stage, kind in STAGES.items()
    }
    if settings["generate"].generator:
        settings["write"] = settings["write"].after_generation()
    return Job(command, beam_flags, beam_values, **settings)


def _no_such_argument(command: str, name: str, known: Collection[str]) -> str:
    if name in flags_by_name(RUN):
        return f"{name} is an argument of rollsift.run, not of rollsift.{command}"
    advice = suggest(name, known) or " Beam's go in pipeline_options."
    return f"rollsift.{command} has no argument {name}.{advice}"


def _beams(options: Any) -> tuple[list[str], dict[str, Any]]:
    """Returns Beam's options as flags, and as values by name."""
    if hasattr(options, "get_all_options"):
        options = options.get_all_options(drop_default=True, retain_unknown_options=True)
    if isinstance(options, Mapping):
        return [], dict(options)
    check(
        isinstance(options, str | list | tuple),
        "pipeline_options is a dict, a list of flags, or Beam's PipelineOptions",
    )
    try:
        return shlex.split(options) if isinstance(options, str) else list(map(str, options)), {}
    except ValueError as error:
        raise UserError(f"pipeline_options cannot be split into flags: {error}") from None


def _value(name: str, flag: Flag, given: Any) -> Any:
    if (flag.takes_objects or flag.parse is json_object) and not isinstance(given, Texts | str):
        return given
    texts = given if isinstance(given, Texts) else _as_texts(name, flag, given)
    if not flag.metavar:
        check(texts[-1] in ("true", "false"), f"{name} is true or false, not {texts[-1]!r}")
        return texts[-1] == "true"
    values = []
    for text in texts:
        try:
            values.append(flag.parse(text))
        except ValueError as wanted:
            shown = "" if flag.secret else f", not {text!r}"
            raise UserError(f"--{name} takes {wanted}{shown}") from None
    return flag.collect(values) if flag.collect else values[-1]


def _as_texts(name: str, flag: Flag, value: Any) -> list[str]:
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's
    if flag.collect and isinstance(value, Mapping):
        return [f"{key}={text}" for key in value for text in _as_texts(name, flag, value[key])]
    is_one = isinstance(value, str | bytes) or len(getattr(value, "shape", ())) == 2  # a frame
    if flag.collect and isinstance(value, Iterable) and not is_one:
        return [text for item in value for text in _as_texts(name, flag, item)]
    check(
        isinstance(value, str | os.PathLike | Real),
        f"{name} takes {flag.metavar or 'True or False'}, and not a {type(value).__name__}",
    )
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    return [str(value).lower() if isinstance(value, bool) else str(value)]


def read_config(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    """Returns each setting of a --config file as the texts that the command line would give."""
    import yaml

    try:
        with open(path, "rb") as file:
            text = io.BytesIO(file.read())  # of a stream, errors quote no line, so no secret
        stored = yaml.safe_load(text) or {}
        text.seek(0)
        tree = yaml.compose(text)
    except OSError as error:
        raise UserError(f"cannot read --config {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:  # the second for a date such as 2024-13-01
        cause = " ".join(str(error).replace('in "<file>", ', "at ").split())
        raise UserError(f"--config {path} is not YAML: {cause}") from None
    check(isinstance(stored, dict), f"--config {path} must hold lines such as 'k: 2'")
    # YAML itself lets the last one win, though a flag such as --reward adds up when repeated.
    names = [_flag_name(key.value) for key, _ in tree.value] if tree and stored else []
    for name in names:
        check(names.count(name) == 1, f"--config {path} sets {name} twice; several go in a [list]")

    for key, node in tree.value if tree and stored else ():
        if _flag_name(key.value) in ("sources", "set"):
            _check_keys_differ(node, f"--config {path}")

    def texts(value: Any) -> list[str]:
        if isinstance(value, dict):
            return [f"{key}={item}" for key, item in value.items()]
        if isinstance(value, list):
            return [text for item in value for text in texts(item)]
        return [str(value).lower() if isinstance(value, bool) else str(value)]

    named = {_flag_name(name): value for name, value in stored.items()}
    for name, flag in flags_by_name(RUN).items():
        if flag.parse is json_object and isinstance(named.get(name), dict):
            named[name] = json.dumps(named[name], default=str)
    if isinstance(named.get("mix"), dict):
        named["mix"] = mix_as_text(named["mix"])
    return {name: texts(value) for name, value in named.items() if value not in (None, [], {})}


def _check_keys_differ(node: Any, where: str) -> None:
    """Refuses a source or a column that is named twice, of which YAML would drop the first."""
    pairs = node.value if node.id == "mapping" else ()
    names = [key.value for key, _ in pairs]
    for key, inner in pairs:
        line = key.start_mark.line + 1
        check(names.count(key.value) == 1, f"{where} has {key.value} twice, first in line {line}")
        if inner.start_mark.index > node.start_mark.index:  # and so is no alias of an earlier one
            _check_keys_differ(inner, where)


def _flag_name(key: object) -> str:
    return str(key).lstrip("-").replace("-", "_")
