"""Calls a reward through a real pool, without Beam."""

import uuid
from itertools import accumulate, chain, pairwise

import psutil

from rollsift.data import as_written, entries
from rollsift.readers.external_batches import take_in
from rollsift.rewards.parsing import parse_rewards
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.pool.call_queue import CallQueue
from rollsift.rewards.pool.dispatch import Pool
from rollsift.rewards.pool.process import check_loadable
from rollsift.rewards.reward import Setup
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState
from rollsift.transforms import ScoreSettings


def setup_for(spec, memory=1 << 30, **settings):
    settings = ScoreSettings(**{"reward": spec, "timeout": 20, **settings})
    return Setup(tuple(parse_rewards([(None, spec)], settings)), settings, (), memory)


def score_rows(rows, **settings):
    """The rows, which are one group unless they say otherwise, with their scores or failures."""
    batch = as_written.from_rows([{"group_id": "g", **row} for row in rows])
    scorer = Scorer(ScorePlan(ScoreSettings(**{"on_failure": 0, **settings}), "cpu"), RunState())
    try:
        outcomes = [*scorer.add(take_in(batch, None, ["group_id"]).kept), *scorer.flush()]
    finally:
        scorer.close()
    return entries.publish(outcomes[0].kept).to_pylist(), outcomes[0].statistics


def rewards_of(rows, **settings):
    scored, _ = score_rows(rows, **settings)
    return [r["reward"] if r["reward_status"] == "ok" else r["reward_status"] for r in scored]


def run_in_pool(setup, groups, processes):
    """Each group is a list of responses. Any other field has its own name for a value."""
    before = set(psutil.Process().children(recursive=True))
    responses = list(chain(*groups))
    (needs,) = check_loadable(setup)

    def values(rows):
        return {f: [responses[row] if f == "response" else f for row in rows] for f in needs.fields}

    units = [list(range(*ends)) for ends in pairwise(accumulate(map(len, groups), initial=0))]
    job = CallQueue(0, needs.takes, units, values, lambda *_: None)
    pool = Pool(setup, processes, uuid.uuid4().hex)
    try:
        pool.submit(job)
        results = pool.wait(job)
    finally:
        pool.close()
    assert set(psutil.Process().children(recursive=True)) <= before
    return [results[row] for row in range(len(responses))]


def outcomes(results):
    return [result.failure.reason if result.failure else result.score for result in results]
