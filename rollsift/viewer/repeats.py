"""The link from a near-duplicate to the row that it repeats."""

import re

from rollsift.data import ledger
from rollsift.data.reasons import Kind, Reason
from rollsift.report.markup import Content, el, note
from rollsift.viewer.layout import Layout
from rollsift.viewer.rows import Row

_REPEATS = re.compile(r"% like row ([\d,]+) of (.+)", re.DOTALL)  # in a near-duplicate's detail


class Repeats(Layout):
    """Draws that link, for a page that has the row's card."""

    def of(self, row: Row) -> Content:
        """Returns the link, or nothing for a row of another kind."""
        found = _REPEATS.search(row.listed.get(ledger.DETAIL) or "")
        if row.listed.get(ledger.REASON) != Reason.NEAR_DUPLICATE or not found:
            return None
        paths = self.paths(kind := Kind(row.listed[ledger.KIND]))
        if found[2] not in paths:
            return None
        file, number = paths.index(found[2]), found[1].replace(",", "")
        address = self._link("rows", file=file, row=number)
        if kind == Kind.ROLLOUT:
            address = self._link("groups", q=f"{file}-{number}-0")
        return note(el("a", "Open the row that it repeats", href=address))

    def paths(self, kind: Kind) -> list[str]:
        """Returns the input files, by their rank."""
        return [file["path"] for file in self._run.manifest["inputs"] if file["kind"] == kind]
