"""Scores the probes, and decides which of them passed.

A reward may have any scale. So on each row, a probe passes if its score is near that of the gold,
and far from the lowest that the row was given.
"""

import contextlib
import time
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, ledger, positions
from rollsift.data.numeric import as_floats
from rollsift.errors import RunError, UserError
from rollsift.rewards.audit import probes
from rollsift.rewards.audit.findings import Audit, Probe
from rollsift.rewards.audit.probes import ENDLESS, FORMS, OTHER, WRONG
from rollsift.rewards.audit.rows import Drawn
from rollsift.rewards.inputs import ID_COLUMNS, Inputs, holds_media
from rollsift.rewards.parsing import parse_rewards
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.reward import CalledReward
from rollsift.rewards.scoring import Scorer, session_of
from rollsift.run_state import RunState
from rollsift.settings.flags import check
from rollsift.settings.score import ScoreSettings

_NEAR = 0.75  # of the way from the lowest score to the gold's
_PATIENCE = 10  # seconds for an endless answer, beyond what all the first calls took together
_OWN, _GOLD = "its own responses", "the gold, in its best form"
# What these say of a row's own response is not true of a probe.
_STALE = (*ID_COLUMNS[1:], columns.RESPONSE_MESSAGES, columns.RESPONSE_LENGTH, "response_mask")


class _Try(NamedTuple):
    """One response to one of the drawn prompts, and what the reward gave it."""

    prompt: int
    probe: str
    response: str
    score: float = np.nan
    error: str = ""


def audit(drawn: Drawn, settings: ScoreSettings, device: str) -> Audit:
    check(settings.specs(), "rollsift audit needs --reward")
    check(
        not holds_media(drawn.batch),
        "an audit writes responses of text, and these are pictures or clips",
    )
    found, specs = Audit([], []), settings.specs()
    if len(specs) > 1:
        ScorePlan(settings, device)  # only together can they tell a mistyped --reward_kwargs
    # Named as in a run, so that no two share a table.
    for reward, (_, spec) in zip(parse_rewards(specs, settings), specs, strict=True):
        # Each is tried alone, and its failures are findings.
        alone = replace(settings, reward={reward.name: spec}, reward_weights=(), max_failure_rate=1)
        with contextlib.closing(_Trial(drawn, alone, device, len(specs) > 1)) as trial:
            trial.run(found)
    return found


