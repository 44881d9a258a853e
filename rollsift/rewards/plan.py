"""Decides which rewards a run has and which processes call them, and checks them beforehand."""

import json
import os
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from rollsift import machine
from rollsift.cache.fingerprints import table_name, without_credentials
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.data import columns, deferred, gold_forms, sizes
from rollsift.data.claims import Claim
from rollsift.media.responses import kinds_marked
from rollsift.rewards.auto import Auto
from rollsift.rewards.choice import Choice
from rollsift.rewards.column import Column, default_spec
from rollsift.rewards.function import pickling
from rollsift.rewards.function.importing import check_neighbours_differ, is_library
from rollsift.rewards.function.shipping import Shipment, pack
from rollsift.rewards.inputs import check_needs, data_sources
from rollsift.rewards.parsing import parse_rewards
from rollsift.rewards.pool.dispatch import Pool
from rollsift.rewards.pool.process import check_loadable, is_reward_process
from rollsift.rewards.reward import (
    BuiltIn,
    CalledReward,
    Named,
    Needs,
    Resources,
    Reward,
    Setup,
    Takes,
)
from rollsift.rewards.session import Session
from rollsift.run_state import RunState, storage_options
from rollsift.settings.flags import check
from rollsift.settings.score import ScoreSettings

_ONE_CHECK_AT_A_TIME = threading.Lock()

# The fields that the grouping leaves as they are.
_AS_READ = frozenset(("prompt", "response", "ground_truth", "data_source", "extra_info"))


