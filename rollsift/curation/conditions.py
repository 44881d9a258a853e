"""The conditions of --where, which DuckDB evaluates without access to files or the network."""

import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.data import arrow_types, columns, numeric
from rollsift.data.conversion import as_text
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.segments import Groups
from rollsift.errors import UserError

_ROW, _TABLE = columns.WORKING + "row", "rows"
_SHUT_IN = {
    **dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False),
    **dict.fromkeys(("enable_external_access", "python_enable_replacements"), False),
    "threads": 1,
    "lock_configuration": True,
}
# A condition sees one batch at a time, and a cluster may evaluate it twice.
_BEYOND_A_ROW = ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE")
_BY_CHANCE = ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid")
_THREAD = threading.local()


class Condition:
    """One SQL expression over a row's fields. Raises if it is anything else."""

    def __init__(self, text: str) -> None:
        self.text = text
        tree, bare = (self._parsed(where) for where in (text, "true"))
        nodes = list(_nodes(expression := tree.pop("where_clause")))
        del bare["where_clause"]
        if tree != bare:
            raise self._refusal("it is more than a condition")
        if any(node["class"] in _BEYOND_A_ROW for node in nodes):
            raise self._refusal("a condition looks at one row, with no subquery, window or *")
        if any(node.get("function_name") in _BY_CHANCE for node in nodes):
            raise self._refusal("it would give other rows each time. --sample takes some by chance")
        lambdas = (node["lhs"] for node in nodes if node["class"] == "LAMBDA")
        own = {name for lhs in lambdas for n in _nodes(lhs) for name in n.get("column_names", ())}
        named = [n for n in nodes if n["class"] == "COLUMN_REF" and n["column_names"][0] not in own]
        for node in named:
            node["column_names"] = [".".join(node["column_names"])]
        self.names = list(
            {n["column_names"][0].lower(): n["column_names"][0] for n in named}.values()
        )
        whole = {"statements": [{"node": tree | {"where_clause": expression}}], "error": False}
        (sql,) = self._ask("SELECT json_deserialize_sql(?::JSON)", json.dumps(whole))
        self._query = sql.replace("1", f'"{_ROW}" FROM {_TABLE}', 1)

    def fits(self, schema: pa.Schema) -> bool:
        return all(measures.find(schema, name) for name in self.names)

    def holds_for(self, batch: pa.RecordBatch) -> np.ndarray:
        import duckdb

        flag, holds = f"--where {self.text!r}", np.zeros(batch.num_rows, bool)
        given = {name: _typed(batch, name, flag) for name in self.names}
        connection = _connection()
        connection.register(_TABLE, pa.table(given | {_ROW: np.arange(batch.num_rows)}))
        try:
            holds[connection.sql(self._query).to_arrow_table()[0].to_numpy()] = True
        except duckdb.Error as error:
            kinds = "".join(f"; {n} is {arrow_types.describe(v.type)}" for n, v in given.items())
            raise self._refusal(str(error).partition("\n")[0] + kinds) from None
        finally:
            connection.unregister(_TABLE)
        return holds

    def _parsed(self, where: str) -> dict[str, Any]:
        (text,) = self._ask("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT 1 WHERE {where}")
        if (tree := json.loads(text))["error"]:
            raise self._refusal(tree["error_message"])
        node, *more = (statement["node"] for statement in tree["statements"])
        if more or "where_clause" not in node:
            raise self._refusal("it is more than a condition")
        return node

    def _ask(self, query: str, argument: str) -> tuple[Any, ...]:
        return _connection().execute(query, [argument]).fetchall()[0]

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"--where {self.text!r} cannot be used: {cause}")


def apply_conditions(batch: pa.RecordBatch, conditions: Sequence[Condition], kind: Kind) -> Outcome:
    """A row for which one is null is rejected too."""
    sieve = Sieve(batch, kind)
    for condition in conditions:
        alive, fails = sieve.alive, np.zeros(batch.num_rows, bool)
        # An earlier condition may guard a later one's cast.
        fails[alive] = ~condition.holds_for(batch if alive.all() else batch.filter(alive))
        sieve.reject(fails, Reason.FILTERED_OUT, condition.text)
    return sieve.outcome(Groups(batch) if columns.is_grouped(batch.schema) else None)


def _typed(batch: pa.RecordBatch, name: str, flag: str) -> pa.Array:
    """CSV's text has the type that the file's head shows. A cell that is no number is null."""
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    field = batch.schema.field(path[0]) if path and len(path) == 1 else pa.field(name, values.type)
    seems = (field.metadata or {}).get(columns.SEEMS)
    if arrow_types.is_json(values.type):
        numbers = numeric.as_floats(values)
        return as_text(values) if np.isinf(numbers).any() else pa.array(numbers, from_pandas=True)
    if not arrow_types.is_text(values.type):
        return values
    if not seems:
        is_csv = columns.marked(field, columns.UNTYPED)
        return pc.if_else(pc.equal(values, ""), None, values) if is_csv else values
    if seems == b"number" and pa.int64() not in numeric.types_ruled_out(values):
        return numeric.parse_as(values, pa.int64())
    numbers = numeric.as_floats(values)
    found = pa.array(numbers, mask=~np.isfinite(numbers))
    return found if seems == b"number" else found.cast(pa.bool_())


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for inner in tree.values() if isinstance(tree, dict) else tree if type(tree) is list else ():
        yield from _nodes(inner)


def _connection() -> Any:
    import duckdb  # which most runs do without

    if not hasattr(_THREAD, "connection"):
        _THREAD.connection = duckdb.connect(config=dict(_SHUT_IN))
    return _THREAD.connection
