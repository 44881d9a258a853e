"""The files of tools that keep their fields in places where no usual name finds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from rollsift.data import fields


@dataclass(frozen=True)
class Format:
    """Where a tool's file has things. All names may be dotted."""

    signs: tuple[str, ...] = ()  # the file has all of these
    fields: Mapping[str, str] = field(default_factory=dict)  # ahead of the usual names
    task: tuple[str, ...] = ()  # rollouts that differ in these are of different groups
    requests: bool = False  # the responses are a list for each request, of which there is one
    trajectory: str = ""  # holds the whole chat of an agent
    numbered_folders: bool = False  # a folder's name is the step


# Its simulated user opens each trial in other words, and each domain numbers its tasks from 0.
_TAU_BENCH = Format(
    ("task_id", "traj"), {"prompt_id": "task_id"}, ("info.task.instruction",), trajectory="traj"
)
_FORMATS = (
    Format(  # NeMo Gym
        ("response.output",),
        {"prompt": "responses_create_params.input", "response": "response.output"},
        task=("_ng_task_index",),
    ),
    Format(  # lm-evaluation-harness, which writes each row once for each of a task's filters
        ("doc_id", "resps", "arguments"),
        {"prompt": "arguments.gen_args_0.arg_0", "response": "resps", "ground_truth": "target"},
        task=("doc_id", "filter"),
        requests=True,
    ),
    # verifiers. The `id` of its older files counts rows, and rows of one id may differ in prompt.
    Format(("example_id", "completion", "task"), task=("example_id",)),
    # AReaL writes a task's rollouts into the folder of the newest policy version among them.
    Format(("task_id", "sample_idx", "head_version"), task=("task_id",), numbered_folders=True),
    _TAU_BENCH,
    replace(_TAU_BENCH, signs=("task_id", "trial", "info.task.instruction")),  # after a run
    Format(("messages", "trajectory_format"), trajectory="messages"),  # mini-swe-agent
    Format(("history",), trajectory="history"),  # SWE-agent
)
# Where the instructions are that belong before a prompt, by the prompt's place.
SYSTEM = {
    "messages": "system",
    "conversations": "system",
    "params.messages": "params.system",
    "body.input": "body.instructions",
    "responses_create_params.input": "responses_create_params.instructions",
}


def format_of(schema: pa.Schema) -> Format:
    matches = (each for each in _FORMATS if all(fields.find(schema, name) for name in each.signs))
    return next(matches, Format())
