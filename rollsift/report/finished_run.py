"""A finished run, as the parts of the page see it."""

import posixpath
from typing import Any

import numpy as np

from rollsift.data import positions
from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.report.markup import name


class FinishedRun:
    def __init__(self, tally: Tally, manifest: dict[str, Any]) -> None:
        self.tally, self.manifest = tally, manifest
        self.kind = tally.kind_written()
        self._numbering = {kind: tally.numbering(kind) for kind in Kind}
        self._files = {
            kind: _short([f.path for f in sorted(tally.inputs) if f.kind == kind]) for kind in Kind
        }

    def samples(self, key: Any) -> list[Any]:
        return self.tally.figures[key].items if key in self.tally.figures else []

    def place(self, kind: Kind, position: int, item: int = -1) -> str:
        """Where a row is in the input; with an item, where one of its rollouts is."""
        # Generated rollouts have the places of their prompts.
        of = kind if self._files[kind] else Kind.PROMPT
        settled = self._numbering[of].settle_positions(np.array([position], np.uint64))
        file, row = (int(part[0]) for part in positions.file_and_row(settled))
        return self.row(kind, file, row, item)

    def row(self, kind: Kind, file: int, row: int, item: int) -> str:
        files = self._files[kind] or self._files[Kind.PROMPT]
        if file >= len(files):
            return "not from a file"
        generated = not self._files[kind]
        within = ""
        if item > 0 or (generated and item == 0):
            within = f", {'sample' if generated else 'item'} {item}"
        return f"{name(files[file])}, row {row:,}{within}"


def _short(paths: list[str]) -> list[str]:
    """Without the folder that they share."""
    shared = posixpath.commonprefix(paths).rfind("/") + 1
    return [path[shared:] for path in paths]
