"""The SQL expressions of --where, --set and --order_by, evaluated on a batch's fields."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np
import pyarrow as pa

from rollsift.curation import measures, sql
from rollsift.curation.operands import operand
from rollsift.curation.row_types import fallbacks, in_like_rows
from rollsift.curation.subscripts import all_begin, unquoting
from rollsift.curation.uses import Reference, Use, passed_on, references
from rollsift.data import arrow_types, as_written, columns, schemas
from rollsift.data.conversion import from_python, retyped
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.segments import Groups
from rollsift.errors import UserError

VALUE = "value"
_ROW = columns.WORKING + "row"
# A condition sees one batch at a time, and a cluster may evaluate it twice.
_BEYOND_A_ROW = ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE")
_BY_CHANCE = ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid")
_ASKS_FOR_JSON = re.compile(r"json|->(?!>)", re.IGNORECASE)  # and so for its text, as to_json does
Given = dict[str, pa.Array]  # the operands of some rows, by their names in the query


class Expression:
    """One SQL expression over a row's fields. Raises if it is anything else.

    `label` is how messages name it. `passes_on` are the fields whose values it may give unchanged.
    """

    _noun: ClassVar[str] = "an expression"
    # Its values are to be stored, so a field passes through as it was written.
    _gives_values: ClassVar[bool] = True

    def __init__(self, text: str, label: str) -> None:
        self.text, self.label = text, label
        tree, bare = (sql.parse(f"WHERE {where}", label) for where in (text, "true"))
        if not tree:
            raise self._refusal(f"it is more than {self._noun}")
        nodes = list(sql.walk(expression := tree.pop("where_clause")))
        del bare["where_clause"]
        if tree != bare:
            raise self._refusal(f"it is more than {self._noun}")
        if any(node["class"] in _BEYOND_A_ROW for node in nodes):
            raise self._refusal(f"{self._noun} looks at one row, with no subquery, window or *")
        if any(node.get("function_name") in _BY_CHANCE for node in nodes):
            raise self._refusal("it would give other rows each time. --sample takes some by chance")
        if any(map(sql.reads_the_clock, nodes)):
            raise self._refusal("it would give other rows at another time. Write the date out")
        if method := next(
            (node for node in nodes if node.get("schema") not in ("", None, "main")), None
        ):
            raise self._refusal(f"write {method['function_name']}({method['schema']})")
        lambdas = (node["lhs"] for node in nodes if node["class"] == "LAMBDA")
        own = {name for lhs in lambdas for n in sql.walk(lhs) for name in n.get("column_names", ())}
        self._operands: dict[str, Reference] = {}  # by their names in the query
        self.is_a_field = expression["class"] == "COLUMN_REF"
        ends = passed_on(expression) if self._gives_values else []
        for node, each in list(references({"type": "WHERE", "of": expression})):
            if each.name.partition(".")[0] not in own:
                each = each._replace(use=Use.STORED) if any(node is end for end in ends) else each
                key = f"operand {len(self._operands)} "
                key = next((k for k, known in self._operands.items() if known == each), key)
                self._operands[key] = each
                sql.replace(
                    node, {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": [key]}
                )
        self.names = list(dict.fromkeys(each.name for each in self._operands.values()))
        self._stored = {key: each for key, each in self._operands.items() if each.use == Use.STORED}
        self.passes_on = [each.name for each in self._stored.values() if not each.keys]
        self._sql, self._as_json = sql.to_text(tree, expression), ""
        if self._stored:
            for end in ends:
                call = sql.parse(f"WHERE to_json({sql.to_text(tree, end)})", label)
                sql.replace(end, call["where_clause"])
            self._as_json = sql.to_text(tree, expression)

    def fits(self, schema: pa.Schema) -> bool:
        return all(measures.find(schema, name) for name in self.names)

    def values_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns its value for each row as the column `VALUE`, with the mask of any integers."""
        order, parts = [], []
        for rows, values in self._in_parts(batch, self._values):
            order.append(rows)
            parts.append(as_written.noting_large_integers(pa.record_batch({VALUE: values})))
        if len(parts) == 1:
            return parts[0]
        filled = [part for part in parts if part[VALUE].null_count < len(part)]
        schema = schemas.unify(part.schema for part in filled or parts[:1])
        whole = pa.concat_batches([schemas.conform(part, schema) for part in parts])
        return whole.take(np.concatenate(order).argsort())

    def _in_parts(
        self, batch: pa.RecordBatch, evaluate: Callable[[np.ndarray, Given], pa.Array]
    ) -> Iterator[tuple[np.ndarray, pa.Array]]:
        """Yields the rows that have the same types, and what `evaluate` gives for them."""
        typed = {key: operand(batch, each, self.label) for key, each in self._operands.items()}
        for rows, given in in_like_rows(typed, batch.num_rows):
            try:
                found = evaluate(rows, given)
            except UserError as refusal:
                # Many files have 2 for 2.0, or "n/a" for no score, and printf takes neither.
                if not (others := fallbacks(typed, rows, given)):
                    raise
                try:
                    found = evaluate(rows, given | others)
                except UserError:
                    raise refusal from None
            yield rows, found

    def _values(self, rows: np.ndarray, given: Given) -> pa.Array:
        """Returns the rows' values. A choice among types that SQL cannot mix is made in JSON."""
        kinds = [given[key].type for key in self._stored]
        fits_json = kinds and not any(arrow_types.holds(k, _is_foreign_to_json) for k in kinds)
        if not (fits_json and any(arrow_types.holds(k, arrow_types.is_json) for k in kinds)):
            try:
                return self._column(self._sql, rows, given)
            except UserError:
                if not fits_json:
                    raise
        return retyped(sql.as_json(self._column(self._as_json, rows, given)))

    def _column(self, text: str, rows: np.ndarray, given: Given) -> pa.Array:
        found = self._result(f'"{_ROW}", {{}} FROM rows', text, rows, given)
        if not np.array_equal(found[0], rows):
            raise self._refusal("it does not give one value for each row")
        values = arrow_types.cast(found[1], arrow_types.plain_type(found[1].type))
        if arrow_types.is_list(values.type) and all_begin(arrow_types.items_of(values), "{"):
            return values  # a chat, as the readers give one whose messages differ
        return retyped(arrow_types.change_leaves(values, _without_decimals))

    def _result(self, query: str, text: str, rows: np.ndarray, given: Given) -> pa.RecordBatch:
        """Runs a query, with the expression `text` in its braces."""
        import duckdb

        table, keeps_json = given | {_ROW: pa.array(rows)}, not _ASKS_FOR_JSON.search(text)
        try:
            if (unquoted := unquoting(text, given)) != text:
                with suppress(duckdb.BinderException):  # JSON compares with numbers, unlike text
                    return sql.select(query.format(unquoted), table, keeps_json)
            return sql.select(query.format(text), table, keeps_json)
        except duckdb.Error as error:
            said = str(error).partition("\n")[0]
            for key, each in self._operands.items():
                name = each.name + sql.subscripts(each.keys)
                said = (
                    f"{said.replace(key, name)}; {name} is {arrow_types.describe(given[key].type)}"
                )
            raise self._refusal(said) from None

    def _refusal(self, cause: str) -> UserError:
        return sql.refusal(self.label, cause)


