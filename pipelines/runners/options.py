"""Checks the flags that go to Beam, and chooses each runner's defaults."""

import argparse
import copy
from collections.abc import Collection, Mapping
from typing import Any

import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
    StandardOptions,
    TestOptions,
    _BeamArgumentParser,
)
from apache_beam.runners import create_runner

from rollsift.errors import UserError
from rollsift.pipelines.runners import dataflow, flink
from rollsift.pipelines.suggestions import suggest
from rollsift.redaction import redact
from rollsift.settings.flags import check
from rollsift.transforms.engine.cluster import DATAFLOW, FLINK, runner_name
from rollsift.transforms.engine.workarounds import LOCAL_RUNNER, CachedOptions

_LOCAL_NAMES = {"direct", "directrunner", "switchingdirectrunner", "fnapi", "fnapirunner"}
_TIME_TO_ANSWER, _LONGER_THAN_ANY_JOB = 20, 100 * 24 * 3600
# Beam learns of these only from the job server, when it submits the job.
_OF_FLINKS_JOB_SERVER = (
    *("--flink_conf_dir", "--execution_mode_for_batch"),
    *("--number_of_execution_retries", "--execution_retry_delay"),
)


def beam_options(
    flags: list[str], our_flags: Collection[str], values: Mapping[str, Any] | None = None
) -> PipelineOptions:
    """Returns Beam's checked options, with the local runner by default.

    `values` are options by their names in Python.
    """
    values = copy.deepcopy(dict(values or {}))  # Beam adds to the lists
    options = CachedOptions(_checked(flags, our_flags, values), **values)
    standard = options.view_as(StandardOptions)
    if (standard.runner or LOCAL_RUNNER).lower() in _LOCAL_NAMES:
        standard.runner = LOCAL_RUNNER
    return options


def prepare_for_cluster(
    options: PipelineOptions, flags: list[str], urls: Collection[str], values: Collection[str] = ()
) -> None:
    """Sets the runner's defaults, and names all that it lacks before Beam does anything."""
    if is_local(options):
        return
    given = named_in(flags, values)
    runner, portable = runner_name(options), options.view_as(PortableOptions)
    lacks: list[str] = []
    if runner == DATAFLOW:
        lacks += dataflow.lacks(options, urls)
    else:
        try:
            create_runner(options.view_as(StandardOptions).runner)
        except (ValueError, ImportError) as error:
            raise UserError(f"Beam refuses its flags: {error}") from None
    if runner == FLINK:
        lacks += flink.lacks(options)
    if runner == "portable" and not portable.job_endpoint:
        lacks.append("--job_endpoint HOST:PORT")
    if runner != DATAFLOW and (endpoint := portable.job_endpoint) and not _answers(endpoint):
        lacks.append(f"a --job_endpoint that answers, not {endpoint}")
    if lacks:
        listed = "".join(f"\n  {redact(lack)}" for lack in lacks)
        raise UserError(f"--runner {options.view_as(StandardOptions).runner} needs:{listed}")
    if runner == FLINK:
        flink.choose_defaults(options, given)
    if runner == DATAFLOW:
        dataflow.stage(options, urls)
        return
    # This list would be the only file that workers fetch from the launcher's disk.
    options.view_as(DebugOptions).add_experiment("disable_logging_submission_environment")
    # Beam also puts this limit, five minutes, on the call that follows a Prism job to its end.
    if "--job_server_timeout" not in given:
        portable.job_server_timeout = _LONGER_THAN_ANY_JOB


def named_in(flags: list[str], values: Collection[str]) -> set[str]:
    return {flag.partition("=")[0] for flag in flags} | {f"--{name}" for name in values}


def _answers(endpoint: str) -> bool:
    if endpoint == "embed":
        return True
    with grpc.insecure_channel(endpoint) as channel:
        try:
            grpc.channel_ready_future(channel).result(_TIME_TO_ANSWER)
        except grpc.FutureTimeoutError:
            return False
    return True


def is_dry_run(options: PipelineOptions) -> bool:
    return runner_name(options) == DATAFLOW and bool(options.view_as(TestOptions).dry_run)


def saved_as(options: PipelineOptions) -> str | None:
    """Returns where Beam will write the job, if it is asked to do that instead of running it."""
    if runner_name(options) == DATAFLOW:
        return options.view_as(GoogleCloudOptions).template_location
    return None if is_local(options) else options.view_as(PortableOptions).output_executable_path


def is_local(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == LOCAL_RUNNER


def _checked(flags: list[str], our_flags: Collection[str], values: Mapping[str, Any]) -> list[str]:
    """Returns Beam's flags, or raises for an unknown flag or a bad value.

    Beam itself passes over a flag that it does not know, and exits on a bad value.
    """
    parser = _BeamArgumentParser(
        conflict_handler="resolve", allow_abbrev=False, exit_on_error=False
    )
    for kind in PipelineOptions.__subclasses__():
        kind._add_argparse_args(parser)
    for name in _OF_FLINKS_JOB_SERVER:
        parser.add_argument(name)
    actions = parser._option_string_actions
    known = {action.dest: action.type for action in actions.values()}
    for name in values.keys() - known:
        check(
            name not in our_flags, f"{name} is an argument of its own, and none of pipeline_options"
        )
        raise UserError(f"Beam has no option {name}.{suggest(name, our_flags, known)}")
    for name, value in values.items():
        is_amiss = known[name] in (int, float) and isinstance(value, str)
        check(not is_amiss, f"Beam's {name} is a number, and not the text {value!r}")
    checked = []
    for flag in flags:
        name, _, value = flag.partition("=")
        if name.startswith("--") and name not in actions:
            advice = suggest(name[2:], our_flags, [each.lstrip("-") for each in actions], "--")
            raise UserError(f"there is no flag {name}.{advice}")
        # A --config file gives a switch as true or false.
        is_switch = name in actions and actions[name].nargs == 0
        if not (is_switch and value == "false"):
            checked.append(name if is_switch and value == "true" else flag)
    try:
        _, stray = parser.parse_known_args(checked)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    if stray:
        raise UserError(
            f"{redact(stray[0])!r} belongs to no flag. Several sources are joined with commas, "
            "and a glob is put in quotes"
        )
    return checked
