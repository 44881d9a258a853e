"""What `rollsift run` computes, one row at a time, in plain Python and from the manual alone.

A source is a list of files, and a file is a (path, records) pair. A record is a dict, or None
for one that cannot be parsed.
"""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field

# The kind of standard deviation, and the epsilon, of each estimator that divides by one.
SCALED = {
    "flow_grpo": (statistics.pstdev, 1e-4),
    "verl": (statistics.stdev, 1e-6),
    "trl": (statistics.stdev, 1e-4),
    "openrlhf": (statistics.stdev, 1e-9),
}
ESTIMATORS = [*SCALED, "rloo", "dr_grpo", "gdpo"]


@dataclass
class Job:
    rewards: dict = field(default_factory=lambda: {"score": 1.0})  # column: weight
    vector: bool = False
    id_field: str | None = None
    bounds: dict = field(default_factory=dict)  # column: (lowest, highest)
    group_size: int | None = None
    estimator: str = "flow_grpo"
    global_std: bool = False
    clip: float | None = None
    filter_metric: str | None = None
    min_std: float | None = None
    keep_uniform: bool = False
    min_mean: float | None = None
    max_mean: float | None = None
    pass_rates: tuple | None = None  # the least and the greatest
    target_groups: int | None = None
    top_k: int | None = 2  # None keeps every rollout
    bottom_k: int = 2


@dataclass
class Row:
    """A prompt or a rollout, and what became of it."""

    file: str
    number: int
    values: dict | None
    item: int = 0
    reason: str | None = None
    joined: dict | None = None
    added: dict = field(default_factory=dict)

    @property
    def place(self):
        return self.file, self.number


@dataclass
class Group:
    rows: list
    reason: str | None = None

    @property
    def scored(self):
        return [row for row in self.rows if "reward" in row.added]

    @property
    def rewards(self):
        return [row.added["reward"] for row in self.scored]


@dataclass
class Outcome:
    prompts: list
    rollouts: list
    groups: list

    @property
    def rewards(self):
        return [reward for group in self.groups for reward in group.rewards]

    def top_mean(self, percent):
        means = []
        for rewards in filter(None, (group.rewards for group in self.groups)):
            lowest = percentile(rewards, 100 - percent)
            means.append(statistics.fmean(reward for reward in rewards if reward >= lowest))
        return statistics.fmean(means)


def run(job, rollout_files, prompt_files=None, favoured=frozenset()):
    """The outcome of a job. Ties in the selection go to the responses in `favoured`."""
    prompts = read_prompts(prompt_files or [], job.bounds)
    rollouts = read_rollouts(rollout_files, {} if prompt_files else job.bounds)
    if prompt_files:
        join(prompts, rollouts, job.id_field)
    groups = gather(rollouts, job.id_field)
    for group in groups:
        if job.group_size not in (None, len(group.rows)):
            drop(group, "wrong_group_size")
        for row in alive(group.rows):
            score(row, job)
    add_advantages([group.scored for group in groups if group.scored], job)
    filter_groups(groups, job)
    for group in groups:
        select(alive(group.rows), job, favoured)
    if job.clip is not None:
        for row in rollouts:
            clip(row.added, job.clip)
    return Outcome(prompts, rollouts, groups)


def accounts_of(rows):
    rejected = Counter(row.reason for row in rows if row.reason)
    return {"read": len(rows), "kept": len(alive(rows)), "rejected": dict(rejected)}


def alive(rows):
    return [row for row in rows if row.reason is None]


def drop(group, reason):
    group.reason = reason
    for row in alive(group.rows):
        row.reason = reason


def records(files):
    for path, rows in files:
        for number, values in enumerate(rows, 1):
            yield Row(str(path), number, values, reason="malformed_row" if values is None else None)


def read_prompts(files, bounds):
    rows = list(records(files))
    for row in alive(rows):
        row.values = row.values | {"caption": row.values["caption"].strip()}
        row.reason = out_of_bounds(row.values, bounds) if row.values["caption"] else "empty_prompt"
    return rows


def read_rollouts(files, bounds):
    rows = [item for row in records(files) for item in items(row)]
    for row in alive(rows):
        if "prompt" in row.values and not (row.values["prompt"] or "").strip():
            row.reason = "empty_prompt"
        elif row.values.get("response") is None:
            row.reason = "no_response"
        else:
            row.reason = out_of_bounds(row.values, bounds)
    return rows


def items(row):
    """One rollout for each of a row's responses, with its share of the lists beside them."""
    if row.values is None or not isinstance(row.values.get("response"), list):
        return [row]
    lists = {name: value for name, value in row.values.items() if isinstance(value, list)}
    return [
        Row(*row.place, row.values | dict(zip(lists, values, strict=True)), item)
        for item, values in enumerate(zip(*lists.values(), strict=True))
    ]


def number(value):
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def out_of_bounds(values, bounds):
    scores = {name: number(values.get(name)) for name in bounds}
    if not all(map(math.isfinite, scores.values())):
        return "bad_score"
    if not all(low <= scores[name] <= high for name, (low, high) in bounds.items()):
        return "score_out_of_range"
    return None


def words(prompt):
    """No prompt of these jobs has an indented line."""
    return " ".join(prompt.split())


