"""`rollsift compare`. Dumps are run first, and the rest is SQL over the two runs' scores."""

import contextlib
import os
import re
import socket
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rollsift.pipelines.api import load, run
from rollsift.pipelines.arguments import job_of
from rollsift.pipelines.job import RUN, Job
from rollsift.redaction import redact
from rollsift.settings.flags import check
from rollsift.settings.read import Source

if TYPE_CHECKING:
    from rollsift.pipelines.result import Result
    from rollsift.report.comparison.sides import Choice
    from rollsift.viewer.server import Viewer


class Comparison:
    """What `compare` found. It prints as the command does.

    Attributes:
        figures: all that `--json` prints.
        metrics: by name, each with `a`, `b`, `difference`, `low`, `high` and `beyond_chance`.
        flips: how many were `gained` and `lost`: prompts that moved beyond chance, or for the same
            responses rollouts. `figures["by_prompt"]` counts every prompt that is higher or lower.

    Example:
        found = rollsift.compare("out/run@100", "out/run@200")
        found.metrics["pass@1"]["beyond_chance"]
    """

    def __init__(self, results: list["Result"], choices: list["Choice"], stays_open: bool) -> None:
        from rollsift.report.comparison.findings import Findings

        self._results, self._choices = results, choices
        with contextlib.ExitStack() as stack:
            self._changes = self._open(stack)
            self._findings = Findings(self._changes)
            # A notebook may hold many comparisons, and few of them are viewed.
            self._open_files = stack.pop_all() if stays_open else None
        self.figures = self._findings.figures()
        self.metrics: dict[str, dict[str, Any]] = self.figures["metrics"]
        self.flips: dict[str, int] = self.figures["flips"]

    def view(self, port: int = 0) -> str:
        """Serves the two side by side until this process ends, and returns the address.

        Args:
            port: on loopback. By default it is any free one.
        """
        from rollsift.viewer.server import listen

        return self._serve(listen(port)).address

    def __repr__(self) -> str:
        from rollsift.viewer.group_texts import gists

        return self._findings.text(gists)

    def _open(self, stack: contextlib.ExitStack) -> Any:
        from rollsift.report.comparison.changes import Changes
        from rollsift.report.comparison.pairing import Pairing
        from rollsift.report.comparison.sides import opened

        return Changes(Pairing(*stack.enter_context(opened(*self._choices))))

    def _serve(self, listening: socket.socket) -> "Viewer":
        from rollsift.viewer.comparison_pages import serve

        runs = [result._inside() for result in self._results]
        if not self._open_files:
            with contextlib.ExitStack() as stack:
                self._changes = self._open(stack)
                self._open_files = stack.pop_all()
        return serve(runs, self._findings, self._changes, listening, self._open_files)


def compare(a: Source, b: Source, **flags: Any) -> Comparison:
    """Tells whether B is better than A, and on which prompts, as `rollsift compare` does.

    Args:
        a: a run's folder or `Result`, or any rollouts that `run` takes. "PATH@STEP" is one step.
        b: the same for the other side.
        flags: arguments of `run`, for the sides that are not runs yet.

    Example:
        print(rollsift.compare("base.jsonl", "tuned.jsonl", reward="math"))
    """
    from rollsift.output.run_warnings import ONE_ROLLOUT_EACH

    def run_dumps(dumps: Source, folder: str) -> "Result":
        given: dict[str, Any] = flags | {"rollouts": dumps}
        if output := (job := job_of(RUN, given)).files.output:
            given["output"] = os.path.join(output, folder)
        with warnings.catch_warnings():  # a comparison has no use for advantages
            warnings.filterwarnings("ignore", re.escape(ONE_ROLLOUT_EACH))
            return run(**given | keeping_everything(job))

    return comparison_of(a, b, run_dumps, next(iter(flags), ""))


def keeping_everything(job: Job) -> dict[str, Any]:
    """Returns the arguments with which dumps lose no rollout, unless the job asks for that."""
    has_ends = (job.select.k, job.select.top_k, job.select.bottom_k) != (None, None, None)
    return ({} if has_ends else {"k": "all"}) | (
        {} if job.filter.min_std else {"keep_uniform": True}
    )


def comparison_of(
    a: Source,
    b: Source,
    run_dumps: Callable[[Any, str], "Result"],
    first_flag: str,
    stays_open: bool = False,
) -> Comparison:
    """Compares two sides, after making a run of each that is a dump.

    `run_dumps` gets a side's source, and a name for its folder.
    """
    from rollsift.pipelines.result import Result
    from rollsift.report.comparison.sides import Choice
    from rollsift.storage.manifest_file import read_manifest
    from rollsift.storage.paths import StoragePath

    def as_run(source: Any) -> Result | None:
        if isinstance(source, Result):
            return source
        return (
            load(source)
            if isinstance(source, str) and read_manifest(StoragePath.of(source))
            else None
        )

    sources, steps = zip(_split_step(a), _split_step(b), strict=True)
    runs = list(map(as_run, sources))
    check(not (first_flag and all(runs)), f"both sides are finished runs, and take no {first_flag}")
    first = runs[0] or run_dumps(sources[0], "a")
    is_one_source = all(isinstance(each, str) for each in sources) and sources[0] == sources[1]
    results = [first, runs[1] or (first if is_one_source else run_dumps(sources[1], "b"))]
    choices = [
        Choice(_title(source), result._folder(), result.manifest, step, is_dump=not given)
        for source, result, step, given in zip(sources, results, steps, runs, strict=True)
    ]
    return Comparison(results, choices, stays_open)


def _split_step(side: Any) -> tuple[Any, int | None]:
    """Splits PATH@STEP into its path and its step.

    A path that exists as it is written, such as that of a folder `pass@8`, names no step.
    """
    from rollsift.pipelines.result import Result
    from rollsift.storage.paths import StoragePath

    if isinstance(side, Result) or not isinstance(side, str | os.PathLike):
        return side, None
    found = re.fullmatch(r"(?s)(.+)@(-?[0-9]{1,18})", path := os.fspath(side))
    return (
        (found[1], int(found[2])) if found and not StoragePath.of(path).exists() else (path, None)
    )


def _title(source: Any) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return redact(os.fspath(source)) if is_path else f"the {type(source).__name__} of rollouts"
