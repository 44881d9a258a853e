"""Generates rollouts."""

from collections.abc import Iterator

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import sampling
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.generation.generator import ACTIVITY, Generator
from rollsift.run_state import MONITOR
from rollsift.settings.prompts import GenerateSettings
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Span, Spilled, cut
from rollsift.transforms.encode import ArrangePrompts
from rollsift.transforms.engine.accelerator import run_step_on
from rollsift.transforms.engine.rows import Accounts, Rows, Stage, advance, as_rows, rehearse
from rollsift.transforms.engine.shuffle import TempDir, gather, park, spread, temp_folder
from rollsift.transforms.engine.step import each

_LANE = "prompts"
_TASK = 1 << 18  # bytes of prompts; generating for them takes minutes


class GenerateRollouts(Stage):
    """Makes a group of rollouts for each prompt, ready for ScoreRollouts.

    With a `group_size`, a group in which a generation failed is rejected whole.
    """

    def __init__(
        self, settings: GenerateSettings, *, group_size: int | None = None, temp_dir: TempDir = None
    ) -> None:
        super().__init__()
        self._generator, self._folder = Generator(settings, group_size), temp_folder(temp_dir)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        return (
            as_rows(rows, kind=Kind.PROMPT)
            | ArrangePrompts(self._folder, sampling.own_group_keys)
            | GenerateGroups(self._generator, self._folder)
        )


class GenerateGroups(Stage):
    """Takes arranged prompts, no two of which would share a group."""

    def __init__(self, generator: Generator, folder: StoragePath) -> None:
        super().__init__()
        self._generator, self._folder = generator, folder

    def expand(self, rows: Rows) -> Rows:
        def plan(tally: Tally) -> list[Span]:
            parked = Spilled(tally, _LANE)
            spans = [parked.span(*keys) for keys in cut([parked], parked.bytes // _TASK + 1)]
            MONITOR.expect(ACTIVITY, len(spans))
            return spans

        parked, _ = park(rows.kept, "Park", self._folder, _LANE, sampling.draw_order)
        tasks = spread(gather([parked], "Wait"), "Prompts", plan)
        return generate(tasks, "Generate", self._generator, rows, rows.accounts)


def generate(
    tasks: beam.PCollection, label: str, generator: Generator, like: Rows, accounts: Accounts
) -> Rows:
    """A task is prompts with the columns of `like`, parked or not, or records to pass on."""

    def treat(task: Span | pa.RecordBatch | Outcome) -> Outcome | Iterator[Outcome]:
        if isinstance(task, Outcome):
            return task
        return generator.rollouts(task.load_sorted() if isinstance(task, Span) else task)

    schema = rehearse(like, lambda no_rows: next(generator.rollouts(no_rows)))
    device = "cpu" if generator.settings.is_server else generator.settings.device
    return advance(accounts, run_step_on(device, tasks, label, each(treat)), schema)
