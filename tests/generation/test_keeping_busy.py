"""A server is not left idle while more is known to be needed. A reply is held until that shows."""

import time

import pytest

from tests.generation.generating import generate
from tests.generation.openai_server import serve
from tests.pipelines.test_generation import job
from tests.support import column


def holding(server, slow, until):
    """Afterwards, `server.was_reached` says whether `until` was asked for meanwhile."""
    give_up, server.was_reached = time.monotonic() + 30, False

    def hold(asked):
        server.was_reached |= asked == slow and until in server.given
        return asked == slow and not server.was_reached and time.monotonic() < give_up

    server.hold = hold


def test_one_slow_reply_holds_up_no_later_prompt():
    with serve() as server:
        holding(server, "q0", until="q299")
        kept, _ = generate(server.address, [f"q{n}" for n in range(300)], num_generations=1)
    assert (server.was_reached, len(kept)) == (True, 300)


@pytest.mark.slow
def test_the_next_round_begins_once_it_is_sure_to_come_and_nothing_is_wasted(rollsift, tmp_path):
    prompts = [f"{'mixed' if n >= 200 else 'flat'} {n}" for n in range(700)]
    with serve() as server:
        server.delay = 0.1
        holding(server, prompts[199], until=prompts[200])
        flags = ["--target_groups", 200, "--max_rounds", 2]
        run = rollsift(*job(tmp_path, server, prompts), *flags)
    assert server.was_reached
    assert column(run.manifest["rounds"], "prompts") == [200, 500]
    assert server.given == dict.fromkeys(prompts, 2)
