"""Sums up each prompt on both sides, and tells other responses from the same ones scored twice."""

from collections.abc import Iterator
from functools import cached_property

from rollsift.data import columns
from rollsift.report.comparison import twins
from rollsift.report.comparison.matching import match_prompts
from rollsift.report.comparison.sides import Side
from rollsift.report.lengths import BYTES, TOKENS
from rollsift.report.markup import count, name
from rollsift.report.tables import SOLVED, UNANSWERED
from rollsift.settings.flags import check

LENGTH = "length"


class Pairing:
    """Two sides' prompts, in pairs. It makes these in the sides' database.

    - `rollouts_a`, `rollouts_b`: each rollout's `prompt`, `gold`, `step`, `outcome` and `passed`,
      its `response` as a digest that covers the step, and as `m0`, `m1`... its `measures`, which
      are null where a reward failed.
    - `prompts_a`, `prompts_b`: for each prompt, how many were `judged` and `passed`, the measures'
      means, and more.
    - `paired`: the prompts that both have, with those columns as `judged_a`, `judged_b` and so on.

    Attributes:
        measures: SQL over each side's scores, by the measure's name. The reward comes first.
        same_responses: whether the sides are two scorings of the same rollouts. If so, those that
            one side lacks are left out, and the others have a `turn`, as twins.py describes.
    """

    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b, self.sides, self.rows = a, b, (a, b), a.tables.rows
        self._how_matched, self.unit = match_prompts(a, b), self._length_unit()
        self.has_passes = bool(a.pass_metric and b.pass_metric)
        self.same_rewards = a.describe_rewards() == b.describe_rewards()
        self.has_steps = a.has_several_steps and b.has_several_steps
        self.has_outcomes = a.choice.is_dump == b.choice.is_dump  # a dump has had no selection
        self.measures, self._unshared = self._measures(), 0
        for side in self.sides:
            self.rows(f"CREATE VIEW rollouts_{side.letter} AS {self._rollouts(side)}")
            self._sum_up(side.letter, f"rollouts_{side.letter}")
        each = ", ".join(f"{x}.{c} AS {c}_{x}" for x in "ab" for c in self._columns())
        self.rows(
            f"CREATE VIEW paired AS SELECT prompt, {each}, "
            "if(a.source = hash(''), b.source, a.source) AS source "
            "FROM prompts_a a JOIN prompts_b b USING (prompt)"
        )
        self.same_responses = twins.are_the_same(a, b)
        if self.same_responses:
            self._keep_twins()
        for side in self.sides:
            if not self.same_responses or (side.has_several_steps and not self.has_steps):
                side.check_is_one_checkpoint()
        check(
            self.rows("FROM paired WHERE m0_a + m0_b NOTNULL LIMIT 1"),
            f"{a.choice.title} and {b.choice.title} have no prompt in common that both could score",
        )

    @cached_property
    def prompts(self) -> dict[str, int]:
        """How many prompts both sides have, and how many only one has."""
        ((both, a, b),) = self.rows(
            "SELECT (SELECT count(*) FROM paired), (SELECT count(*) FROM prompts_a), "
            "(SELECT count(*) FROM prompts_b)"
        )
        return {"both": both, "only_a": a - both, "only_b": b - both}

    def _length_unit(self) -> str | None:
        """Returns tokens if both sides know all of theirs, else bytes.

        Pictures and clips have neither.
        """

        def both_have(condition: str) -> list[bool]:
            sql = "SELECT 1 FROM {} WHERE " + f"{condition} LIMIT 1"
            return [bool(self.rows(sql.format(side.scores))) for side in self.sides]

        lacks_tokens = any(both_have("response_length ISNULL AND response_bytes NOTNULL"))
        if all(both_have("response_length NOTNULL")) and not lacks_tokens:
            return TOKENS
        return BYTES if all(both_have("response_bytes NOTNULL")) else None

    def _measures(self) -> dict[str, dict[str, str]]:
        ours, theirs = (side.choice.manifest["rewards"] for side in self.sides)
        names = [columns.REWARD, *(columns.reward_column(n) for n in ours if n in theirs)]
        found = {
            column: {
                side.letter: f"CASE WHEN failed IS NOT TRUE THEN {side.tables.column(column)} END"
                for side in self.sides
            }
            for column in names
        }
        if self.unit:
            length = "response_length" if self.unit == TOKENS else "response_bytes"
            found[LENGTH] = dict.fromkeys("ab", length)
        return found

    def _rollouts(self, side: Side) -> str:
        each = (f"{sql[side.letter]} AS m{n}" for n, sql in enumerate(self.measures.values()))
        step = "step" if self.has_steps else "0::BIGINT"
        # A picture's digest is that of its path, which two checkpoints' folders may share.
        return (
            "SELECT prompt, gold, source, id, rollout_id, "
            f"if({self.has_outcomes}, outcome, '') AS outcome, "
            "response_digest NOTNULL AS has_response, "
            f"hash(response_digest, media_version, {step}) AS response, "
            f"{step} AS step, failed IS TRUE AS failed, "
            f"{UNANSWERED} AS unanswered, "
            f"{SOLVED if self.has_passes else 'NULL::BOOL'} AS passed, "
            f"{', '.join(each)} FROM {side.scores} JOIN keyed_{side.letter} ON id = hash(group_id)"
        )

    def _columns(self) -> dict[str, str]:
        return {
            "size": "count(*)::INT",
            "judged": "count(passed)::INT",
            "passed": "count(nullif(passed, false))::INT",
            "failed": "count(nullif(failed, false))::INT",
            "unanswered": "bool_or(unanswered)",
            "responses": f"CASE WHEN bool_and(has_response) THEN {signature('response')} END",
            "places": signature("rollout_id, response, gold"),
        } | {f"m{n}": f"avg(m{n})" for n in range(len(self.measures))}

    def _sum_up(self, letter: str, rollouts: str) -> None:
        each = ", ".join(f"{sql} AS {column}" for column, sql in self._columns().items())
        self.rows(
            f"CREATE OR REPLACE TABLE prompts_{letter} AS SELECT prompt, "
            f"min(source) AS source, {each} FROM {rollouts} GROUP BY prompt"
        )

    def _keep_twins(self) -> None:
        """Leaves out the rollouts that one side lacks, and the scores that failed on either.

        A grader that times out on wrong answers would otherwise seem more lenient.
        """
        ((unshared, failed),) = self.rows(
            "SELECT sum(abs(size_a - size_b)), sum(failed_a + failed_b) FROM paired"
        )
        self._unshared = unshared or 0
        shared = twins.shared(self.rows, *map(self._rollouts, self.sides))
        for x, rollouts in zip("ab", shared, strict=True):
            self.rows(f"CREATE OR REPLACE VIEW rollouts_{x} AS {rollouts}")
        if unshared or failed:
            figures = ["passed", *(f"m{n}" for n in range(len(self.measures)))]
            for x, rollouts in zip("ab", twins.without_failures(self.rows, figures), strict=True):
                self._sum_up(x, rollouts)

    def notes(self) -> Iterator[str]:
        """Yields what a reader must know of the figures."""
        a, b = self.sides
        yield from filter(None, [self._how_matched])
        if self._unshared:
            yield f"Left out: {count(self._unshared, 'rollout')} that only one side has."
        if self.has_steps:
            yield "The figures are over all steps together, and so there is no pass@k."
        if not self.same_rewards:
            also = " as well as the responses" * (not self.same_responses)
            ours, theirs = (side.describe_rewards() for side in self.sides)
            yield f"The rewards differ{also}: A has {ours}, and B has {theirs}."
        if self.has_passes and a.pass_metric != b.pass_metric:
            yield f"A passes by {name(a.pass_metric or '')}, and B by {name(b.pass_metric or '')}."
        for side in self.sides:
            x, title = side.letter, side.letter.upper()
            ((failed, unanswered),) = self.rows(
                f"SELECT sum(failed_{x}), count(nullif(unanswered_{x}, false)) FROM paired"
            )
            if not side.pass_metric and (a.pass_metric or b.pass_metric):
                yield f"There are no pass rates, since {title} has no score that is right or wrong."
            if first_wave := side.tables.first_wave:
                yield (
                    f"{title} stopped groups early, which biases their pass rates. Only the first "
                    f"{first_wave} rollouts count here, which every group had."
                )
            if failed:
                yield f"Left out: {count(failed, 'rollout')} of {title} whose reward failed."
            if unanswered and self.has_passes:
                yield f"{title} was always cut off on {count(unanswered, 'prompt')}: those fail."


def signature(parts: str) -> str:
    """Returns SQL for a number that stands for a set of rows, in whatever order."""
    return f"sum(hash({parts}) >> 24)::BIGINT"
