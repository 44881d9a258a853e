"""Runs transforms in a TestPipeline, and hands their rows back to the test."""

import uuid
from dataclasses import dataclass

import apache_beam as beam
import pyarrow as pa
from apache_beam.testing.test_pipeline import TestPipeline

from rollsift.transforms import Rows

# The local runner's workers are threads of this process, and find this module by its name.
_SEEN = {}


def _collect(element, key):
    _SEEN[key] += element.to_pylist() if isinstance(element, pa.RecordBatch) else [element]


@dataclass
class Seen:
    kept: list
    rejected: list

    def reasons(self):
        return sorted(row["reason"] for row in self.rejected)


def run(build):
    """`build` takes the pipeline, and returns Rows or a PCollection."""
    seen = Seen([], [])
    with TestPipeline("FnApiRunner") as pipeline:
        result = build(pipeline)
        outputs = (result.kept, result.rejected()) if isinstance(result, Rows) else (result,)
        for output, into in zip(outputs, (seen.kept, seen.rejected), strict=False):
            key = uuid.uuid4().hex
            _SEEN[key] = into
            output | key >> beam.Map(_collect, key)
    return seen


def through(transform, *batches):
    """Each batch is a list of dicts."""
    made = [pa.RecordBatch.from_pylist(rows) for rows in batches]
    return run(lambda pipeline: pipeline | beam.Create(made) | transform)


def groups_of(name, **groups):
    """groups_of("reward", a=[1, 0]) gives the responses a0 and a1 in the group a."""
    return [
        {"group_id": group, "response": f"{group}{index}", name: value}
        for group, values in groups.items()
        for index, value in enumerate(values)
    ]
