"""The kinds of reward, the formats, the exports and the report's sections: one row for each.

A row names a class, which is imported on first use, so that --help and the reward processes
start without Arrow.
"""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

# Subclasses of rewards.reward.Reward, by how --reward names them: a word, or a prefix to a colon.
# Anything else is a user's function.
REWARDS = {
    "math": "rewards.maths.reward:Math",
    "code": "rewards.programs.reward:Code",
    "choice": "rewards.choice:Choice",
    "exact_match": "rewards.exact_match:ExactMatch",
    "format": "rewards.format:Format",
    "auto": "rewards.auto:Auto",
    "majority": "rewards.maths.majority:Majority",
    "judge:URL": "rewards.judge.reward:Judge",
    "column:FIELD": "rewards.column:Column",
    "vector:FIELD": "rewards.column:Vector",
    "model:NAME": "rewards.models.reward:Model",
    "http://ADDRESS": "rewards.server:Server",
    "https://ADDRESS": "rewards.server:Server",
}

# Subclasses of readers.reader.Reader, by a file's extension.
READERS = {
    ".json": "readers.jsonl.reader:JsonReader",
    ".csv": "readers.csv.reader:CsvReader",
    ".tsv": "readers.csv.reader:CsvReader",
    ".jsonl": "readers.jsonl.reader:JsonLinesReader",
    ".ndjson": "readers.jsonl.reader:JsonLinesReader",
    ".traj": "readers.jsonl.reader:JsonLinesReader",
    ".parquet": "readers.parquet:ParquetReader",
    ".txt": "readers.txt:TxtReader",
    ".tar": "readers.samples.tar:TarReader",
}
SAMPLES_READER = "readers.samples.folder:FolderReader"  # of pictures and clips, with no index

# Subclasses of output.exports.export.ExportFormat, by their name in --export.
EXPORTS = {
    "verl": "output.exports.verl:Verl",
    "sft": "output.exports.sft:Sft",
    "dpo": "output.exports.dpo:Dpo",
    "diffusion_dpo": "output.exports.diffusion_dpo:DiffusionDpo",
    "kto": "output.exports.kto:Kto",
    "flow_grpo": "output.exports.flow_grpo:FlowGrpo",
}

# Subclasses of report.section.Section, by their label, in the order of the page.
SECTIONS = {
    "Alarms": "report.sections.alarms:AlarmsSection",
    "Rows": "report.sections.rows:RowsSection",
    "Steps": "report.sections.steps:StepsSection",
    "Bounds": "report.sections.bounds:BoundsSection",
    "Dropped": "report.sections.similarity:SimilaritySection",
    "Difficulty": "report.sections.difficulty:DifficultySection",
    "Reward": "report.sections.reward:RewardSection",
    "Prompts": "report.sections.prompts:PromptsSection",
    "Samples": "report.sections.samples:SamplesSection",
    "Run": "report.sections.run:RunSection",
}


def resolve(row: str) -> Any:
    return resolve_name(f"rollsift.{row}")


def on_first_use(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Returns a package's `__getattr__`, which finds each name in its module."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve(f"{modules[name]}:{name}")

    return find
