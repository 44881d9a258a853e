"""The pipeline's reward processes, on lists."""

import contextlib
import pickle
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, as_written, columns, entries, fields, ledger, token_ids
from rollsift.data.conversion import as_text, from_python, to_python
from rollsift.data.final_words import without_reasoning
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.media import arrays
from rollsift.media.responses import kinds_in, marks_for
from rollsift.readers.chat_forms import NotAChat, as_chat, is_message
from rollsift.readers.external_batches import take_in
from rollsift.readers.frames import is_missing
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.results import plain
from rollsift.rewards.scoring import Scorer, session_of
from rollsift.run_state import RunState, when_dropped
from rollsift.settings.flags import check, check_choice
from rollsift.settings.groups import DEVICES
from rollsift.settings.score import Rewards, ScoreSettings
from rollsift.trainer.identities import identities

_OK = "ok"
_ANYWHERE = ("decimal", "fractions", "datetime")


@dataclass(frozen=True)
class Scores:
    """What `ScoringPool.score` returns. Each list has an entry for every response, in their order.

    Attributes:
        rewards: the weighted sums, with None for a failure.
        statuses: "ok", or the reason for the failure.
        details: what went wrong, where the reward is None.
        columns: each `reward_NAME`, and what the rewards returned beside their scores.

    Example:
        failed = [status != "ok" for status in pool.score(responses).statuses]
    """

    rewards: list[float | None]
    statuses: list[str]
    details: list[str | None]
    columns: dict[str, list[Any]]


