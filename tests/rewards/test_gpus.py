"""Which GPU a reward process takes for its first. This needs none."""

from tests.rewards.calls import outcomes, run_in_pool, setup_for
from tests.support import write_reward

SAYS_ITS_GPUS = """
    import os, pathlib, time
    HERE, SEEN = pathlib.Path(__file__).parent, os.environ["CUDA_VISIBLE_DEVICES"]
    def score(solution_str):
        (HERE / f"{os.getpid()}.called").touch()
        while len(list(HERE.glob("*.called"))) < 2:
            time.sleep(0.01)
        return int(SEEN.replace(",", ""))
"""


def test_each_process_has_another_of_the_visible_gpus_first(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,7")
    setup = setup_for(f"{write_reward(tmp_path, SAYS_ITS_GPUS)}:score")
    assert set(outcomes(run_in_pool(setup, [list("abcdefgh")], 2))) == {357, 573}
