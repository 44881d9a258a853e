"""SQL over a row's fields, which DuckDB evaluates without access to files or the network."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.data import arrow_types, columns
from rollsift.data.conversion import EXACT_IN_A_FLOAT, as_text
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind, Reason
from rollsift.data.segments import Groups
from rollsift.errors import UserError

_ROW, _TABLE = columns.WORKING + "row", "rows"
_SHUT_IN = {
    **dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False),
    **dict.fromkeys(("enable_external_access", "python_enable_replacements"), False),
    "threads": 1,
}
_ANYWHERE_ALIKE = "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'"
# A condition sees one batch at a time, and a cluster may evaluate it twice.
_BEYOND_A_ROW = ("SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE")
_BY_CHANCE = ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid")
_BY_THE_CLOCK = re.compile(
    r"now|today|ago|transaction_timestamp|pg_\w+_time|(get_)?current_(local)?(date|time|timestamp)"
    r"|localtime(stamp)?"
)
_DEEPEST = 200  # levels of an expression, well within Python's limit on recursion
Node = dict[str, Any]  # of DuckDB's syntax tree
_EQUALITIES = ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
_JOIN_TEXTS = ("||", "concat", "concat_ws")
_CHOICES = ("OPERATOR_COALESCE", "CASE_EXPR")  # whose value is one of their operands


class Use(Enum):
    """How a condition uses a field."""

    TEXT = "as text"  # code = '007', code like '0%'
    NUMBER = "beside a number"  # score > 3
    VALUE = "as it is"  # a = b, a is null, day > '2025'
    STORED = "as it is stored"  # coalesce(a, b), where that is the whole value
    OTHER = "in a sum"  # a > b, a + b > 1


_AS_WRITTEN = (Use.TEXT, Use.STORED)


def use_of(
    field: Node, parent: Node, operands: Sequence[Node], takes_text: Callable[[str], bool]
) -> Use:
    """Returns how an expression uses a field.

    `operands` are the parent's, of which the field is one.
    """
    operation = parent["type"].removeprefix("COMPARE_")
    literals = {node["literal"]["kind"] for node in operands if node["class"] == "CONSTANT"}
    if operation == "FUNCTION":
        name = parent["function_name"]
        is_text = name.lower() in _JOIN_TEXTS or (field is operands[0] and takes_text(name))
        return Use.TEXT if is_text else Use.OTHER
    if operation == "OPERATOR_CAST":
        if parent["try_cast"] or parent["type_expr"]["type_name"] == "VARCHAR":
            return Use.TEXT
        return Use.VALUE
    if "STRING" in literals:
        return Use.TEXT if operation in _EQUALITIES else Use.VALUE
    if literals - {"NULL", "BOOLEAN"} and parent["type"].startswith("COMPARE_"):
        return Use.NUMBER
    return Use.VALUE if operation in _EQUALITIES or operation.endswith("_NULL") else Use.OTHER


def operand(batch: pa.RecordBatch, name: str, use: Use, flag: str) -> pa.Array:
    """Returns a field in the type that the condition asks for.

    CSV has no types, and JSON may mix them. The field's use decides, and never the values of one
    batch, which depend on the number of workers.
    """
    values, path = measures.require(batch, name, flag), measures.find(batch.schema, name)
    if not path or measures.is_measure(path) or pa.types.is_nested(values.type):
        return values
    field = batch.schema.field(path[0])
    if _is_within_json(field.type, path[1:]):
        return _numbers(values) if use in (Use.NUMBER, Use.OTHER) else as_text(values)
    if pa.types.is_floating(values.type):
        if values.type == pa.float16():  # which DuckDB lacks. Its digits say 0.95, and not 0.9502
            values = pa.array(columns.to_numpy(values).astype(str).astype(np.float32))
        return pc.if_else(pc.is_nan(values), None, values)  # DuckDB's NaN is above every number
    if pa.types.is_integer(values.type) and use == Use.TEXT:
        return as_text(values)  # as in the batches in which some row has text there
    if not (arrow_types.is_text(values.type) and columns.marked(field, columns.UNTYPED)):
        return values
    seems = (field.metadata or {}).get(columns.SEEMS) if use not in _AS_WRITTEN else None
    if seems == b"boolean":
        return _numbers(values).cast(pa.bool_())
    if seems or (use == Use.NUMBER and not columns.marked(field, columns.PROSE)):
        return _numbers(values)
    return pc.if_else(pc.equal(values, ""), None, values)


def _is_within_json(kind: pa.DataType, path: Sequence[str]) -> bool:
    if path and pa.types.is_struct(kind) and kind.get_field_index(path[0]) >= 0:
        return _is_within_json(kind.field(path[0]).type, path[1:])
    return arrow_types.is_json(kind)


def _numbers(values: pa.Array) -> pa.Array:
    """Returns the values as numbers, and null where there is none.

    Whole ones stay exact, since they may be ids.
    """
    floats = as_floats(values)
    is_number = np.isfinite(floats)
    numbers, found = pa.array(floats, mask=~is_number), floats[is_number]
    if (found != found.round()).any():
        return numbers
    if not (abs(found) >= EXACT_IN_A_FLOAT).any():
        return numbers.cast(pa.int64())
    digits = pc.if_else(is_number, pc.utf8_trim_whitespace(as_text(values)), None)
    is_exact = pc.all(pc.match_substring_regex(digits, r"^-?\d{1,38}$")).as_py()
    return digits.cast(pa.decimal128(38, 0)) if is_exact else numbers


class Expression:
    """One SQL expression over a row's fields. Raises if it is anything else.

    `label` is how messages name it. `passes_on` are the fields whose values it may give unchanged.
    """

    _noun: ClassVar[str] = "an expression"
    _gives_values: ClassVar[bool] = (
        True  # to be stored, so a field passes through as it was written
    )

    def __init__(self, text: str, label: str) -> None:
        self.text, self.label = text, label
        tree, bare = (_parsed(f"WHERE {where}", label) for where in (text, "true"))
        if not tree:
            raise self._refusal(f"it is more than {self._noun}")
        nodes = list(_nodes(expression := tree.pop("where_clause")))
        del bare["where_clause"]
        if tree != bare:
            raise self._refusal(f"it is more than {self._noun}")
        if any(node["class"] in _BEYOND_A_ROW for node in nodes):
            raise self._refusal(f"{self._noun} looks at one row, with no subquery, window or *")
        if any(node.get("function_name") in _BY_CHANCE for node in nodes):
            raise self._refusal("it would give other rows each time. --sample takes some by chance")
        if any(map(_reads_the_clock, nodes)):
            raise self._refusal("it would give other rows at another time. Write the date out")
        if method := next(
            (node for node in nodes if node.get("schema") not in ("", None, "main")), None
        ):
            raise self._refusal(f"write {method['function_name']}({method['schema']})")
        lambdas = (node["lhs"] for node in nodes if node["class"] == "LAMBDA")
        own = {name for lhs in lambdas for n in _nodes(lhs) for name in n.get("column_names", ())}
        self._operands: dict[str, tuple[str, Use]] = {}  # by their names in the query
        passed = list(map(id, _passed_on(expression))) if self._gives_values else []
        for parent in [{"type": "WHERE", "of": expression}, *nodes]:
            operands = list(_children(parent))
            for node in operands:
                if node["class"] == "COLUMN_REF" and node["column_names"][0] not in own:
                    name = ".".join(node["column_names"])
                    use = use_of(node, parent, operands, _takes_text)
                    use = Use.STORED if id(node) in passed else use
                    node["column_names"] = [f"{name.lower()} {use.value}"]
                    self._operands[node["column_names"][0]] = name, use
        self.names = list(dict.fromkeys(name for name, _ in self._operands.values()))
        self.passes_on = [name for name, use in self._operands.values() if use == Use.STORED]
        self.is_a_field = expression["class"] == "COLUMN_REF"
        self._sql = _as_sql(tree, expression)

    def fits(self, schema: pa.Schema) -> bool:
        return all(measures.find(schema, name) for name in self.names)

    def values_of(self, batch: pa.RecordBatch) -> pa.Array:
        """Returns its value for each row."""
        rows, values = self._select(batch, f'"{_ROW}", {self._sql} FROM {_TABLE}').columns
        if not np.array_equal(rows, np.arange(batch.num_rows)):
            raise self._refusal("it does not give one value for each row")
        values = arrow_types.cast(values, arrow_types.plain_type(values.type))
        return arrow_types.change_leaves(values, _without_decimals)

    def _select(self, batch: pa.RecordBatch, query: str) -> pa.RecordBatch:
        import duckdb

        given = {key: operand(batch, *each, self.label) for key, each in self._operands.items()}
        try:
            with _database().cursor() as cursor:
                cursor.register(_TABLE, pa.table(given | {_ROW: np.arange(batch.num_rows)}))
                return columns.one_batch(cursor.sql(f"SELECT {query}").to_arrow_table())
        except duckdb.Error as error:
            said = str(error).partition("\n")[0]
            for key, (name, _) in self._operands.items():
                said = (
                    f"{said.replace(key, name)}; {name} is {arrow_types.describe(given[key].type)}"
                )
            raise self._refusal(said) from None

    def _refusal(self, cause: str) -> UserError:
        return _refusal(self.label, cause)


class Condition(Expression):
    """An expression of --where, which is true of a row or not."""

    _noun, _gives_values = "a condition", False

    def __init__(self, text: str) -> None:
        super().__init__(text, f"--where {text!r}")

    def holds_for(self, batch: pa.RecordBatch) -> np.ndarray:
        holds = np.zeros(batch.num_rows, bool)
        holds[self._select(batch, f'"{_ROW}" FROM {_TABLE} WHERE {self._sql}')[0].to_numpy()] = True
        return holds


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
    tree, bare = (_parsed(clause, label) for clause in (f"ORDER BY {text}", ""))
    if tree | {"modifiers": []} != bare or len(tree["modifiers"]) != 1:
        raise _refusal(label, "it is more than a list of keys")
    if any(node["class"] == "COLLATE" for node in list(_nodes(tree))[1:]):
        raise _refusal(
            label, "text goes by its code points. Write lower(...) or strip_accents(...)"
        )
    return [
        SortKey(
            _as_sql(bare, term["expression"]),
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


def _without_decimals(values: pa.Array) -> pa.Array:
    """Makes floats of DuckDB's decimals, such as the literal 0.5. Long integers stay exact."""
    is_fraction = pa.types.is_decimal(values.type) and values.type.scale
    return values.cast(pa.string()).cast(pa.float64()) if is_fraction else values


