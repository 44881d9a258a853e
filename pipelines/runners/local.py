"""Chooses a local run's workers: how many, and whether they are threads or processes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions

from rollsift import machine
from rollsift.data import columns, sizes
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.pipelines.job import PROMPTS, Job
from rollsift.pipelines.runners.options import named_in
from rollsift.readers.plan import SourcePlan
from rollsift.rewards.column import default_spec
from rollsift.rewards.parsing import parse_reward
from rollsift.storage.paths import StoragePath
from rollsift.transforms import AddHistory, ReadKoalaPrompts, ReadRollouts
from rollsift.transforms.engine.step import run_of

ALONE, THREADS, PROCESSES = "in_memory", "multi_threading", "multi_processing"

_FEW = 3  # so many workers cost little, whatever the input
_TASKS_FOR_A_WORKER = 64  # a worker's own cost, in the smallest tasks
# Threads wait for the GIL. Processes take a second to start, and two would pass 1 GB together.
_LARGE_INPUT, _MANY_PROCESSES = 2048 * sizes.MB, 4
_MEMORY_FOR_A_PROCESS = 1024 * sizes.MB  # and as much again for a tokenizer's imports
# Another process finds the same files there. It would not in memory://, or in a user's own.
_SHARED_STORES = {"file", "s3", "gs", "abfs", "hf", "http"}


class LocalWorkers(NamedTuple):
    """A local run's workers. The mode is Beam's --direct_running_mode."""

    size: int
    mode: str


def configure_workers(pipeline: beam.Pipeline, job: Job) -> None:
    """Sets the options of a pipeline that has been built, and so knows its input."""
    applied = [part.transform for part in pipeline.transforms_stack[0].parts]
    sources = [each.plan for each in applied if isinstance(each, ReadKoalaPrompts | ReadRollouts)]
    sources += [plan for each in applied if isinstance(each, AddHistory) for plan in each.plans]
    direct = pipeline.options.view_as(DirectOptions)
    given = named_in(job.beam_flags, job.beam_values)
    most = direct.direct_num_workers if "--direct_num_workers" in given else None
    mode = direct.direct_running_mode if "--direct_running_mode" in given else None
    workers = choose(job, sources, most, mode)
    direct.direct_num_workers, direct.direct_running_mode = workers
    if workers.mode == PROCESSES:
        run_of(pipeline).demands.worker_processes = workers.size


def choose(
    job: Job, sources: Sequence[SourcePlan], most: int | None, mode: str | None
) -> LocalWorkers:
    """Chooses the number of workers, and their mode.

    `most` and `mode` are what the user asked for, if anything.
    """
    most, size = most or machine.cores(), sum(source.unpacked_size for source in sources)
    threads = min(most, _for_input(size, sources))
    room = machine.memory() // 2 // (_MEMORY_FOR_A_PROCESS * (2 if job.encode.tokenizer else 1))
    processes = min(most, machine.cores(), size // sizes.RANGE, room)
    if mode:
        return LocalWorkers(max(threads, processes) if mode == PROCESSES else threads, mode)
    if size >= _LARGE_INPUT and processes >= _MANY_PROCESSES and _suits_processes(job, sources):
        return LocalWorkers(processes, PROCESSES)
    return LocalWorkers(threads, THREADS if threads > 1 else ALONE)


def _for_input(size: int, sources: Sequence[SourcePlan]) -> int:
    """Returns how many threads an input of this size is worth.

    Each worker takes a share of the work, and adds a cost that holds the GIL. Their sum is least at
    a square root. Rewards and generators need no more, because all the workers share them, and one
    worker keeps them busy.
    """
    tasks = math.ceil(size / min(sizes.SMALL_BUCKET, sizes.BUCKET, sizes.RANGE))
    waited_for = sum(not file.location.is_local for source in sources for file in source.files)
    return max(1, min(tasks, _FEW), math.isqrt(tasks // _TASKS_FOR_A_WORKER), waited_for)


def _suits_processes(job: Job, sources: Sequence[SourcePlan]) -> bool:
    """Returns whether the job can run in worker processes, and would gain by that.

    Threads share a generator, a GPU and a slow reward's processes, which do the work then.
    """
    places = [file.location for source in sources for file in source.files]
    return (
        all(map(_is_shared, [*places, StoragePath.of(job.files.output)]))
        and not job.generate.generator
        and job.select.device != "cuda"
        and (job.command == PROMPTS or _are_scores_quick(job, sources))
    )


def _is_shared(place: StoragePath) -> bool:
    names = place.fs.protocol
    return not _SHARED_STORES.isdisjoint([names] if isinstance(names, str) else names)


def _are_scores_quick(job: Job, sources: Sequence[SourcePlan]) -> bool:
    rollouts = next(source for source in sources if source.kind == Kind.ROLLOUT)
    specs = [spec for _, spec in job.score.specs()]
    try:
        specs = specs or [default_spec(columns.empty_batch(rollouts.schema))]
    except UserError:  # the prompts then say how to grade
        return False
    return all(isinstance(spec, str) and parse_reward(spec).is_quick for spec in specs)