class _Trial:
    """The audit of one reward."""

    def __init__(self, drawn: Drawn, settings: ScoreSettings, device: str, shares: bool) -> None:
        self._drawn, self._plan = drawn, ScorePlan(settings, device, shares_kwargs=shares)
        self._settings, self._shares = settings, shares
        (reward,) = self._plan.rewards(drawn.batch)
        if not isinstance(reward, CalledReward):
            raise UserError(f"{reward} is stored, and cannot be tried on other responses")
        self._name, self._judges_answers = reward.name, reward.judges_answers
        self._firsts = np.unique(drawn.prompt_of, return_index=True)[1]
        inputs = Inputs(drawn.batch, self._firsts, settings.tokenizer)
        rows = inputs.all_of(probes.FIELDS)
        each = (dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True))
        self._problems = list(map(probes.problem_of, each))
        self._run = RunState()
        session_of(self._plan, self._run).join()

    def close(self) -> None:
        self._run.close()

    def run(self, found: Audit) -> None:
        drawn, problems, tokenizer = self._drawn, self._problems, self._plan.settings.tokenizer
        check(
            tokenizer or not arrow_types.is_token_ids(drawn.batch[columns.RESPONSE].type),
            "the responses are token ids, and an audit needs text. Give --tokenizer NAME",
        )
        texts = Inputs(drawn.batch, np.arange(drawn.batch.num_rows), tokenizer)["response"]
        first = [_Try(int(at), _OWN, text) for at, text in zip(drawn.prompt_of, texts, strict=True)]
        for at, problem in enumerate(problems):
            first += [
                _Try(at, form, problem.say(form, problem.answers[0]))
                for form in FORMS
                if problem.answers
            ]
        began = time.monotonic()
        first = self._scored(first)
        patience = _PATIENCE + round(time.monotonic() - began)
        if all(each.error for each in first):
            raise RunError(f"every call of the reward {self._name} failed: {first[0].error}")
        best = self._best_of(first)
        offered = [problem.answers[0] for problem in problems if problem.answers]
        wrong, endless = list[_Try](), list[_Try]()
        with_gold = [at for at, problem in enumerate(problems) if problem.answers or problem.tests]
        for at, problem in enumerate(problems):
            others = probes.wrong_answers(problem, offered[at + 1 :] + offered[:at])
            form = best[at].probe if best[at].probe in FORMS else next(iter(FORMS))
            share = slice(bisect(with_gold, at) - 1, None, len(with_gold) or 1)
            wrong += [_Try(at, *e) for e in probes.wrong_responses(problem, others, form, share)]
            if problem.tests:
                programs = probes.wrong_programs(problem, best[at].response, share)
                wrong += [_Try(at, *each) for each in programs]
            if not endless and self._judges_answers and not best[at].error:
                endless = [_Try(at, ENDLESS, e) for e in probes.endless_responses(problem, form)]
        wrong = self._scored(wrong) + self._scored_within(patience, endless)
        found.probes.extend(self._judged(first, best, wrong))
        found.notes.extend(self._notes([each for each in first if each.probe == _OWN] + best))

    def _scored_within(self, seconds: float, tries: list[_Try]) -> list[_Try]:
        """Scores under a shorter --timeout. A model is not loaded a second time for that."""
        if not tries or self._plan.has_model() or self._settings.timeout <= seconds:
            return self._scored(tries) if tries else []
        hasty = replace(self._settings, timeout=seconds, code_timeout=1)
        with contextlib.closing(_Trial(self._drawn, hasty, self._plan.device, self._shares)) as own:
            return own._scored(tries)

    def _best_of(self, tries: Sequence[_Try]) -> list[_Try]:
        """Returns for each row the best form of its gold, or without one its best response."""
        best: dict[int, _Try] = {}
        for each in tries:
            if (each.probe in FORMS) == bool(self._problems[each.prompt].answers):
                earlier = best.setdefault(each.prompt, each)
                if each.score > earlier.score or (np.isnan(earlier.score) and not each.error):
                    best[each.prompt] = each
        return [best[at] for at in range(len(self._problems))]

    def _judged(self, first: list[_Try], best: list[_Try], wrong: list[_Try]) -> Iterator[Probe]:
        least, judges = _least_to_pass(best, wrong), self._judges_answers
        golds = [each for each in best if each.probe in FORMS]
        yield from self._probe(_GOLD, golds, least, judges or None)
        for form in FORMS:
            yield from self._probe(f"  {form}", [t for t in first if t.probe == form], least, None)
        yield from self._probe(_OWN, [each for each in first if each.probe == _OWN], least, None)
        for name in WRONG:
            tries = [each for each in wrong if each.probe == name]
            yield from self._probe(name, tries, least, False if judges else None)

    def _probe(
        self, name: str, tries: list[_Try], least: np.ndarray, should: bool | None
    ) -> Iterator[Probe]:
        if not tries:
            return
        scores = np.array([each.score for each in tries])
        passes = scores >= least[[each.prompt for each in tries]]
        telling = list(compress(tries, passes != bool(should)))
        telling += [each for each in tries if each.error and name == ENDLESS]
        examples = [
            {
                "row": self._drawn.places[each.prompt],
                "prompt": self._problems[each.prompt].question,
                "gold": next(iter(self._problems[each.prompt].answers), ""),
                "response": each.response,
                "score": each.error or f"{each.score + 0.0:g}",
            }
            for each in list({each.prompt: each for each in telling or tries[:1]}.values())[:5]
        ]
        rows = len({each.prompt for each in tries})
        passing = len({each.prompt for each in compress(tries, passes)})
        mean = None if np.isnan(scores).all() else float(np.nanmean(scores))
        errors = sum(bool(each.error) for each in tries)
        yield Probe(
            self._name, name, should, rows, passing, mean, errors, examples, name == ENDLESS
        )

    def _notes(self, tries: list[_Try]) -> Iterator[str]:
        before, again = (np.array([t.score for t in each]) for each in (tries, self._scored(tries)))
        differ = int((~np.isclose(before, again, rtol=1e-4, atol=1e-6, equal_nan=True)).sum())
        how = f"gave another score to {differ:,} of" if differ else "repeated itself on all"
        yield f"Called twice, {self._name} {how} {len(tries):,} responses."
        if not self._judges_answers:
            yield f"{self._name} does not say whether an answer is right, so no probe has to fail."
        elif lacking := sum(not problem.answers for problem in self._problems):
            yield (
                f"{lacking:,} of {len(self._problems):,} rows have no gold to give as an answer. "
                f"There, the best of their own responses stood for it, and {OTHER} was not tried."
            )

    def _scored(self, tries: list[_Try]) -> list[_Try]:
        """Scores each try as a group of its own, with the other columns of its row."""
        batch = self._drawn.batch.take(self._firsts[[each.prompt for each in tries]])
        masks = (mask + name for mask in columns.MASKS for name in _STALE)
        batch = columns.without(batch, *_STALE, *masks)
        batch = columns.replace(
            batch, columns.RESPONSE, pa.array([t.response for t in tries], pa.string())
        )
        batch = positions.placed(batch, np.arange(len(tries), dtype=np.uint64))
        batch = columns.put(batch, columns.GROUP_ID, batch[columns.POSITION].cast(pa.string()))
        with contextlib.closing(Scorer(self._plan, self._run)) as scorer:
            (outcome,) = (*scorer.add(batch), *scorer.flush())
        found = [each._replace(score=np.nan, error="") for each in tries]
        for row, score in zip(
            outcome.kept[columns.POSITION].to_pylist(),
            as_floats(outcome.kept[columns.REWARD]),
            strict=True,
        ):
            found[row] = found[row]._replace(score=float(score))
        for lost in outcome.rejected:
            for row, why in zip(
                lost[columns.POSITION].to_pylist(), lost[ledger.DETAIL].to_pylist(), strict=True
            ):
                found[row] = found[row]._replace(error=why)
        return found


def _least_to_pass(best: list[_Try], wrong: list[_Try]) -> np.ndarray:
    """Returns, for each row, the score from which a probe passes."""
    high, low = np.array([each.score for each in best]), np.full(len(best), np.nan)
    np.fmin.at(low, [each.prompt for each in wrong], [each.score for each in wrong])
    low = np.where(np.isnan(low) | (low >= high), np.minimum(0, high), low)
    stands_out, near = high > low, low + _NEAR * (high - low)
    # Where even the gold got no more than the least, the other rows show what a pass is.
    usual = np.median(near[stands_out]) if stands_out.any() else np.inf
    return np.where(stands_out, near, np.where(usual > low, usual, np.inf))
