"""What a run holds on to. The collector seldom runs, so a cycle would keep every batch."""

import gc

import pyarrow as pa
import pytest

from rollsift.output.finishing import Finisher
from tests.support import write_reward


@pytest.fixture
def held_at_the_end(monkeypatch):
    """The bytes that Arrow has gained when the report begins, with the collector off."""
    gc.collect()
    before, held, finish = pa.total_allocated_bytes(), [], Finisher.finish

    def noting(*arguments):
        held.append(pa.total_allocated_bytes() - before)
        return finish(*arguments)

    monkeypatch.setattr(Finisher, "finish", noting)
    gc.disable()
    yield held
    gc.enable()


def test_no_text_is_held_once_its_rows_are_written(run, tmp_path, held_at_the_end):
    reward = write_reward(tmp_path, "def f(response): return int(response) % 2")
    rows = [{"prompt": f"p{n // 4}", "response": f"{n:20000}"} for n in range(400)]
    run(rows, "--reward", f"{reward}:f", "--export=dpo")
    (held,) = held_at_the_end
    assert held < 400 * 20000 / 4
