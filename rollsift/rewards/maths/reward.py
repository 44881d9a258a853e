"""The `math` reward."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rollsift.rewards.reward import BuiltIn, Needs, Setup
from rollsift.settings.flags import check
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    import pyarrow as pa

    from rollsift.rewards.reward import PlainScores


class Math(BuiltIn):
    """Scores 1 if a response's final answer equals the ground truth."""

    is_quick = True
    needs = Needs(("response", "ground_truth", "question"), required=("ground_truth",))
    options = ("tolerance", "strict")

    def plain_scores(self, batch: "pa.RecordBatch") -> "PlainScores | None":
        from rollsift.rewards.maths import plain

        given = plain.as_stored(batch)
        return plain.grades(*given) if given and self.kwargs.get("tolerance") is None else None

    def cut_down(self, batch: "pa.RecordBatch", settings: ScoreSettings) -> "pa.RecordBatch":
        from rollsift.rewards.maths import plain

        return plain.with_boxes_alone(batch)

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        from rollsift.rewards.maths.grader import grade_with_answer

        tolerance, strict = self.kwargs.get("tolerance"), self.switch("strict")
        check(
            tolerance is None or (type(tolerance) in (int, float) and 0 <= tolerance < 1),
            f"tolerance in --reward_kwargs is a share below 1, such as 0.01, not {tolerance!r}",
        )
        return lambda row: grade_with_answer(
            row["response"],
            row["ground_truth"],
            row["question"],
            tolerance=tolerance,
            strict=strict,
        )
