"""Marks which rollouts passed, once for all the stages that ask."""

import uuid
from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from rollsift.curation.units import GROUP_FIGURES
from rollsift.data import fields
from rollsift.data.claims import Claim
from rollsift.data.ledger import PASS_RATE, Outcome
from rollsift.data.reasons import Kind
from rollsift.demands import PassDemand
from rollsift.groups import passing
from rollsift.groups.metrics import DEFAULT_METRIC
from rollsift.groups.pass_scores import ACCURACIES, PassRule, deciding_columns
from rollsift.settings.groups import FilterSettings
from rollsift.storage.manifest_file import runs_that_wrote
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.lineage import Lineage, Marking
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage, without_statistics
from rollsift.transforms.engine.step import STATISTICS_TAGS, each, run_of, run_step
from rollsift.transforms.engine.totals import Totals, gather


def with_passes(rows: Rows, temp_dir: TempDir, settings: FilterSettings | None = None) -> Rows:
    """Returns scored rows with their verdicts, which are marked here unless they have been.

    The filter gives its `settings`. Its metric then also decides for the stages before it, which
    read it from the run's state when they run.
    """
    run, marking = run_of(rows.pipeline), rows.lineage.marking
    if marking and not marking.is_stale:
        demand = run.demands.passes[marking.id]
        if settings and not demand.is_settled:
            run.demands.passes[marking.id] = demand = _settled(demand, settings)
        if not settings or settings.filter_metric == demand.metric:
            return rows
    if marking:
        rows = without_statistics(rows, marking.statistics)
    id, rule = uuid.uuid4().hex, static_rule(rows.lineage)
    settings = settings or rows.lineage.settings_of(FilterSettings)
    run.demands.passes[id] = _settled(PassDemand(), settings) if settings else PassDemand()

    def mark(batch: pa.RecordBatch, rule: PassRule = rule) -> Outcome:
        demand = run.demands.passes[id]
        marked = passing.mark_passes(batch, replace(rule, metric=demand.metric))
        if demand.needed_for:  # without waiting for the rest to be scored
            passing.require_passes(marked.statistics, demand.needed_for, is_whole_run=False)
        return marked

    def learn(totals: Totals) -> PassRule:
        return replace(rule, seen=totals.statistics[passing.SCORES_OF_REWARDS])

    if needs_whole_run(rows.lineage, settings):
        measured = map_batches(rows, "Compare rewards", passing.measure_rewards, STATISTICS_TAGS)
        awaited = measured.accounts.statistics[-1:]
        rows = barrier(measured, "Pass", temp_dir, awaited, learn, mark, STATISTICS_TAGS)
    else:
        rows = map_batches(rows, "Pass", mark, STATISTICS_TAGS)
    return with_lineage(rows, marking=Marking(id, rows.accounts.statistics[-1]))


def requiring_passes(rows: Rows, needed_for: str) -> Rows:
    """Fails the pipeline, as early as it can, unless these marked rows have a pass rate.

    `needed_for` opens the message.
    """
    run, marking = run_of(rows.pipeline), rows.lineage.marking
    assert marking
    demand = run.demands.passes[marking.id]
    run.demands.passes[marking.id] = demand._replace(needed_for=demand.needed_for or needed_for)
    if demand.is_settled and not demand.metric:
        check_claims(rows.lineage, needed_for)

    def check(totals: Totals) -> Outcome:
        passing.require_passes(totals.statistics, needed_for)
        return Outcome()

    totals = gather([marking.statistics], "Passes")
    checked = run_step(totals, "Check passes", each(check), ["statistics"])
    return Rows(rows.batches, rows.accounts.plus(checked), rows.lineage)


def with_pass_rates(rows: Rows, names: Iterable[str], flag: str, temp_dir: TempDir) -> Rows:
    """Makes sure that scored groups have a pass rate, if the flag names that field."""
    named = set(map(fields.normalise, names))
    if named.intersection(GROUP_FIGURES):
        rows.lineage.require_whole_groups(f"{flag} by a group's figures")
    if rows.lineage.kind == Kind.PROMPT or PASS_RATE not in named:
        return rows
    needs = f"{flag} needs a pass rate, unlike one by reward_mean"
    return requiring_passes(with_passes(rows, temp_dir), needs)


def check_claims(lineage: Lineage, needed_for: str) -> None:
    """Raises before any work if the rewards are models, and no column can decide a pass."""
    schemas = [source.schema for source in lineage.sources]
    has_column = any(fields.find(s, n) for s in schemas for n in (*ACCURACIES, DEFAULT_METRIC))
    if lineage.claims and max(lineage.claims) == Claim.NONE and schemas and not has_column:
        raise passing.no_passes(passing.NO_CLAIM, needed_for)


def static_rule(lineage: Lineage) -> PassRule:
    """Returns the rule that needs no look at the scores."""
    of_prompts = (name for name in ACCURACIES if _kinds_with(lineage, name) == {Kind.PROMPT})
    inherited = (
        name
        for source in lineage.sources
        if source.kind == Kind.ROLLOUT
        for _, manifest in runs_that_wrote(file.location for file in source.files)
        for name in deciding_columns(manifest, source.schema)
    )
    return PassRule(of_prompts=frozenset(of_prompts), inherited=tuple(dict.fromkeys(inherited)))


def _kinds_with(lineage: Lineage, name: str) -> set[Kind]:
    return {source.kind for source in lineage.sources if fields.find(source.schema, name)}


def _settled(demand: PassDemand, settings: FilterSettings) -> PassDemand:
    most = 1 if settings.max_pass_rate is None else settings.max_pass_rate
    rates = (settings.min_pass_rate or 0, most) if settings.bounds_pass_rate else None
    return demand._replace(metric=settings.filter_metric, is_settled=True, pass_rates=rates)


def needs_whole_run(lineage: Lineage, settings: FilterSettings | None) -> bool:
    """Returns whether only their scores can tell which of several rewards is right or wrong."""
    if settings and settings.filter_metric:
        return False
    # Rounds bound the pass rate before the run is whole, and the filter must agree with them.
    if lineage.in_rounds and settings and settings.bounds_pass_rate:
        return False
    strongest = max(lineage.claims, default=Claim.NONE)
    return strongest in (Claim.UNKNOWN, Claim.NAMED) and lineage.claims.count(strongest) > 1