def join(prompts, rollouts, id_field):
    first = {}
    for row in alive(prompts):
        key = row.values[id_field] if id_field else words(row.values["caption"])
        if first.setdefault(key, row) is not row:
            row.reason = "duplicate_prompt"
    met = set()
    for row in alive(rollouts):
        key = row.values[id_field] if id_field else words(row.values["prompt"])
        if key in first:
            row.joined = first[key].values
            met.add(key)
        else:
            row.reason = "no_prompt"
    for key in first.keys() - met:
        first[key].reason = "no_rollouts"


def gather(rollouts, id_field):
    groups = {}
    for row in alive(rollouts):
        name = row.values.get(id_field)
        key = name, name is None and words(row.values["prompt"]), row.values.get("step")
        groups.setdefault(key, Group([])).rows.append(row)
    return list(groups.values())


def score(row, job):
    stored = {name: row.values.get(name) for name in job.rewards}
    if job.vector:
        stored = {name: values and values[0] for name, values in stored.items()}
    parts = {name: number(value) for name, value in stored.items()}
    parts = {name: value for name, value in parts.items() if not math.isnan(value)}
    if not parts or not all(map(math.isfinite, parts.values())):
        row.reason = "reward_invalid"
        return
    row.added["reward"] = sum(job.rewards[name] * value for name, value in parts.items())
    row.added |= {f"reward_{name}": parts.get(name) for name in job.rewards}


def normalise(groups, estimator, global_std=False):
    """The advantages of lists of rewards. None is a reward that does not apply, and stays None."""
    everything = [value for group in groups for value in group if value is not None]
    result = []
    for group in groups:
        values = [value for value in group if value is not None]
        mean, scale = statistics.fmean(values or [0]), 1.0
        if len(set(values)) < 2:
            scale = 0.0
        elif estimator == "rloo":
            scale = len(values) / (len(values) - 1)
        elif estimator in SCALED:
            std, epsilon = SCALED[estimator]
            scale = 1 / (std(everything if global_std else values) + epsilon)
        result += [None if value is None else (value - mean) * scale for value in group]
    return result


def add_advantages(groups, job):
    rows = [row for group in groups for row in group]

    def normalised(value_of):
        values = [[value_of(row) for row in group] for group in groups]
        estimator = "trl" if job.estimator == "gdpo" else job.estimator
        return normalise(values, estimator, job.global_std)

    def store(name, values):
        for row, value in zip(rows, values, strict=True):
            row.added[name] = value

    store("advantage", normalised(lambda row: row.added["reward"]))
    parts = {n: normalised(lambda row, n=n: row.added[f"reward_{n}"]) for n in job.rewards}
    if len(parts) > 1:
        for name, values in parts.items():
            store(f"advantage_{name}", values)
    if job.estimator == "gdpo":
        sums = [
            sum(weight * (parts[name][index] or 0) for name, weight in job.rewards.items())
            for index in range(len(rows))
        ]
        store("advantage", normalise([sums], "trl"))
        for group in groups:
            if not any(row.added.get(f"advantage_{n}", 1) for row in group for n in job.rewards):
                for row in group:
                    row.added["advantage"] = 0.0
    if job.vector and rows:
        (name,) = job.rewards
        steps = range(len(rows[0].values[name]))
        positions = [normalised(lambda row, at=at: row.values[name][at]) for at in steps]
        store("advantages", [list(values) for values in zip(*positions, strict=True)])


def filter_groups(groups, job):
    for group in groups:
        if group.reason is None and not group.scored:
            group.reason = "reward_invalid"
        if group.reason is None and (reason := fault(group, job)):
            drop(group, reason)
    if job.target_groups is not None:
        for group in alive(groups)[job.target_groups :]:
            drop(group, "over_target")


def fault(group, job):
    metric = group.rewards
    if job.filter_metric:
        metric = [float(row.values[job.filter_metric]) for row in group.scored]
    flat = min(metric) == max(metric) or statistics.pstdev(metric) < (job.min_std or 0)
    if flat and len(group.rows) > 1 and not job.keep_uniform:
        return "uniform_group"
    mean = statistics.fmean(metric)
    if job.min_mean is not None and mean < job.min_mean:
        return "mean_out_of_range"
    if job.max_mean is not None and mean > job.max_mean:
        return "mean_out_of_range"
    if job.pass_rates:
        rate = statistics.fmean(value >= 1 for value in metric)
        if not job.pass_rates[0] <= rate <= job.pass_rates[1]:
            return "pass_rate_out_of_range"
    return None


def select(rows, job, favoured):
    if job.top_k is None:
        return
    for sign, count in (-1, job.top_k), (1, job.bottom_k):
        rows = sorted(
            rows,
            key=lambda row, sign=sign: (
                sign * round(row.added["advantage"], 10),
                row.values["response"] not in favoured,
            ),
        )[count:]
    for row in rows:
        row.reason = "not_selected"


def clip(added, limit):
    def clamp(value):
        if isinstance(value, list):
            return [clamp(item) for item in value]
        return None if value is None else max(-limit, min(limit, value))

    added |= {name: clamp(value) for name, value in added.items() if name.startswith("advantage")}


def percentile(values, percent):
    values = sorted(values)
    index, hundredths = divmod((len(values) - 1) * percent, 100)
    if not hundredths:
        return values[index]
    return values[index] + (values[index + 1] - values[index]) * hundredths / 100