class ScoringPool:
    """Reward processes for a training loop, which score lists under the pipeline's hard limits.

    They stay from one call to the next, until `close()`.

    Args:
        reward: a function, a text such as "math", a list of them, or a dict of them by name.
        device: where reward models run: "auto", "cpu" or "cuda".
        settings: the other fields of `ScoreSettings`, such as `timeout`.

    Example:
        with ScoringPool("math", timeout=5) as pool:
            pool.score(["A: 4"], ground_truths=["4"]).rewards
    """

    def __init__(self, reward: Rewards, *, device: str = "auto", **settings: Any) -> None:
        check_choice("device", device, DEVICES)
        scoring = ScoreSettings(reward=reward, **settings)
        check(scoring.specs(), "a ScoringPool needs a reward")
        self._plan, self._lock = ScorePlan(scoring, device), threading.RLock()
        self._run: RunState | None = None

    def score(
        self,
        responses: Any,
        *,
        prompts: Any = None,
        ground_truths: Any = None,
        data_sources: Any = None,
        extra_infos: Any = None,
        **more: Any,
    ) -> Scores:
        """`more` are further columns, each with a value for every response.

        A picture or a clip is a path, bytes, a PIL image, an array, a tensor or a list of frames.
        """
        named = {
            columns.RESPONSE: responses,
            columns.PROMPT: prompts,
            "ground_truth": ground_truths,
            "data_source": data_sources,
            "extra_info": extra_infos,
        }
        given = {name: values for name, values in named.items() if values is not None}
        check(not given.keys() & more.keys(), f"{', '.join(given.keys() & more)} is given twice")
        if type(responses) is list and self._plan.skips_reasoning():  # so it is not even copied
            given[columns.RESPONSE] = [
                without_reasoning(each) if type(each) is str else each for each in responses
            ]
        batch, order = _as_batch(given | more)
        sieve = Sieve(batch)
        sieve.reject(columns.to_numpy(batch[columns.RESPONSE].is_null()), Reason.NO_RESPONSE)
        outcome = sieve.outcome()
        if outcome.kept.num_rows:
            outcome = self._score(outcome.kept).after(outcome)
        return _as_scores(batch, outcome, order)

    def close(self) -> None:
        """Ends the processes. A later call would start new ones."""
        self._leave(abandon=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _score(self, batch: pa.RecordBatch) -> Outcome:
        self._plan.rewards(batch)  # a missing column is no reason to lose the processes
        with self._lock:
            if not self._run:
                # A new run, whose slots no loader's forked workers can be holding from the last.
                self._run = RunState()
                session_of(self._plan, self._run).join()
                self._if_dropped = when_dropped(self, self._run.close)
            scorer = Scorer(self._plan, self._run)
            try:
                (outcome,) = (*scorer.add(batch), *scorer.flush())
            except BaseException:
                scorer.close()
                self._leave(abandon=True)
                raise
            return outcome

    def _leave(self, abandon: bool) -> None:
        with self._lock:
            if run := self._run:
                self._run = None
                self._if_dropped.detach()
                session_of(self._plan, run).leave(abandon)


def _as_batch(lists: dict[str, Any]) -> tuple[pa.RecordBatch, np.ndarray]:
    """The rows with each prompt's adjacent, and where each of them came from."""
    for name, values in lists.items():
        is_list = hasattr(values, "__len__") and not isinstance(values, str | bytes | dict)
        check(is_list, f"the {name}s are a list, with one for each rollout")
        count = len(lists[columns.RESPONSE])
        check(len(values) == count, f"there are {count:,} responses and {len(values):,} {name}s")
    lists = {name: _listed(name, values) for name, values in lists.items()}
    keys = identities(lists[columns.PROMPT]) if columns.PROMPT in lists else range(count)
    numbers: dict[int, int] = {}
    group = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    batch = pa.record_batch({name: _as_column(name, values) for name, values in lists.items()})
    batch = columns.mark(batch, columns.RESPONSE, marks_for(kinds_in(batch[columns.RESPONSE])))
    said = batch[columns.RESPONSE].type
    check(
        not arrow_types.is_list(said) or not arrow_types.is_text(said.value_type),
        "a response is text, messages or token ids, and these are lists of text. Flatten them",
    )
    order = np.argsort(group, kind="stable")
    batch = columns.put(batch, columns.GROUP_ID, pa.array(group).cast(pa.string())).take(order)
    batch = token_ids.with_response_length(take_in(batch, Kind.ROLLOUT, ()).kept, None)
    for name in lists.keys() - {columns.PROMPT, columns.RESPONSE}:
        if (own := _as_given([lists[name][row] for row in order])) is not None:
            carried = (w for w in fields.CARRIED.values() if w in batch.schema.names)
            copies = [w for w in carried if fields.copied_from(batch.schema.field(w)) == [(name,)]]
            batch = as_written.with_masks(batch, {columns.GIVEN + n: own for n in (name, *copies)})
    return batch, order


def _as_column(name: str, values: list[Any]) -> pa.Array:
    if name == columns.RESPONSE:  # as `datasets` holds a picture
        values = [
            v.get("bytes") or v.get("path")
            if isinstance(v, dict) and v.keys() <= {"bytes", "path"}
            else v
            for v in values
        ]
    if name == columns.RESPONSE and any(isinstance(value, bytes) for value in values):
        fits = all(isinstance(value, bytes | None) for value in values)
        check(fits, "the responses are all paths, or all pictures and clips in memory")
        return pa.array(values, pa.large_binary())
    if all(type(value) is str for value in values):
        with contextlib.suppress(UnicodeEncodeError):  # `plain` escapes a lone surrogate
            return from_python(values)
    values = plain(values)
    if name not in (columns.PROMPT, columns.RESPONSE):
        return from_python(values)
    try:
        values = [as_chat(v) if type(v) is list and any(map(is_message, v)) else v for v in values]
    except NotAChat as fault:
        raise UserError(f"in one of the {name}s, {fault}") from None
    if len(forms := {type(value) for value in values if value is not None}) > 1:
        check(not forms & {list, dict}, f"the {name}s are all text, all messages or all token ids")
        return as_text(from_python(values))
    return from_python(values)


def _as_given(values: list[Any]) -> pa.Array | None:
    """Pickled, if Arrow would change them, as it does a tuple, a set or a key that is a number."""
    if all(map(_is_json, values)):
        return None
    return pa.array([pickle.dumps(_built_in(value)) for value in values], pa.large_binary())


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def _built_in(value: Any) -> Any:
    """The reward's process may be unable to import any other class."""
    if isinstance(value, Mapping):
        return {_built_in(key): _built_in(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_built_in, value))
    stays = type(value) in (bytes, complex) or type(value).__module__ in _ANYWHERE
    return value if stays else plain(value)


def _holds_pixels(column: Any) -> bool:
    if getattr(column, "ndim", 1) > 1:
        check(
            column.ndim != 3, f"a batch of pictures is NCHW or NHWC, unlike {tuple(column.shape)}"
        )
        return column.ndim > 3
    return any(map(arrays.is_pixels, column))


def _listed(name: str, column: Any) -> list[Any]:
    """With None for what a frame calls missing. Among numbers alone, a NaN is a number."""
    if name == columns.RESPONSE and _holds_pixels(column):
        return [
            arrays.encoded(each, fast=True) if arrays.is_pixels(each) else each for each in column
        ]
    values = column.to_pylist() if hasattr(column, "to_pylist") else column
    values = values.to_list() if hasattr(values, "to_list") else values
    values = values.tolist() if hasattr(values, "tolist") else list(values)
    if name != columns.RESPONSE and all(isinstance(value, Real | None) for value in values):
        return values
    return [None if is_missing(value) else value for value in values]


def _as_scores(batch: pa.RecordBatch, outcome: Outcome, order: np.ndarray) -> Scores:
    positions = batch[columns.POSITION].to_numpy()

    def fill(values: list[Any], part: pa.RecordBatch, name: str) -> list[Any]:
        rows = order[positions.searchsorted(part[columns.POSITION].to_numpy())]
        for row, value in zip(rows, to_python(part[name]), strict=True):
            values[row] = value
        return values

    kept = entries.publish(outcome.kept)
    added = {
        name: fill([None] * len(order), kept, name)
        for name in columns.visible(kept.schema)
        if columns.is_ours(kept.schema, name) and not columns.is_ours(batch.schema, name)
    }
    scores = Scores(
        added.pop(columns.REWARD, [None] * len(order)),
        added.pop(columns.REWARD_STATUS, [_OK] * len(order)),
        [None] * len(order),
        added,
    )
    for rejected in outcome.rejected:
        fill(scores.statuses, rejected, ledger.REASON)
        fill(scores.details, rejected, ledger.DETAIL)
    return scores
