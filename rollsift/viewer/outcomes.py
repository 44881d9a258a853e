"""Says of a rollout which answer its grader extracted, and why it was kept or dropped."""

from collections import Counter
from collections.abc import Sequence

from rollsift.data import arrow_types, columns, ledger, messages, reasons
from rollsift.data.final_words import final_words
from rollsift.data.options import first_in
from rollsift.data.reasons import Reason
from rollsift.report.excerpts import excerpt, shorten
from rollsift.rewards import choice, exact_match
from rollsift.rewards.answers import PRED
from rollsift.rewards.auto import built_in_for
from rollsift.rewards.inputs import Inputs
from rollsift.rewards.maths.finding import answer_in
from rollsift.settings.groups import SelectSettings
from rollsift.storage.manifest_file import Manifest
from rollsift.viewer.groups import Group
from rollsift.viewer.rows import Row

_GRADERS = ("math", "choice", "exact_match", "auto")
_STORED = (PRED, "extracted_answer", "predicted_answer")  # verl's, NeMo Gym's, NeMo-Skills'
_LONGEST = 200


def answer_of(row: Row, manifest: Manifest, group: Group | None = None) -> str | None:
    """Returns the extracted answer. It is empty if none was found, and None if that is unknown."""
    if not row.whole or row.listed.get(columns.REWARD) is None:
        return None
    specs = {name: each.get("spec") or "" for name, each in (manifest.get("rewards") or {}).items()}
    graders = sorted(
        (name for name in specs if specs[name] in _GRADERS),
        key=lambda name: name != manifest.get("pass_metric"),
    )
    are_stored = all(spec.startswith("column:") for spec in specs.values())
    if row.is_reread and not are_stored:  # scores/ has no answers, and the input's are another's
        if not graders or row.lacking:
            return None
        return _found_again(row, graders[0], specs[graders[0]], manifest, group or {})
    names = [f"{name}_{PRED}" for name in graders[:1] or specs]
    for name in (*names, *(_STORED if are_stored else [PRED])):
        if name in row.whole.schema.names:
            return excerpt(row.whole[name], 0, _LONGEST)
    return None


def _found_again(row: Row, name: str, grader: str, manifest: Manifest, group: Group) -> str | None:
    """Extracts the answer as the grader did.

    Nothing is compared with the gold, which could take long.
    """
    assert row.whole
    (asked, reply), config = row.chats, manifest["config"]
    response = messages.own_words(reply)
    question = messages.all_words(asked) or group.get(columns.PROMPT)
    if arrow_types.is_token_ids(columns.optional(row.whole, columns.RESPONSE).type):
        return None
    if grader == "auto":
        source = Inputs(row.whole, [0], None)["data_source"][0] or group.get("data_source")
        grader = built_in_for(source, config.get("source_reward") or {}) if source else ""
    words, shared = final_words(response, question), config.get("reward_kwargs") or {}
    if grader == "math":
        own = shared[name] if isinstance(shared.get(name), dict) else {}
        answer = answer_in(words, response, question, bool((shared | own).get("strict")))
    elif grader == "choice":
        given = Inputs(row.whole, [0], None).all_of(choice.OPTIONS)
        options = first_in(given.get(key, [None])[0] for key in choice.OPTIONS)
        answer = ", ".join(sorted(choice.chosen(words, options.texts)))
    elif grader == "exact_match":
        answer = exact_match.grade(response, "any gold", question)[PRED]
    else:
        return None
    return shorten(answer or "", _LONGEST)


class Fates:
    """Says why each of a group's rows was kept or dropped. A row may also be of no group."""

    def __init__(self, rows: Sequence[Row], manifest: Manifest) -> None:
        self._config, self._is_a_group = manifest["config"], bool(rows)
        kept = [row for row in rows if not _reason(row)]
        kept.sort(key=lambda row: -(_advantage(row) or 0))
        self._ranks = {row.id: rank for rank, row in enumerate(kept)}
        self._kept = set(map(_advantage, kept))
        self._passed_over = Counter(
            _advantage(r) for r in rows if _reason(r) == Reason.NOT_SELECTED
        )

    def of(self, row: Row) -> str:
        if (reason := _reason(row)) == Reason.NOT_SELECTED and _advantage(row) in self._kept:
            return f"{reason}: it tied with a kept one, and the seed decided"
        if reason:
            return f"{reason}: {row.listed.get(ledger.DETAIL) or reasons.describe(reason)[1]}"
        if not self._passed_over:
            return "kept: its group passed the filters" if self._is_a_group else "kept"
        given = {key: self._config.get(key) for key in ("k", "top_k", "bottom_k")}
        top, bottom = SelectSettings(**given).ends or (0, 0)
        end = f"top {top}" if self._ranks[row.id] < top else f"bottom {bottom}"
        ties = self._passed_over[_advantage(row)]
        return f"kept: in the {end}" + f"; the seed broke a tie with {ties:,} dropped" * bool(ties)


def _reason(row: Row) -> str | None:
    return row.listed.get(ledger.REASON)


def _advantage(row: Row) -> float | None:
    return row.listed.get(columns.ADVANTAGE)
