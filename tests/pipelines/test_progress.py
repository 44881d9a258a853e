import io

from rollsift.pipelines import progress
from rollsift.run_state import RunState


def test_a_log_gets_one_plain_line_a_minute(monkeypatch):
    now, log, run = [0], io.StringIO(), RunState()
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    run.expect("scoring", 2400)
    with progress.Progress(run, log) as shown:
        for now[0] in range(1, 200):
            if now[0] > 60:
                run.advance("scoring", 10)
            shown.show()
    assert log.getvalue().split("\n") == [
        "rollsift: running, 01:00 so far",
        "rollsift: scoring 25%, 01:00 so far, 03:00 left, 600 rollouts",
        "rollsift: scoring 50%, 02:00 so far, 02:00 left, 1,200 rollouts",
        "",
    ]
