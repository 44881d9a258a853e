"""Sums up each prompt on both sides, and tells other responses from the same ones scored twice."""

from collections.abc import Iterator
from functools import cached_property

from rollsift.data import columns
from rollsift.groups.trimmed import is_of_trimmed_groups
from rollsift.report.comparison.matching import match_prompts
from rollsift.report.comparison.sides import Side
from rollsift.report.lengths import BYTES, TOKENS
from rollsift.report.markup import count, name
from rollsift.settings.flags import check

LENGTH = "length"
_PROMPTS_TRIED = 100  # before all are searched for a response that the other side lacks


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
        same_responses: whether one side's responses are all among the other's.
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
            self._take(side, self._rollouts(side))
        each = ", ".join(f"{x}.{c} AS {c}_{x}" for x in "ab" for c in self._columns())
        self.rows(
            f"CREATE VIEW paired AS SELECT prompt, {each}, "
            "if(a.source = hash(''), b.source, a.source) AS source "
            "FROM prompts_a a JOIN prompts_b b USING (prompt)"
        )
        self.same_responses = self._are_the_same()
        if self.same_responses:
            self._leave_out_failed_twins()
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
        # A run has no pass rate for a group that was cut off whole. To leave such prompts out here
        # would favour the checkpoint that runs on.
        unanswered = "(passed ISNULL AND cut_off AND reward NOTNULL AND failed IS NOT TRUE) IS TRUE"
        step = "step" if self.has_steps else "0::BIGINT"
        # A picture's digest is that of its path, which two checkpoints' folders may share.
        return (
            "SELECT prompt, gold, source, id, rollout_id, "
            f"if({self.has_outcomes}, outcome, '') AS outcome, "
            "response_digest NOTNULL AS has_response, "
            f"hash(response_digest, media_version, {step}) AS response, "
            f"{step} AS step, failed IS TRUE AS failed, "
            f"{unanswered} AS unanswered, "
            f"{f'if({unanswered}, false, passed)' if self.has_passes else 'NULL::BOOL'} AS passed, "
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
        } | {f"m{n}": f"avg(m{n})" for n in range(len(self.measures))}

    def _take(self, side: Side, rollouts: str) -> None:
        self.rows(f"CREATE OR REPLACE VIEW rollouts_{side.letter} AS {rollouts}")
        self._sum_up(side.letter, f"rollouts_{side.letter}")

    def _sum_up(self, letter: str, rollouts: str) -> None:
        each = ", ".join(f"{sql} AS {column}" for column, sql in self._columns().items())
        self.rows(
            f"CREATE OR REPLACE TABLE prompts_{letter} AS SELECT prompt, "
            f"min(source) AS source, {each} FROM {rollouts} GROUP BY prompt"
        )

    def _leave_out_failed_twins(self) -> None:
        """Sums up again, without the scores of rollouts whose reward failed on the other side.

        A grader that times out on wrong answers would otherwise seem more lenient.
        """
        self.rows(
            "CREATE TABLE with_failures AS SELECT prompt FROM paired WHERE failed_a + failed_b > 0"
        )
        names = ["passed", *(f"m{n}" for n in range(len(self.measures)))]
        blanked = ", ".join(f"if(failed OR twin_failed, NULL, {n}) AS {n}" for n in names)
        for ours, theirs in ("ab", "ba") if self.rows("FROM with_failures LIMIT 1") else ():
            own, twins = (
                numbered_copies(f"(FROM rollouts_{x} SEMI JOIN with_failures USING (prompt))")
                for x in (ours, theirs)
            )
            self._sum_up(
                ours,
                f"(SELECT * REPLACE ({blanked}) FROM {own} JOIN (SELECT {SAME_ROLLOUT}, "
                f"failed AS twin_failed FROM {twins}) USING ({SAME_ROLLOUT}) UNION ALL BY NAME "
                f"FROM rollouts_{ours} ANTI JOIN with_failures USING (prompt))",
            )

    def _are_the_same(self) -> bool:
        """Returns whether the sides have the same responses.

        If one side has only some of the other's responses, the rest are left out.
        """
        if len({side.choice.step for side in self.sides} - {None}) > 1:
            return False  # though two checkpoints may give the same short answers
        ((differing, a_fits, b_fits),) = self.rows(
            "SELECT count(*), bool_and(size_a < size_b), bool_and(size_b < size_a) FROM paired "
            "WHERE (responses_a = responses_b) IS NOT TRUE"
        )
        if not (a_fits or b_fits):
            return not differing
        part, whole = self.sides if a_fits else self.sides[::-1]

        def has_others(limit: str) -> bool:
            among = f"SEMI JOIN (SELECT prompt FROM paired ORDER BY prompt {limit}) USING (prompt)"
            ours, theirs = (
                f"SELECT prompt, response FROM rollouts_{side.letter} {among}"
                for side in (part, whole)
            )
            return bool(self.rows(f"FROM ({ours} EXCEPT ALL {theirs}) LIMIT 1"))

        if self.rows("FROM paired WHERE responses_a + responses_b ISNULL LIMIT 1"):
            return False
        if has_others(f"LIMIT {_PROMPTS_TRIED}") or has_others(""):
            return False
        if not is_of_trimmed_groups(part.choice.manifest) and not self._stand_out(part, whole):
            return False
        _ = self.prompts  # counted before any are left out
        self._unshared = self.rows("SELECT sum(abs(size_a - size_b)) FROM paired")[0][0]
        numbered = [numbered_copies(f"({self._rollouts(side)})") for side in (whole, part)]
        self._take(whole, f"FROM {numbered[0]} SEMI JOIN {numbered[1]} USING ({SAME_ROLLOUT})")
        return True

    def _stand_out(self, part: Side, whole: Side) -> bool:
        """Returns whether most of a side's responses occur just once among the other's.

        Any model's "yes" is among sixteen answers of yes or no, which says nothing of its origin.
        """
        ((share,),) = self.rows(
            f"SELECT avg((copies = 1)::INT) FROM rollouts_{part.letter} JOIN ("
            f"SELECT prompt, response, count(*) AS copies FROM rollouts_{whole.letter} "
            "GROUP BY ALL) USING (prompt, response)"
        )
        return (share or 0) > 0.5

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


SAME_ROLLOUT = "prompt, response, copy"
IN_TURN = "gold, rollout_id"  # the order in which a prompt's equal responses are paired


def signature(parts: str) -> str:
    """Returns SQL for a number that stands for a set of rows, in whatever order."""
    return f"sum(hash({parts}) >> 24)::BIGINT"


def numbered_copies(rollouts: str) -> str:
    """Returns SQL that adds `copy`, by which a prompt's equal responses are paired."""
    return (
        "(SELECT *, row_number() OVER (PARTITION BY prompt, response "
        f"ORDER BY {IN_TURN}) AS copy FROM {rollouts})"
    )
