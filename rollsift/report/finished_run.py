"""A finished run, as the sections of the page see it."""

import posixpath
from functools import cached_property
from typing import Any

import numpy as np

from rollsift.data import positions
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.media.files import Media, may_open
from rollsift.report.markup import name
from rollsift.report.tables import Tables
from rollsift.report.texts import Texts
from rollsift.rewards.figures import HOSTS_REACHED


class FinishedRun:
    """The whole run's accounts, statistics, tables and quotable text.

    Its `manifest` is set once that has been built, of these.
    """

    def __init__(
        self, accounts: Accounts, statistics: Statistics, tables: Tables, texts: Texts
    ) -> None:
        self.accounts, self.statistics, self.tables, self.texts = (
            accounts,
            statistics,
            tables,
            texts,
        )
        self.manifest: dict[str, Any] = {}
        self.kind = accounts.kind_written()
        self._numbering = {kind: accounts.numbering(kind) for kind in Kind}
        self._files = {kind: _short(accounts.paths(kind)) for kind in Kind}

    @cached_property
    def quotable(self) -> str:
        """The name of a table of the scored rollouts whose text is at hand."""
        self.texts.select(self.tables, "quotable")
        return "quotable"

    def may_open(self, media: Media) -> bool:
        """Returns whether a picture or a clip is local, or on a host that the run has read from."""
        sources = [*(file.path for file in self.accounts.inputs), *self.statistics[HOSTS_REACHED]]
        return bool(media.content) or may_open(media, sources)

    def place(self, kind: Kind, position: int, item: int = -1) -> str:
        """Returns where a row is in the input; with an item, where one of its rollouts is."""
        # Generated rollouts have the places of their prompts.
        of = kind if self._files[kind] else Kind.PROMPT
        settled = self._numbering[of].settle_positions(np.array([position], np.uint64))
        file, row = (int(part[0]) for part in positions.file_and_row(settled))
        return self.row(kind, file, row, item)

    def where(self, rollout_id: str) -> str:
        """Returns where a rollout is in the input, or without the id's last number its row."""
        return self.row(Kind.ROLLOUT, *map(int, rollout_id.split("-")))

    def row(self, kind: Kind, file: int, row: int, item: int = -1) -> str:
        files = self._files[kind] or self._files[Kind.PROMPT]
        if file >= len(files):
            return "not from a file"
        generated = not self._files[kind]
        within = ""
        if item > 0 or (generated and item == 0):
            within = f", {'sample' if generated else 'item'} {item}"
        return f"{name(files[file])}, row {row:,}{within}"


def _short(paths: list[str]) -> list[str]:
    """Returns the paths without the folder that they share."""
    shared = posixpath.commonprefix(paths).rfind("/") + 1
    return [path[shared:] for path in paths]
