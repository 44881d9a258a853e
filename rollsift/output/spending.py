"""The manifest on paid work: what was made and reused, and what a whole job would take."""

from collections.abc import Iterator, Mapping
from typing import Any

from rollsift.cache.costs import GENERATION_COSTS, SCORING_COSTS, Costs
from rollsift.cache.table import DAMAGED
from rollsift.curation.trial import CHOSEN, OFFERED, SAMPLED
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Statistics
from rollsift.generation.rollouts import seconds_generating
from rollsift.generation.rounds import prompts_needed
from rollsift.rewards.budget import OF_FUNCTIONS


def describe_generation(statistics: Statistics) -> dict[str, Any] | None:
    if GENERATION_COSTS not in statistics:
        return None
    paid = statistics[GENERATION_COSTS].paid
    return {
        "rollouts": paid.count,
        "tokens": paid.tokens,
        "seconds": seconds_generating(statistics),
    }


def describe_calls(statistics: Statistics) -> dict[str, int]:
    return {name: costs.paid.count for name, costs in sorted(statistics[SCORING_COSTS].items())}


def describe_reuse(statistics: Statistics) -> dict[str, Any]:
    scores = {name: costs.reused.count for name, costs in sorted(statistics[SCORING_COSTS].items())}
    return {"rollouts": statistics[GENERATION_COSTS].reused.count, "scores": scores}


def estimate(
    accounts: Accounts, statistics: Statistics, config: Mapping[str, Any], seconds: float
) -> dict[str, Any] | None:
    """Returns what the job would take without --sample and --reuse, if this run took `seconds`."""
    offered, chosen = (statistics[SAMPLED][each] for each in (OFFERED, CHOSEN))
    if not chosen:
        return None
    generation, of_all_rows = statistics[GENERATION_COSTS], statistics[OF_FUNCTIONS.calls]
    scoring = {n: costs for n, costs in statistics[SCORING_COSTS].items() if n not in of_all_rows}
    if (target := config.get("target_groups")) and config.get("generator"):
        beyond = accounts.rejected[Kind.ROLLOUT, Reason.OVER_TARGET] / config["num_generations"]
        passed = accounts.groups_kept + beyond
        offered = min(offered, prompts_needed(target, chosen, passed, config["max_rounds"]))
    scale, rewards = offered / chosen, sum(scoring.values(), Costs())
    # What grows with the job is the paid work. Reading and grouping were done for all of it.
    rest = max(0.0, seconds - seconds_generating(statistics) - rewards.paid.seconds)
    least = rest + scale * (generation.whole.seconds + rewards.whole.seconds)
    # A sample seldom fills every connection, and a server may be no faster when it is full.
    idle = max(0.0, seconds_generating(statistics) - generation.paid.seconds)
    of_prompts = generation.whole.count or accounts.kind_written() == Kind.PROMPT
    return {
        "prompts" if of_prompts else "rollouts": offered,
        "seconds": least,
        "most_seconds": least + scale * idle,
        "generated": round(scale * generation.whole.count),
        "tokens": round(scale * generation.whole.tokens),
        "reward_calls": {
            n: round(scale * costs.whole.count) for n, costs in sorted(scoring.items())
        },
    }


def reuse_warnings(statistics: Statistics, config: Mapping[str, Any]) -> Iterator[str]:
    if damaged := statistics[DAMAGED]:
        yield (
            f"Cache files that are cut or damaged, and were passed over: {len(damaged):,}. "
            f"The first is {min(damaged)}"
        )
    every = sum(statistics[SCORING_COSTS].values(), statistics[GENERATION_COSTS])
    if config.get("reuse") and every.paid.count and not every.reused.count and not damaged:
        yield (
            "Nothing in --reuse matched. A score needs the same reward code, arguments and values, "
            "and a rollout the same prompt, model, sampling settings and seed."
        )
