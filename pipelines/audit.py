"""`rollsift audit`, which needs no pipeline: its few rows are scored in this process's pool."""

import os
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Never

from rollsift.pipelines.arguments import job_of
from rollsift.pipelines.job import AUDIT, Job
from rollsift.settings.flags import check
from rollsift.settings.read import Assignments, Source, is_paths
from rollsift.settings.score import Rewards

if TYPE_CHECKING:
    from rollsift.rewards.audit.findings import Audit

_ROWS = 30


def audit(
    *,
    rollouts: Source | None = None,
    prompt_field: str | None = None,
    response_field: str | None = None,
    response_turns: Literal["last", "all"] | None = None,
    ground_truth_field: str | None = None,
    data_source_field: str | None = None,
    extra_info_field: str | None = None,
    set: Assignments | None = None,
    encoding: str | None = None,
    sample: int | None = None,
    seed: int | None = None,
    reward: Rewards | None = None,
    reward_kwargs: Mapping[str, Any] | None = None,
    source_reward: Mapping[str, str] | None = None,
    tokenizer: str | None = None,
    format_pattern: str | None = None,
    code_timeout: float | None = None,
    unsafe_no_sandbox: bool | None = None,
    http_concurrency: int | None = None,
    timeout: float | None = None,
    num_processes: int | None = None,
    reward_memory: int | str | None = None,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    config: str | os.PathLike[str] | None = None,
    **unknown: Never,
) -> "Audit":
    """Tries whether a reward can be fooled, as `rollsift audit` does.

    Args:
        rollouts: any source that `run` takes.
        reward: a function, a text such as "math", or several, each of which is tried alone.
        sample: how many prompts it is tried on (30).

    Example:
        print(rollsift.audit(rollouts="dumps/", reward=compute_score))
    """
    arguments = dict(locals())
    return audit_of(job_of(AUDIT, arguments.pop("unknown") | arguments))


def audit_of(job: Job) -> "Audit":
    from rollsift.data.reasons import Kind
    from rollsift.readers import frames
    from rollsift.readers.plan import SourcePlan
    from rollsift.readers.sources import list_files
    from rollsift.rewards.audit import rows, trying
    from rollsift.storage.paths import StoragePath

    check(not job.beam_flags, f"rollsift audit has no flag {next(iter(job.beam_flags), '')}")
    check("rollouts" in job.files.given(), "rollsift audit needs --rollouts")
    source = job.files.rollouts
    with tempfile.TemporaryDirectory(prefix="rollsift-") as folder:
        if is_paths(source):
            files = list_files(source, Kind.ROLLOUT)
        else:
            files = [frames.stage(source, Kind.ROLLOUT, StoragePath.of(folder))]
        plan = SourcePlan(files, Kind.ROLLOUT, job.read, joined=False)
        drawn = rows.draw(plan, job.sample.sample or _ROWS, job.sample.seed)
    return trying.audit(drawn, job.score, job.select.device)
