"""Draws the rollouts on which a reward is audited."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import trial
from rollsift.data import columns, keys, schemas
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import read_range
from rollsift.settings.flags import check

_OWN_RESPONSES = 4
_MOST_RANGES = 16  # of a larger source, which is then not read through


class Drawn(NamedTuple):
    """A few rollouts each of some prompts."""

    batch: pa.RecordBatch
    prompt_of: np.ndarray  # for each row, from 0
    places: list[str]  # of each prompt's first row, in words


def draw(plan: SourcePlan, count: int, seed: int) -> Drawn:
    chosen = np.sort(
        np.random.default_rng(seed % 2**64).permutation(len(plan.ranges))[:_MOST_RANGES]
    )
    accounts, held = plan.opening().accounts, []

    def lowest(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
        draws = trial.ranks(batch, seed)
        is_drawn = np.isin(draws, np.unique(draws)[:count])
        is_kept = is_drawn & (keys.earlier_equals(draws) < _OWN_RESPONSES)
        return batch.filter(is_kept), draws[is_kept]

    for outcome in (each for at in chosen for each in read_range(plan.ranges[at])):
        accounts.merge(outcome.accounts)
        held += [lowest(outcome.kept)[0]] if outcome.kept else []
    check(held, f"{plan.files[0]} has no rollout to audit a reward on")
    schema = schemas.unify(batch.schema for batch in held)
    batch, draws = lowest(pa.concat_batches([schemas.conform(each, schema) for each in held]))
    _, firsts, prompt_of = np.unique(draws, return_index=True, return_inverse=True)
    is_whole = len(chosen) == len(plan.ranges)
    return Drawn(
        batch, prompt_of, _places(accounts if is_whole else Accounts(), batch.take(firsts))
    )


def _places(accounts: Accounts, rows: pa.RecordBatch) -> list[str]:
    """Returns each row's place in its file, in words.

    A row's number is known only if all the rows before it were read.
    """
    found = accounts.locate_all(Kind.ROLLOUT, rows[columns.POSITION].to_numpy())
    return found.fill_null("a row").to_pylist()
