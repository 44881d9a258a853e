import numpy as np
import pyarrow as pa
import pytest

from rollsift.data.positions import rollout_ids
from rollsift.data.statistics import Statistics
from rollsift.readers.external_batches import take_in
from rollsift.rewards import figures
from rollsift.rewards.maths.reward import Math
from rollsift.rewards.results import Failure
from rollsift.rewards.scores import RewardScores


def test_times_and_failures_add_up_over_batches():
    total, ids = Statistics(), []
    for half in range(2):
        rows = [{"group_id": str(n // 10), "data_source": "xy"[n % 2]} for n in range(500)]
        batch = take_in(
            pa.RecordBatch.from_pylist([{**r, "half": half} for r in rows]), None, ["group_id"]
        ).kept
        values = np.array([np.nan, *(n % 2 for n in range(1, 500))])
        scores = RewardScores(values, {0: Failure("reward_timeout", "", "")})
        scores.seconds = (500 * half + np.arange(1, 501)) / 1000
        part = Statistics()
        figures.record_each(part, batch, [(Math("r", ""), scores)])
        total.merge(part)
        ids += rollout_ids(batch).to_pylist()
    about = figures.describe_each(total)["r"]
    assert about["failures"] == {"reward_timeout": 2}
    assert [about["seconds"][name] for name in ("median", "p99")] == pytest.approx(
        [0.5, 0.99], rel=0.011
    )
    assert about["seconds"]["slowest"][:2] == [
        {"rollout_id": ids[-1], "seconds": 1},
        {"rollout_id": ids[-2], "seconds": 0.999},
    ]