class ScorePlan:
    """A run's rewards, and what they need. Raises if one cannot be parsed or loaded."""

    def __init__(self, settings: ScoreSettings, device: str, shares_kwargs: bool = False) -> None:
        """Parses the rewards, and loads them.

        With `shares_kwargs`, some of --reward_kwargs may be for the rewards of another plan.
        """
        check(
            not is_reward_process(),
            "importing it starts to score. Put that under `if __name__ == '__main__':`",
        )
        if settings.tokenizer:
            load_tokenizer(settings.tokenizer)
        rewards = parse_rewards(settings.specs(), settings)
        # The plan travels to every worker, and a user's function only inside its reward.
        self.settings = replace(settings, reward=list(map(str, rewards))[: len(settings.specs())])
        self.id, self.device = uuid.uuid4().hex, device
        self._path = tuple(os.path.abspath(folder) for folder in (*sys.path, os.curdir))
        self._needs: dict[CalledReward, Needs] = {}
        self._fingerprints: dict[CalledReward, str] = {}
        self._parts: set[CalledReward] = set()
        self._is_sent, self._shares_kwargs = False, shares_kwargs
        self._shipment: Shipment | None = None
        self._rewards = self._load(rewards) if rewards else []

    def skips_reasoning(self) -> bool:
        """Returns whether all of its rewards read only what follows a response's reasoning."""
        return all(
            isinstance(reward, CalledReward) and reward.skips_reasoning(self.settings)
            for reward in self._rewards
        )

    def rewards(self, batch: pa.RecordBatch) -> list[Reward]:
        """Returns the rewards for a batch, or raises if they cannot score its rows."""
        if not self._rewards:
            self._rewards = self._load(parse_rewards([(None, default_spec(batch))], self.settings))
        for reward, needs in self._needs.items():
            check_needs(batch, reward, needs, bool(self.settings.tokenizer))
            for source, complaint in gold_forms.complaints(batch.schema):
                parts = reward.parts(self.settings, [source])
                check(not any(isinstance(part, Choice) for part in parts), complaint)
            if "data_source" in needs.required and columns.DATA_SOURCE in batch.schema.names:
                for part in self._note_parts(reward, data_sources(batch)):
                    if isinstance(part, BuiltIn):
                        check_needs(batch, part, part.needs, bool(self.settings.tokenizer))
        if batch.num_rows or not self._is_sent:  # the launcher infers schemas on no rows
            self.check_this_machine()
        return self._rewards

    def known(self) -> list[Reward]:
        """Returns the rewards, or none while they have yet to be told from the rollouts."""
        return self._rewards

    def claims(self) -> tuple[Claim, ...]:
        """Returns each known reward's claim to decide a pass."""
        return tuple(reward.claim for reward in self._rewards)

    def reads(self, schema: pa.Schema, is_graded: bool) -> frozenset[str]:
        """Returns which of the prompt and the response the rewards have yet to look at."""
        rewards = self._rewards or self.rewards(columns.empty_batch(schema))
        left = [each for each in rewards if not (is_graded and isinstance(each, CalledReward))]
        stored = [reward.target for reward in left if isinstance(reward, Column)]
        return deferred.text_named(schema, *stored) if len(stored) == len(left) else deferred.TEXT

    def can_grade_first(self, schema: pa.Schema, input_bytes: int) -> bool:
        """Returns whether its calls are best made before the grouping, in the input's order."""
        rewards = self._rewards or self.rewards(columns.empty_batch(schema))
        called = [reward for reward in rewards if isinstance(reward, CalledReward)]
        # A function that has to give up is loaded a second time, which a small input would feel.
        is_large = input_bytes >= sizes.GRADED_FIRST

        def suits(reward: CalledReward) -> bool:
            if not reward.is_users_code:
                return isinstance(reward, BuiltIn | Auto)
            needs = self._needs[reward]
            is_plain = needs.takes == Takes.ONE_ROLLOUT and _AS_READ.issuperset(needs.fields)
            is_heavy = needs.awaits or needs.on_device or kinds_marked(schema)
            return is_large and is_plain and not is_heavy

        return bool(called) and all(map(suits, called))

    def has_function(self) -> bool:
        return any(reward.is_users_code for reward in self._needs)

    def check_this_machine(self) -> None:
        with _ONE_CHECK_AT_A_TIME:  # another thread may add a part, or be trying the sandbox
            for reward in list(self._parts):
                reward.check_machine(self.settings)

    def takes_groups(self) -> bool:
        """Returns whether a rollout's score may depend on the others of its call."""
        return any(needs.takes == Takes.WHOLE_GROUPS for needs in self._needs.values())

    def asks_for(self, field: str) -> bool:
        return any(field in needs.fields for needs in self._needs.values())

    def has_model(self) -> bool:
        return any(self._resources(reward).model for reward in self._needs)

    def send_away(self, is_on_workers: Callable[[str], bool]) -> None:
        """Prepares the plan for other machines: packs the user's code, unless they have it."""
        if self._is_sent:
            return
        self._is_sent = True
        for reward in self._needs:
            reward.pack_for_other_machines()
        homes = {name: home for needs in self._needs.values() for name, home in needs.homes}
        named = {reward.file() for reward in self._needs}
        files = [file for file in self.code() if file in named or not is_library(file)]
        if all(map(is_on_workers, files)):
            self._path = tuple(filter(is_on_workers, (*homes.values(), *self._path)))
        else:
            self._shipment = pack(files, homes, self._path)

    def needs(self, reward: CalledReward) -> Needs:
        return self._needs[reward]

    def code(self) -> dict[str, str]:
        """Returns the user's files that the rewards may run, and their digests."""
        return {name: digest for needs in self._needs.values() for name, digest in needs.code}

    def fingerprint(self, reward: CalledReward) -> str:
        """Returns the name of its table in the cache."""
        return self._fingerprints[reward]

    def fingerprints(self) -> list[str]:
        return list(self._fingerprints.values())

    def is_pure(self, reward: CalledReward) -> bool:
        """Returns whether its scores of the rows so far depend on nothing but their keys."""
        graders = (part for part in self._parts if isinstance(part, BuiltIn))
        is_router = not reward.parts(self.settings, ())
        return all(part.is_pure for part in graders) if is_router else reward.is_pure

    def _fingerprint(self, reward: CalledReward, needs: Needs) -> str:
        arguments: Any = without_credentials({name: reward.kwargs[name] for name in needs.kwargs})
        try:
            json.dumps(arguments)
        except (TypeError, ValueError):
            arguments = pickling.digest(arguments)
        about = reward.fingerprint(self.settings, dict(needs.code))
        return table_name("scores", [type(reward).__name__, about, arguments])

    def _load(self, rewards: list[Reward]) -> list[Reward]:
        called = [reward for reward in rewards if isinstance(reward, CalledReward)]
        for reward in called:
            self._note_parts(reward, ())
        check_neighbours_differ(filter(None, (reward.file() for reward in called)))
        # Each function is loaded alone, or its fingerprint would have the others' code in it.
        theirs = [(reward,) for reward in called if reward.is_users_code]
        for sharing in (*theirs, *self._by_pool([r for r in called if not r.is_users_code])):
            setup = Setup(sharing, self.settings, self._path, machine.memory(), check_only=True)
            self._needs.update(zip(sharing, check_loadable(setup), strict=True))
        self._needs = {reward: self._needs[reward] for reward in called}
        if not self._shares_kwargs:
            self._check_kwargs()
        self._fingerprints = {r: self._fingerprint(r, needs) for r, needs in self._needs.items()}
        return rewards

    def _note_parts(self, reward: CalledReward, data_sources: Sequence[str]) -> list[CalledReward]:
        parts = reward.parts(self.settings, data_sources)
        for part in set(parts) - self._parts:
            part.check_settings(self.settings)
            self._parts.add(part)
        return parts

    def _check_kwargs(self) -> None:
        accepted = {name for needs in self._needs.values() for name in needs.kwargs}
        for reward, needs in self._needs.items():
            own = self.settings.reward_kwargs.get(reward.name)
            if isinstance(own, dict) and own.keys() <= set(needs.kwargs):
                accepted.add(reward.name)
        unused = [name for name in self.settings.reward_kwargs if name not in accepted]
        check(not unused, f"no reward takes {', '.join(map(repr, unused))} of --reward_kwargs")

    def _resources(self, reward: CalledReward) -> Resources:
        """Returns what a reward's processes need.

        Like a server's, each call of an `async` function that may run at once has a process.
        """
        asked, needs = reward.resources(self.settings), self._needs.get(reward)
        asked = asked._replace(model=True) if needs and needs.on_device else asked
        awaits = needs and needs.awaits and not needs.on_device
        return asked._replace(processes=self.settings.http_concurrency) if awaits else asked

    def _by_pool(self, rewards: Sequence[CalledReward]) -> list[tuple[CalledReward, ...]]:
        """Sorts the rewards into pools.

        Those that ask for no processes of their own share the cores.
        """
        asked = {reward: self._resources(reward) for reward in rewards}
        apart = [reward for reward in rewards if asked[reward].processes or asked[reward].model]
        shared = tuple(reward for reward in rewards if reward not in apart)
        return [pool for pool in (shared, *((reward,) for reward in apart)) if pool]

    def start(self, run: RunState) -> Session:
        """Starts the pools, sized for the machine that this is called on."""
        settings, pools, storage = self.settings, {}, tuple(storage_options().items())
        for number, sharing in enumerate(self._by_pool(list(self._needs))):
            asked = list(map(self._resources, sharing))
            size, device = asked[0].processes or settings.num_processes or machine.cores(), "cpu"
            if asked[0].model:
                device = machine.choose_device(self.device)
                size = machine.count_gpus() if device == "cuda" else 1
            least = max(each.least_memory for each in asked)
            memory = settings.reward_memory or max(least, machine.memory() // (2 * size))
            code = tuple(pair for reward in sharing for pair in self._needs[reward].code)
            setup = Setup(sharing, settings, self._path, memory, device, code=code)
            setup = self._for_this_machine(setup._replace(storage=storage))
            among = run.demands.worker_processes if all(each.is_quick for each in sharing) else 1
            pool = Pool(setup, size, f"{run.id}-{self.id}-{number}", among)
            pools.update(dict.fromkeys(sharing, pool))
        return Session(pools, settings.max_failure_rate)

    def _for_this_machine(self, setup: Setup) -> Setup:
        if self._is_sent:  # Beam's worker pool never reads standard output, which would fill up
            setup = setup._replace(prints_to=2)
        if not self._shipment:
            return setup
        if not any(reward.is_users_code for reward in setup.rewards):
            return setup._replace(path=())
        shipped = self._shipment.unpack(os.path.realpath(tempfile.mkdtemp(prefix="rollsift-code-")))
        path = tuple(shipped.folder + folder for folder in self._shipment.path)
        return setup._replace(path=path, shipped=shipped)


def reach_of(settings: ScoreSettings) -> tuple[Named, Named]:
    """Returns the models and the servers that the workers must reach.

    Nothing is loaded for this.
    """
    named = [(name, spec) for name, spec in settings.specs() if isinstance(spec, str)]
    rewards = parse_rewards(named, settings)
    models = [("--tokenizer", settings.tokenizer)] if settings.tokenizer else []
    models += [model for reward in rewards for model in reward.models()]
    return models, [server for reward in rewards for server in reward.servers()]
