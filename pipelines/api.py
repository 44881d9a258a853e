"""rollsift as Python calls. The command is built on them.

The keyword arguments are spelled out, so that editors and notebooks complete them. A test holds
them equal to the flags.
"""

import contextlib
import gc
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Never, Protocol, TextIO

from rollsift.errors import UserError
from rollsift.pipelines.arguments import job_of
from rollsift.pipelines.job import PROMPTS, RUN, Job
from rollsift.pipelines.quiet import quiet_beam
from rollsift.redaction import printable, redact
from rollsift.run_state import when_dropped
from rollsift.settings.flags import check
from rollsift.settings.read import Assignments, Paths, Source
from rollsift.settings.score import Rewards
from rollsift.settings.sources import Sources

if TYPE_CHECKING:
    from rollsift.pipelines.result import Result


class _PipelineOptions(Protocol):
    """Beam's `PipelineOptions`, as a type that needs no import of Beam."""

    def get_all_options(self) -> dict[str, Any]: ...


BeamOptions = Mapping[str, Any] | Sequence[str] | _PipelineOptions


def run(
    *,
    rollouts: Source | None = None,
    prompts: Source | None = None,
    sources: Sources | None = None,
    history: Source | Sequence[Source] | None = None,
    output: str | os.PathLike[str] | None = None,
    resume: bool | None = None,
    reuse: Paths | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
    prompt_field: str | None = None,
    response_field: str | None = None,
    response_turns: Literal["last", "all"] | None = None,
    prompt_id_field: str | None = None,
    ground_truth_field: str | None = None,
    data_source_field: str | None = None,
    extra_info_field: str | None = None,
    set: Assignments | None = None,
    prompt_template: str | None = None,
    clarity_field: str | None = None,
    aesthetic_field: str | None = None,
    min_clarity: float | None = None,
    min_aesthetic: float | None = None,
    min: Mapping[str, float | str] | None = None,
    max: Mapping[str, float | str] | None = None,
    encoding: str | None = None,
    pad_token_id: int | None = None,
    where: str | Sequence[str] | None = None,
    exclude: Paths | None = None,
    near_dedupe: float | None = None,
    max_per: Mapping[str, int] | None = None,
    best_by: str | None = None,
    dedupe: bool | None = None,
    shuffle: bool | None = None,
    seed: int | None = None,
    num_prompts: int | None = None,
    tokenizer: str | None = None,
    max_prompt_length: int | None = None,
    truncation: Literal["delete", "left", "right"] | None = None,
    keep_response: bool | None = None,
    max_resample_rounds: int | None = None,
    generator: str | None = None,
    generator_model: str | None = None,
    generator_kwargs: Mapping[str, Any] | None = None,
    system_prompt: str | None = None,
    num_generations: int | None = None,
    early_stop: float | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    raw_prompts: bool | None = None,
    max_rounds: int | None = None,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    http_concurrency: int | None = None,
    group_by: str | Sequence[str] | None = None,
    group_size: int | None = None,
    sample: int | None = None,
    reward: Rewards | None = None,
    reward_weights: Sequence[float] | Mapping[str, float] | None = None,
    reward_kwargs: Mapping[str, Any] | None = None,
    source_reward: Mapping[str, str] | None = None,
    format_pattern: str | None = None,
    code_timeout: float | None = None,
    unsafe_no_sandbox: bool | None = None,
    overlong_limit: int | None = None,
    overlong_buffer: int | None = None,
    overlong_factor: float | None = None,
    timeout: float | None = None,
    num_processes: int | None = None,
    reward_memory: str | int | None = None,
    on_failure: float | Literal["reject"] | None = None,
    max_failure_rate: float | None = None,
    num_examine: int | None = None,
    estimator: str | None = None,
    global_std: bool | None = None,
    clip: float | None = None,
    test_size: float | None = None,
    split_by: str | None = None,
    filter_metric: str | None = None,
    min_std: float | None = None,
    keep_uniform: bool | None = None,
    min_mean: float | None = None,
    max_mean: float | None = None,
    min_pass_rate: float | None = None,
    max_pass_rate: float | None = None,
    target_groups: int | None = None,
    mix: str | Mapping[str, Mapping[Any, float]] | None = None,
    order_by: str | Sequence[str] | None = None,
    k: int | Literal["all"] | None = None,
    top_k: int | None = None,
    bottom_k: int | None = None,
    num_shards: int | None = None,
    output_format: Literal["parquet", "jsonl"] | None = None,
    keep_order: bool | None = None,
    rejects: Literal["rows", "counts", "full"] | None = None,
    overwrite: bool | None = None,
    export: str | Sequence[str] | None = None,
    sft_min_reward: float | None = None,
    sft_per_prompt: int | None = None,
    dpo_min_margin: float | None = None,
    kto_threshold: float | None = None,
    config: str | os.PathLike[str] | None = None,
    pipeline_options: BeamOptions | None = None,
    **unknown: Never,
) -> "Result":
    """Scores, filters and selects rollouts, or generates them first, as `rollsift run` does.

    Each flag of `rollsift run --help` is an argument of the same name. None leaves it at its
    default, a repeated flag is a list, and `FIELD=X` is a dict.

    Args:
        rollouts: files, folders or globs, local or any fsspec URL; a pandas or polars frame, an
            Arrow table, a `datasets.Dataset` or a list of dicts; or an earlier `Result`.
        prompts: likewise. They are joined to the rollouts, or given to the `generator`.
        sources: named inputs, as `{name: {"prompts": ..., "set": ..., "where": ...}}`.
        history: a trainer's dumps or an earlier run, as `rollouts`; or a list, the latest last.
        set: columns by name, each as SQL or as a function of the row's columns.
        output: the output folder. Without it, a temporary one lives as long as the result.
        resume: take what a stopped run has saved in `output`, or return this job's finished run.
        reuse: earlier results or their folders, whose rollouts and scores are not paid for again.
        reward: a function, a text such as "math", a list of them, or a dict of them by name.
        config: a YAML file of flags. The arguments win over it.
        pipeline_options: Beam's, as a dict, a list of flags, or a `PipelineOptions`.

    Raises:
        UserError: for bad arguments or bad input.
        RunError: if the run cannot be completed. With an `output`, `resume=True` goes on.

    Example:
        result = rollsift.run(rollouts=frame, reward=lambda response: len(response) < 200, k=1)
        result.data.to_table().to_pandas()
    """
    return _call(RUN, **locals())


