"""Reads what an unfinished run of release 0.1.0 saved, which is by the rows' places in the input.

That holds only for the same input and flags, so these are compared first.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.cache.files import KEYS
from rollsift.data import columns, keys
from rollsift.storage.paths import StoragePath

FOLDER = "_tmp/rollsift-saved"
# Flags of the stages up to the scoring that change no saved rollout or score.
_HARMLESS = {
    *("num_processes", "http_concurrency", "device", "max_failure_rate", "num_examine", "sample"),
    *("timeout", "reward_memory", "on_failure", "reward_weights", "max_rounds", "target_groups"),
}
_OLD_DEFAULTS = {"code_timeout": 10}  # which it saved as if they had been given
Input = tuple[str, int, str]  # a file's path, size and mark


def job_in(output: StoragePath, whole: bool) -> dict[str, Any] | None:
    """Returns the job that saved work there, or None.

    Unless `whole`, only if it had --overwrite.
    """
    try:
        job = json.loads((output / FOLDER / "job.json").read())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return job if whole or job["overwrite"] else None


def has_work(output: StoragePath, whole: bool) -> bool:
    saved = (output / FOLDER).children() if job_in(output, whole) else []
    return any(file.name.endswith(".parquet") for file in saved)


def is_same_job(
    job: Mapping[str, Any],
    flags: Mapping[str, Any],
    defaults: Mapping[str, Any],
    inputs: Sequence[Input],
    code: Mapping[str, str] | None,
) -> bool:
    """Returns whether a stage with these flags, inputs and `code` is that of the saved job."""
    then = {name: job["flags"].get(f"--{name}", defaults[name]) for name in flags}
    then |= {name: defaults[name] for name, was in _OLD_DEFAULTS.items() if then.get(name) == was}
    return (
        all(then[name] == flags[name] for name in flags.keys() - _HARMLESS)
        and len(inputs) == len(job["inputs"])
        and all(
            was in (list(now), [*now[:2], ""])  # it kept no mark of a file on the web or the Hub
            for was, now in zip(job["inputs"], inputs, strict=True)
        )
        and (code is None or (job["code"] or {}).items() <= code.items())
    )


def place_keys(position: np.ndarray, item: np.ndarray) -> np.ndarray:
    return np.stack([keys.mix(keys.mix(position) + item.astype(np.uint64)), position], axis=1)


@dataclass(frozen=True)
class SavedWork:
    """The files in `_tmp/rollsift-saved`, as entries of the cache under `place_keys`."""

    output: StoragePath
    has_generator: bool

    def rollouts(self) -> Iterator[pa.RecordBatch]:
        for saved in self._tables("rollouts"):
            seconds = pa.repeat(pa.scalar(0, pa.float32()), saved.num_rows)
            made = saved.select(["text", "ids", "length", "finish_reason"])
            yield _entries(saved, made.append_column("seconds", seconds))

    def scores(self, reward: str) -> Iterator[pa.RecordBatch]:
        # A score does not say which text it was for, so there must be exactly one.
        made = [np.zeros(0, np.uint64), *(each[KEYS[0]].to_numpy() for each in self.rollouts())]
        places, counts = np.unique(np.concatenate(made), return_counts=True)
        for saved in self._tables("scores"):
            saved = saved.filter(
                pc.and_(pc.equal(saved["reward"], reward), saved["failure"].is_null())
            )
            saved = columns.replace(saved, "seconds", saved["seconds"].cast(pa.float32()))
            found = _entries(saved, saved.select(["score", "seconds", "entries"]))
            is_sure = np.isin(found[KEYS[0]].to_numpy(), places[counts == 1])
            yield found.filter(is_sure) if self.has_generator else found

    def _tables(self, kind: str) -> Iterator[pa.RecordBatch]:
        for file in (self.output / FOLDER).children():
            if file.name.endswith(f".{kind}.parquet"):
                try:
                    yield columns.one_batch(pq.ParquetFile(pa.py_buffer(file.read())).read())
                except (pa.ArrowException, OSError):  # it was cut short, and its work is redone
                    continue


def _entries(saved: pa.RecordBatch, values: pa.RecordBatch) -> pa.RecordBatch:
    halves = place_keys(saved["position"].to_numpy(), saved["item"].to_numpy()).T
    return pa.record_batch([*halves, *values.columns], [*KEYS, *values.schema.names])
