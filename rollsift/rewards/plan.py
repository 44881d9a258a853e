"""Decides which rewards a run has and which processes call them, and checks them beforehand."""

import functools
import os
import sys
import tempfile
import uuid
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from rollsift import machine
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.data import columns, fields, schemas, sizes
from rollsift.errors import UserError
from rollsift.machine import choose_device, count_gpus
from rollsift.rewards import auto, column
from rollsift.rewards.function.importing import check_neighbours_differ, is_library
from rollsift.rewards.function.shipping import Parcel, pack
from rollsift.rewards.inputs import check_needs
from rollsift.rewards.journal import Store
from rollsift.rewards.pool.dispatch import Pool
from rollsift.rewards.pool.process import check_loadable
from rollsift.rewards.pool.protocol import Needs, Setup
from rollsift.rewards.pool.shared import Pools
from rollsift.rewards.programs.grader import check_sandbox
from rollsift.rewards.reward import Form, Reward, parse_rewards
from rollsift.settings.flags import check
from rollsift.settings.stages import ScoreSettings

_LEAST_MEMORY = 512 * sizes.MB
# Above the sandbox's own limit, at which a greedy program is wrong rather than a failed reward.
_LEAST_MEMORY_FOR_CODE = 3072 * sizes.MB
_check_sandbox_once = functools.cache(check_sandbox)


class ScorePlan:
    """Raises if a reward cannot be parsed or loaded."""

    def __init__(self, settings: ScoreSettings, device: str) -> None:
        self.settings, self.device = settings, device
        self.store: Store | None = None  # set, by the command, to save results
        self.run = uuid.uuid4().hex
        self._path = tuple(os.path.abspath(folder) for folder in (*sys.path, os.curdir))
        self._needs: dict[Reward, Needs] = {}
        self._runs_programs = self._is_sent = False
        self._parcel: Parcel | None = None
        if settings.tokenizer:
            load_tokenizer(settings.tokenizer)
        self._rewards = (
            self._load(parse_rewards(settings.reward, settings)) if settings.reward else []
        )

    def rewards(self, batch: pa.RecordBatch) -> list[Reward]:
        """Also raises for rows that these rewards cannot score."""
        if not self._rewards:
            self._rewards = self._load(parse_rewards([column.default_spec(batch)], self.settings))
        for reward, needs in self._needs.items():
            check_needs(batch, reward, needs, bool(self.settings.tokenizer))
            if reward.is_built_in("auto"):
                self._check_data_sources(batch)
        if batch.num_rows or not self._is_sent:  # the launcher rehearses on no rows
            self.check_this_machine()
        return self._rewards

    def check_this_machine(self) -> None:
        if self._runs_programs and not self.settings.unsafe_no_sandbox:
            _check_sandbox_once()

    def has_model(self) -> bool:
        return any(reward.form == Form.MODEL for reward in self._rewards)

    def send_away(self, is_on_workers: Callable[[str], bool]) -> None:
        """Prepares the plan for other machines: packs the user's code, unless they have it."""
        if self._is_sent:
            return
        self._is_sent = True
        homes = {name: home for needs in self._needs.values() for name, home in needs.homes}
        named = {reward.target.rpartition(":")[0] for reward in self._rewards}
        files = [file for file in self.code() if file in named or not is_library(file)]
        if all(map(is_on_workers, files)):
            self._path = tuple(filter(is_on_workers, (*homes.values(), *self._path)))
        else:
            self._parcel = pack(files, homes, self._path)

    def needs(self, reward: Reward) -> Needs:
        return self._needs[reward]

    def code(self) -> dict[str, str]:
        return {path: digest for needs in self._needs.values() for path, digest in needs.code}

    def _load(self, rewards: list[Reward]) -> list[Reward]:
        if any(reward.is_built_in("code") for reward in rewards):
            self._check_code()
        check_neighbours_differ(r.target for r in rewards if r.form == Form.FUNCTION)
        for lane in _lanes(rewards):
            setup = Setup(lane, self.settings, self._path, machine.memory(), check_only=True)
            self._needs.update(zip(lane, check_loadable(setup), strict=True))
        self._check_kwargs(rewards)
        return rewards

    def _check_kwargs(self, rewards: list[Reward]) -> None:
        accepted = {name for needs in self._needs.values() for name in needs.kwargs}
        for reward in rewards:
            own = self.settings.reward_kwargs.get(reward.name)
            if (
                isinstance(own, dict)
                and reward.is_called
                and own.keys() <= set(self.needs(reward).kwargs)
            ):
                accepted.add(reward.name)
        unused = [name for name in self.settings.reward_kwargs if name not in accepted]
        check(not unused, f"no reward takes {', '.join(map(repr, unused))} of --reward_kwargs")

    def _check_code(self) -> None:
        settings = self.settings
        check(
            settings.timeout > settings.code_timeout,
            f"--timeout ({settings.timeout:g}) must be above --code_timeout "
            f"({settings.code_timeout:g}), or a slow program would not count as wrong",
        )
        self._runs_programs = True

    def _check_data_sources(self, batch: pa.RecordBatch) -> None:
        if fields.is_blank(batch):
            return
        # A row without a source is one failed rollout. A source without a reward stops the run.
        found = pc.unique(schemas.as_text(batch[columns.DATA_SOURCE])).drop_null().to_pylist()
        for source in (*columns.sampled_values(batch.schema.field(columns.DATA_SOURCE)), *found):
            try:
                name = auto.built_in_for(source, self.settings.source_reward)
            except ValueError as unknown:
                raise UserError(str(unknown)) from None
            if name == "code":
                self._check_code()

    def start_pools(self) -> Pools:
        """Sized for the machine that this is called on."""
        settings, pools = self.settings, {}
        for number, lane in enumerate(_lanes(self._rewards)):
            size, device = settings.num_processes or machine.cores(), "cpu"
            if lane[0].form == Form.SERVER:
                size = settings.http_concurrency
            if lane[0].form == Form.MODEL:
                device = choose_device(self.device)
                size = count_gpus() if device == "cuda" else 1
            runs_code = any(reward.is_built_in("code", "auto") for reward in lane)
            least = _LEAST_MEMORY_FOR_CODE if runs_code else _LEAST_MEMORY
            memory = settings.reward_memory or max(least, machine.memory() // (2 * size))
            setup = self._for_this_machine(Setup(lane, settings, self._path, memory, device))
            pools.update(dict.fromkeys(lane, Pool(setup, size, f"{self.run}-{number}")))
        return Pools(pools, settings.max_failure_rate, self.store)

    def _for_this_machine(self, setup: Setup) -> Setup:
        if self._is_sent:  # Beam's worker pool never reads standard output, which would fill up
            setup = setup._replace(prints_to=2)
        if not self._parcel:
            return setup
        if not any(reward.form == Form.FUNCTION for reward in setup.rewards):
            return setup._replace(path=())
        shipped = self._parcel.unpack(os.path.realpath(tempfile.mkdtemp(prefix="rollsift-code-")))
        path = tuple(shipped.folder + folder for folder in self._parcel.path)
        return setup._replace(path=path, shipped=shipped)


def _lanes(rewards: list[Reward]) -> list[tuple[Reward, ...]]:
    """Functions share the cores. A model has its devices to itself, and a server its requests."""
    shared = tuple(reward for reward in rewards if reward.form in (Form.FUNCTION, Form.BUILT_IN))
    apart = [(reward,) for reward in rewards if reward.form in (Form.MODEL, Form.SERVER)]
    return [lane for lane in (shared, *apart) if lane]