def _passed_on(node: Node) -> list[Node]:
    """Returns the fields among which an expression only chooses, unless a number is among them."""
    ends, left = [], [node]
    while left:
        if (each := left.pop())["type"] not in _CHOICES:
            ends.append(each)
        elif "case_checks" in each:
            left += [*(check["then_expr"] for check in each["case_checks"]), each["else_expr"]]
        else:
            left += each["children"]
    literals = {end["literal"]["kind"] for end in ends if end["class"] == "CONSTANT"}
    is_sum = any(end.get("function_name") in ("+", "-", "*", "/") for end in ends)
    return [] if is_sum or literals - {"STRING", "NULL"} else ends


def _parsed(clause: str, label: str) -> Node:
    """Returns the tree of a SELECT with this clause, or an empty one if there is more than that."""
    (text,) = _ask("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT 1 {clause}")
    too_deep = _refusal(label, f"it is nested more than {_DEEPEST} deep")
    try:
        tree = json.loads(text)
    except RecursionError:
        raise too_deep from None
    if tree["error"]:
        raise _refusal(label, tree["error_message"])
    node, *more = (statement["node"] for statement in tree["statements"])
    if max(map(_depth, _children(node)), default=0) > _DEEPEST:
        raise too_deep
    return {} if more or "where_clause" not in node else node