class Condition(Expression):
    """An expression of --where, which is true of a row or not."""

    _noun, _gives_values = "a condition", False

    def __init__(self, text: str) -> None:
        super().__init__(text, f"--where {text!r}")

    def holds_for(self, batch: pa.RecordBatch) -> np.ndarray:
        holds = np.zeros(batch.num_rows, bool)
        for _, kept in self._in_parts(batch, self._kept):
            holds[kept.to_numpy()] = True
        return holds

    def _kept(self, rows: np.ndarray, given: Given) -> pa.Array:
        return self._result(f'"{_ROW}" FROM rows WHERE {{}}', self._sql, rows, given)[0]


class SortKey(Expression):
    """A term of --order_by. `direction` is SQL, such as DESC NULLS LAST."""

    _noun, _gives_values = "a key", False

    def __init__(self, text: str, label: str, direction: str) -> None:
        super().__init__(text, label)
        self.direction = direction
        if not self.names:
            raise self._refusal(f"{text} is the same for every row. Name a field")


def sort_keys(text: str) -> list[SortKey]:
    """Returns the terms of what follows ORDER BY."""
    label = f"--order_by {text!r}"
    tree, bare = (sql.parse(clause, label) for clause in (f"ORDER BY {text}", ""))
    if tree | {"modifiers": []} != bare or len(tree["modifiers"]) != 1:
        raise sql.refusal(label, "it is more than a list of keys")
    if any(node["class"] == "COLLATE" for node in list(sql.walk(tree))[1:]):
        raise sql.refusal(
            label, "text goes by its code points. Write lower(...) or strip_accents(...)"
        )
    return [
        SortKey(
            sql.to_text(bare, term["expression"]),
            label,
            ("DESC" if "DESC" in term["type"] else "ASC")
            + (" NULLS FIRST" if "FIRST" in term["null_order"] else " NULLS LAST"),
        )
        for term in tree["modifiers"][0]["orders"]
    ]


def apply_conditions(batch: pa.RecordBatch, conditions: Sequence[Condition], kind: Kind) -> Outcome:
    """Rejects the rows for which a condition is false or null."""
    sieve = Sieve(batch, kind)
    reject_where_untrue(sieve, batch, conditions)
    return sieve.outcome(Groups(batch) if columns.is_grouped(batch.schema) else None)


def reject_where_untrue(
    sieve: Sieve, batch: pa.RecordBatch, conditions: Sequence[Condition]
) -> None:
    """Rejects the sieve's rows by their fields in `batch`."""
    for condition in conditions:
        alive, fails = sieve.alive, np.zeros(batch.num_rows, bool)
        # An earlier condition may guard a later one's cast.
        fails[alive] = ~condition.holds_for(batch if alive.all() else batch.filter(alive))
        sieve.reject(fails, Reason.FILTERED_OUT, condition.text)


def _is_foreign_to_json(kind: pa.DataType) -> bool:
    return arrow_types.is_bytes(kind) or pa.types.is_temporal(kind) or pa.types.is_map(kind)


def _without_decimals(values: pa.Array) -> pa.Array:
    """Makes floats of DuckDB's decimals, such as the literal 0.5. Long integers stay exact."""
    if not pa.types.is_decimal(values.type):
        return values
    if values.type.scale:
        return values.cast(pa.string()).cast(pa.float64())
    try:
        return values.cast(pa.int64())
    except pa.ArrowInvalid:
        return from_python([v if v is None else int(v) for v in values.to_pylist()])
