"""Chooses the rows of the exports, and parks them for the writer."""

from functools import partial

from rollsift.output.exports.accounts import export_batch, export_named, export_order
from rollsift.output.exports.choosing import Context
from rollsift.output.folder import OutputFolder
from rollsift.transforms.engine.rows import Accounts, Rows, Stage, rehearse
from rollsift.transforms.engine.shuffle import park


class _Export(Stage):
    after_filter: bool

    def __init__(self, context: Context, folder: OutputFolder) -> None:
        super().__init__()
        self._context, self._folder = context, folder

    def expand(self, rows: Rows) -> Rows:
        wanted = self._context.settings.export
        names = [name for name in wanted if export_named(name).after_filter == self.after_filter]
        accounts, work = rows.accounts, self._folder.work
        for name in names:
            self._folder.check_exportable(name)
            choose = partial(export_batch, name=name, context=self._context)
            rehearse(rows, choose)
            parked, _ = park(rows.kept, name, work, name, export_order, choose, len(names))
            accounts = accounts.plus(Accounts(tallies=(parked,)))
        return Rows(rows.kept, accounts)


class ExportRollouts(_Export):
    """Sees every scored rollout."""

    after_filter = False


class ExportPrompts(_Export):
    """Sees the groups that passed the filter."""

    after_filter = True