def _as_sql(bare: Node, expression: Node) -> str:
    whole = {"statements": [{"node": bare | {"where_clause": expression}}], "error": False}
    (sql,) = _ask("SELECT json_deserialize_sql(?::JSON)", json.dumps(whole))
    return sql.removeprefix("SELECT 1 WHERE ")


def _refusal(label: str, cause: str) -> UserError:
    return UserError(f"{label} cannot be used: {cause}")


def _children(node: Node) -> Iterator[Node]:
    inner = list(node.values())[::-1]
    while inner:
        if isinstance(each := inner.pop(), dict) and "class" in each:
            yield each
        elif isinstance(each, dict | list):
            inner += list(each.values() if isinstance(each, dict) else each)[::-1]


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _depth(node: Node) -> int:
    depth, level = 0, [node]
    while level:
        depth, level = depth + 1, [child for each in level for child in _children(each)]
    return depth


def _reads_the_clock(node: Node) -> bool:
    """Returns whether a node depends on the time.

    SQL's `current_date` and its like have no brackets, and so are parsed as columns.
    """
    if node["class"] == "COLUMN_REF":
        name = ".".join(node["column_names"]).lower()
        return name.startswith(("current_", "local")) and bool(_BY_THE_CLOCK.fullmatch(name))
    name = node.get("function_name", "").lower()
    return bool(_BY_THE_CLOCK.fullmatch(name)) or (name == "age" and len([*_children(node)]) == 1)


@cache
def _takes_text(function: str) -> bool:
    """Returns whether its first argument can be text, and cannot be a number."""
    query = "SELECT parameter_types[1] FROM duckdb_functions() WHERE function_name = lower(?)"
    kinds = set(_ask(query, function))
    return "VARCHAR" in kinds and not kinds & {"DOUBLE", "ANY"}


def _ask(query: str, argument: str) -> list[Any]:
    with _database().cursor() as cursor:
        return [value for (value,) in cursor.execute(query, [argument]).fetchall()]


@cache
def _database() -> Any:
    """Returns the process's database, on which each use opens and closes a cursor.

    A connection that a thread kept would be closed as that ends, which aborts a Python that is
    ending too.
    """
    import duckdb  # which most runs do without

    database = duckdb.connect(config=dict(_SHUT_IN))
    database.execute(f"{_ANYWHERE_ALIKE}; SET lock_configuration = true")
    return database
