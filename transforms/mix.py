"""Keeps prompts or groups in given shares."""

from dataclasses import replace

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import measures
from rollsift.curation.mixing import Mixer
from rollsift.data.deferred import NO_TEXT
from rollsift.settings.curation import MixSettings, SplitSettings
from rollsift.settings.prompts import SampleSettings
from rollsift.transforms.engine.comparing import sort_rows
from rollsift.transforms.engine.passes import with_pass_rates
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, with_lineage, without_statistics
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.split import SplitRows


class MixRows(Stage):
    """Keeps the largest set of prompts, or of whole groups, with given shares of a field's values.

    The others are `over_quota`. Put it after the stages that drop prompts or groups. If the rows
    have a test set, each side gets the shares. Without `mix`, all the rows pass.

    Args:
        settings: the field and its shares, the size, and which rows come first.
        temp_dir: where the rows wait until they have all been counted.

    Example:
        prompts | MixRows(MixSettings(mix="data_source=gsm8k:0.7,mmlu:0.3", num_prompts=1000))
    """

    def __init__(self, settings: MixSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, MixSettings), temp_dir
        self._mixer = Mixer(self._settings) if self._settings.mix else None

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return measures.text_behind(schema, *self._mixer.names) if self._mixer else NO_TEXT

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        if not self._mixer:
            return rows
        if not rows.lineage.settings_of(SplitSettings):
            # Marks the copies of an input's test set. A later split counts the sides that are left.
            marked = rows | SplitRows(SplitSettings(), temp_dir=self._temp_dir)
            lineage = replace(marked.lineage, settings=rows.lineage.settings)
            rows = Rows(marked.batches, rows.accounts, lineage)
        mixer = Mixer(self._settings, is_trial=bool(rows.lineage.settings_of(SampleSettings)))
        rows = with_pass_rates(rows, mixer.names, "--mix", self._temp_dir)
        if earlier := rows.lineage.mix_figures:
            rows = without_statistics(rows, earlier)
        rows = sort_rows(rows, "Mix", self._temp_dir, mixer)
        return with_lineage(rows, self._settings, mix_figures=rows.accounts.statistics[-2])