def prompts(
    *,
    prompts: Source | None = None,
    sources: Sources | None = None,
    history: Source | Sequence[Source] | None = None,
    output: str | os.PathLike[str] | None = None,
    resume: bool | None = None,
    reuse: Paths | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
    prompt_field: str | None = None,
    prompt_id_field: str | None = None,
    ground_truth_field: str | None = None,
    data_source_field: str | None = None,
    extra_info_field: str | None = None,
    set: Assignments | None = None,
    prompt_template: str | None = None,
    clarity_field: str | None = None,
    aesthetic_field: str | None = None,
    min_clarity: float | None = None,
    min_aesthetic: float | None = None,
    min: Mapping[str, float | str] | None = None,
    max: Mapping[str, float | str] | None = None,
    encoding: str | None = None,
    where: str | Sequence[str] | None = None,
    exclude: Paths | None = None,
    near_dedupe: float | None = None,
    max_per: Mapping[str, int] | None = None,
    best_by: str | None = None,
    dedupe: bool | None = None,
    shuffle: bool | None = None,
    seed: int | None = None,
    num_prompts: int | None = None,
    tokenizer: str | None = None,
    max_prompt_length: int | None = None,
    truncation: Literal["delete", "left", "right"] | None = None,
    keep_response: bool | None = None,
    max_resample_rounds: int | None = None,
    mix: str | Mapping[str, Mapping[Any, float]] | None = None,
    order_by: str | Sequence[str] | None = None,
    sample: int | None = None,
    test_size: float | None = None,
    split_by: str | None = None,
    num_shards: int | None = None,
    output_format: Literal["parquet", "jsonl"] | None = None,
    keep_order: bool | None = None,
    rejects: Literal["rows", "counts", "full"] | None = None,
    overwrite: bool | None = None,
    export: str | Sequence[str] | None = None,
    http_concurrency: int | None = None,
    timeout: float | None = None,
    num_processes: int | None = None,
    reward_memory: str | int | None = None,
    max_failure_rate: float | None = None,
    config: str | os.PathLike[str] | None = None,
    pipeline_options: BeamOptions | None = None,
    **unknown: Never,
) -> "Result":
    """Filters, samples and encodes prompts alone, as `rollsift prompts` does.

    Each flag of `rollsift prompts --help` is an argument, given as to `run`.

    Args:
        prompts: any source that `run` takes.
        output: the output folder. Without it, a temporary one lives as long as the result.

    Example:
        rollsift.prompts(prompts="koala/*.csv", min={"aesthetic_score": 4.5}, dedupe=True)
    """
    return _call(PROMPTS, **locals())


def load(folder: str | os.PathLike[str]) -> "Result":
    """Opens a finished run.

    Args:
        folder: its output folder, local or any fsspec URL.

    Example:
        rollsift.load("out/run").rejects.to_table()["reason"].value_counts()
    """
    from rollsift.pipelines.result import Result
    from rollsift.storage.manifest_file import MANIFEST, read_manifest
    from rollsift.storage.paths import StoragePath

    check(
        isinstance(folder, str | os.PathLike), f"load takes a path, not a {type(folder).__name__}"
    )
    place = StoragePath.of(folder)
    if not (manifest := read_manifest(place)):
        lacks = f"it has no {MANIFEST} of rollsift's" if place.exists() else "it does not exist"
        raise UserError(f"{place} holds no finished run: {lacks}")
    return Result(os.fspath(folder), manifest)


def execute(job: Job, stderr: TextIO) -> "Result":
    """Runs a job, and returns its result. Progress and notes go to `stderr`."""
    with quiet_beam():
        with _without_collecting():
            from rollsift.pipelines.launch import launch  # Beam takes a second to import
            from rollsift.pipelines.result import Result

        return Result(job.files.output, launch(job, stderr) or {})


def _call(command: str, /, unknown: Mapping[str, Any], **arguments: Any) -> "Result":
    job = job_of(command, {**arguments, **unknown})
    if job.files.output:
        result = execute(job, sys.stderr)
    else:
        folder = tempfile.mkdtemp(prefix="rollsift-")
        remove = partial(shutil.rmtree, folder, ignore_errors=True)
        try:
            result = execute(replace(job, files=replace(job.files, output=folder)), sys.stderr)
        except BaseException as error:
            if os.path.isdir(os.path.join(folder, "cache")):
                error.add_note(f"Until Python exits, reuse={folder!r} takes the work so far.")
                when_dropped(_call, remove)  # a function, which lasts as long as the process
            else:
                remove()
            raise
        when_dropped(result, remove)
    for warning in result.manifest.get("warnings", ()):
        warnings.warn(printable(redact(warning)), stacklevel=3)
    return result


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Pauses the garbage collector, since imports make many objects and no garbage."""
    pauses = gc.isenabled() and "apache_beam" not in sys.modules
    if pauses:
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()
