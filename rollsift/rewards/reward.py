"""What a kind of reward declares. Each kind is a subclass, and a row in `registry.REWARDS`.

Reward processes import these modules, so a kind imports Arrow or torch only where it uses them.
"""

import hashlib
import inspect
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from rollsift.data.claims import Claim, claim_of_name
from rollsift.machine import VISIBLE_GPUS
from rollsift.redaction import redact
from rollsift.registry import REWARDS, resolve
from rollsift.rewards.function.shipping import Unpacked
from rollsift.rewards.pool import effort
from rollsift.settings.flags import check
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from rollsift.rewards.scores import RewardScores

    PlainScores = tuple[np.ndarray, pa.Array | None]

Named = list[tuple[str, str]]  # what a thing is to the user, and its name
# Fields that stand for the input's own columns: COLUMN followed by a name, and all of them.
COLUMN, EVERY_COLUMN = "column ", "every column"


@dataclass(frozen=True)
class Reward(ABC):
    """One of a run's rewards."""

    name: str
    target: str  # what follows the prefix: a field, a function, a model, an address
    weight: float = 1.0
    kwargs: dict[str, Any] = field(default_factory=dict, compare=False)  # offered to it

    is_penalty: ClassVar[bool] = False  # it judges no answer, so the filters leave it out
    is_vector: ClassVar[bool] = False  # it gives a score for each timestep
    is_quick: ClassVar[bool] = False  # about as reading is, so a response that stalls it scores 0

    @classmethod
    def prefix(cls) -> str:
        """Returns the prefix of its row in the registry, such as "column:", if it has one."""
        ours = f"{cls.__module__.removeprefix('rollsift.')}:{cls.__name__}"
        written = next((written for written, row in REWARDS.items() if row == ours), "")
        return "".join(re.findall(r"^\w+:(?=[A-Z])", written))

    @classmethod
    def parse(cls, spec: str) -> tuple[str, str]:
        """Returns the target of a --reward, and the name that it has unless it is given one."""
        target = spec.removeprefix(cls.prefix())
        return target, re.sub(r"\W+", "_", target.rpartition(".")[2].strip())

    @property
    def claim(self) -> Claim:
        """How strong its claim is to decide a pass."""
        if self.weight < 0 or self.is_penalty:
            return Claim.NONE
        return self.claim_of_kind()

    def claim_of_kind(self) -> Claim:
        """Returns its claim at a weight that is not negative."""
        return claim_of_name(self.name)

    def with_kwargs(self, kwargs: dict[str, Any]) -> "Reward":
        return replace(self, kwargs=kwargs)

    def __str__(self) -> str:
        return self.prefix() + redact(self.target)

    def models(self) -> Named:
        """Returns what the workers load by a name or from a folder."""
        return []

    def servers(self) -> Named:
        return []


class StoredReward(Reward):
    """A reward that is worked out from a batch's columns, in the pipeline's own process."""

    is_quick = True

    @abstractmethod
    def scores(self, batch: "pa.RecordBatch", settings: ScoreSettings) -> "RewardScores": ...


class Resources(NamedTuple):
    """What a reward's processes need. Those that ask for nothing share the machine's cores."""

    processes: int | None = None  # of its own
    model: bool = False  # a process of its own for each device
    least_memory: int = 512 << 20  # for one process


class Setup(NamedTuple):
    """What a reward process is told when it starts."""

    rewards: tuple["CalledReward", ...]
    settings: ScoreSettings
    path: tuple[str, ...]  # where the launcher finds its modules
    memory: int
    device: str = "cpu"
    slot: int = 0  # which of the machine's processes this is
    check_only: bool = False  # nothing will be called, so what is slow to load is left out
    shipped: Unpacked | None = None  # the user's code, on a worker that was sent it
    code: tuple[tuple[str, str], ...] = ()  # the users' code, from when the run was planned
    storage: tuple[tuple[str, Any], ...] = ()  # fsspec's configuration
    prints_to: int = 1  # the descriptor that gets all its output

    @property
    def own_device(self) -> str:
        """The device of this reward process, whose own GPU is the first of any that are listed."""
        number = 0 if VISIBLE_GPUS in os.environ else self.slot
        return f"cuda:{number}" if self.device == "cuda" else "cpu"


class Takes(Enum):
    """What one call is given."""

    ONE_ROLLOUT = auto()
    WHOLE_GROUPS = auto()
    SIMILAR_LENGTHS = auto()
    MEDIA = auto()  # pictures or clips, with those of a prompt together


class Needs(NamedTuple):
    """What a reward wants to be called with.

    The fields are "prompt", "response", "ground_truth", "data_source" and "extra_info"; `COLUMN`
    and a name, for any other column; and the forms that `inputs.Inputs` has a method for.
    """

    fields: tuple[str, ...]
    takes: Takes = Takes.ONE_ROLLOUT
    required: tuple[str, ...] = ()  # columns without which a call is pointless; "a|b" is either
    kwargs: tuple[str, ...] = ()  # the entries of --reward_kwargs that it accepted
    code: tuple[tuple[str, str], ...] = ()  # its `users_code`
    homes: tuple[tuple[str, str], ...] = ()  # the user's top-level modules, and their folders
    awaits: bool = False  # it is `async`, so it needs no core for most of a call
    on_device: bool = False  # a function that was given the run's device
    names_gold: bool = False  # a function has a parameter for the ground truth, with no default


