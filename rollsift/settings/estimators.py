"""The advantage estimators, one row each."""

from typing import NamedTuple


class Estimator(NamedTuple):
    """An advantage estimator, which starts from a reward's distance to its group's mean."""

    epsilon: float | None = None  # divide by the std plus this; None leaves the distance unscaled
    ddof: int = 1  # 0 for the population std, 1 for the sample std
    leave_one_out: bool = False
    decoupled: bool = False  # normalise each reward alone, then add them
    whitened: bool = False  # normalise that sum over the run


ESTIMATORS = {
    "flow_grpo": Estimator(epsilon=1e-4, ddof=0),
    "verl": Estimator(epsilon=1e-6),
    "trl": Estimator(epsilon=1e-4),
    "openrlhf": Estimator(epsilon=1e-9),
    "rloo": Estimator(leave_one_out=True),
    "dr_grpo": Estimator(),
    "gdpo": Estimator(epsilon=1e-4, decoupled=True, whitened=True),
    "dance_grpo": Estimator(epsilon=1e-8, decoupled=True),
}
