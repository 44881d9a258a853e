"""A user's function of a row's columns, for --set. It runs where a reward does."""

import json
from dataclasses import fields, replace
from typing import Any

from rollsift.rewards.function.calling import UsersFunction
from rollsift.rewards.function.reward import Function, PickledFunction
from rollsift.rewards.function.shipping import homes_of_imports
from rollsift.rewards.results import plain
from rollsift.rewards.reward import COLUMN, EVERY_COLUMN, Caller, Needs, Setup
from rollsift.settings.flags import check

VALUE = "value"  # the entry that holds what it returned, as JSON
_ROW = "row"  # the parameter that takes all the columns as a dict


class ColumnFunction(Function):
    """A function of --set.

    Its parameters name the columns that it takes. `row` and `**columns` take them all.
    """

    def load(self, setup: Setup) -> Caller:
        here = replace(self, target=setup.shipped.target(self.target)) if setup.shipped else self
        function = UsersFunction(here.find(), here, setup.own_device, ("prompt", "response", _ROW))
        names, takes_row = [n for n in function.names if n != _ROW], _ROW in function.names
        every = [EVERY_COLUMN] * (takes_row or function.takes_any)
        check(
            (names or every) and function.fits(**dict.fromkeys(function.names, "")),
            f"{self} takes {function.signature}. Name each parameter as a column, or take `row`",
        )

        def call(values: dict[str, Any]) -> dict[str, Any]:
            row = {name.removeprefix(COLUMN): value for name, value in values.items()}
            given = {name: value for name, value in row.items() if function.takes(name)}
            value = function(**given | ({_ROW: row} if takes_row else {}))
            return {"score": 0.0, VALUE: json.dumps(plain(value))}

        needs = Needs(
            (*every, *(COLUMN + name for name in names)),
            required=tuple(name for name in function.unfilled if name != _ROW),
            homes=homes_of_imports(self.target) if setup.check_only else (),
            awaits=function.awaits,
            on_device=bool(function.device),
        )
        return Caller(needs, call)


class _Pickled(ColumnFunction, PickledFunction):
    """A function of --set that is sent whole."""


def of_columns(function: Function) -> ColumnFunction:
    kind = _Pickled if isinstance(function, PickledFunction) else ColumnFunction
    return kind(**{each.name: getattr(function, each.name) for each in fields(function)})