class Caller(NamedTuple):
    """The way to call a reward.

    `call` takes a dict of the fields' values, and returns what a verl function does. Unless it
    takes one rollout, the values are lists, and so is the result, in which an exception stands for
    the failure of one rollout.
    """

    needs: Needs
    call: Callable[[dict[str, Any]], Any]
    # Loads what a chunk of rollouts turns out to need, before their time starts.
    prepare: Callable[[dict[str, list[Any]]], None] | None = None


class CalledReward(Reward):
    """A reward that is called for rollouts, in a process that can be killed."""

    is_users_code: ClassVar[bool] = False
    is_pure: ClassVar[bool] = False  # its fingerprint and its inputs decide its scores
    judges_answers: ClassVar[bool] = True  # against the gold, so that an audit can probe it

    @abstractmethod
    def load(self, setup: Setup) -> Caller:
        """Loads the reward in its process, and says what the calls are to be given."""

    def skips_reasoning(self, settings: ScoreSettings) -> bool:
        """Returns whether it reads only what follows a response's reasoning."""
        return False

    def plain_scores(self, batch: "pa.RecordBatch") -> "PlainScores | None":
        """Returns the scores that need no call, with NaN for the other rows, and any `pred`.

        For a reward of one rollout. It runs in the pipeline's own process, with no timeout.
        """
        return None

    def cut_down(self, batch: "pa.RecordBatch", settings: ScoreSettings) -> "pa.RecordBatch":
        """Returns the rows, less whatever in their responses cannot change their results.

        A response must be cut the same in any batch, since its saved score is found by the rest.
        """
        return batch

    def resources(self, settings: ScoreSettings) -> Resources:
        return Resources()

    def users_code(self) -> dict[str, str]:
        """Returns the path and the digest of each file of the user's that it may run.

        Runs after `load`.
        """
        return {}

    @abstractmethod
    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        """Returns in plain values what its scores depend on, beside arguments and rollouts.

        `code` is its `users_code`.
        """

    def file(self) -> str | None:
        """Returns the user's file that it names."""
        return None

    def pack_for_other_machines(self) -> None:
        """Takes in what it has left on the launcher's disk."""

    def parts(self, settings: ScoreSettings, data_sources: Collection[str]) -> list["CalledReward"]:
        """Returns the rewards that will do the work for rows of these data sources."""
        return [self]

    def check_settings(self, settings: ScoreSettings) -> None:
        """Raises if it cannot work with these."""

    def check_machine(self, settings: ScoreSettings) -> None:
        """Raises if it cannot work here. Runs where the calls will."""


class BuiltIn(CalledReward):
    """A reward of ours that is a function of one rollout."""

    is_pure = True
    needs: ClassVar[Needs]
    uses: ClassVar[tuple[str, ...]] = ()  # the settings that change its scores
    options: ClassVar[tuple[str, ...]] = ()  # the entries of --reward_kwargs that it takes

    def claim_of_kind(self) -> Claim:
        return Claim.GRADER if self.judges_answers else Claim.FORM

    def skips_reasoning(self, settings: ScoreSettings) -> bool:
        return self.judges_answers

    def accepted(self) -> tuple[str, ...]:
        return tuple(name for name in self.options if name in self.kwargs)

    def switch(self, name: str) -> bool:
        value = self.kwargs.get(name, False)
        check(value in (True, False), f"{name} in --reward_kwargs is true or false, not {value!r}")
        return bool(value)

    @abstractmethod
    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        """Returns a function from the fields that it `needs` to a score."""

    def load(self, setup: Setup) -> Caller:
        grader = self.grader(setup)
        call = effort.limited(grader) if self.is_quick else grader
        return Caller(self.needs._replace(kwargs=self.accepted()), call)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        used = (getattr(settings, name) for name in self.uses)
        return [source_of(self), *(each if isinstance(each, str) else float(each) for each in used)]


def built_in(name: str, kwargs: Mapping[str, Any]) -> BuiltIn:
    return resolve(REWARDS[name])(name, name, kwargs=dict(kwargs))


def source_of(reward: Reward) -> str:
    """Returns a digest of a built-in's module, or of its package, so that a better grader counts.

    Any edit of those files, even of a comment, makes the saved scores of that reward unusable.
    """
    file = Path(inspect.getfile(type(reward)))
    here = Path(__file__).parent
    files = [file] if file.parent == here else sorted(file.parent.glob("*.py"))
    files += [
        here / "answers.py",
        here / "choice.py",
        here / "hedges.py",
    ]  # which several graders use
    files += [here.parent / "data" / name for name in ("options.py", "final_words.py")]
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).hexdigest()
