"""Sets up the parts of a pipeline that need more than one stage's settings."""

from dataclasses import replace

from rollsift.curation.tokenizer import load_tokenizer
from rollsift.data import columns
from rollsift.errors import UserError
from rollsift.groups.text_digests import is_left_empty
from rollsift.output.exports.choosing import Context
from rollsift.output.folder import OutputFolder
from rollsift.pipelines.job import Job
from rollsift.readers.plan import SourcePlan
from rollsift.readers.rereading import is_worth_rereading
from rollsift.readers.sources import entries_of
from rollsift.rewards.reward import Form
from rollsift.run_state import MONITOR
from rollsift.storage.paths import StoragePath
from rollsift.storage.saved_work import SavedWork
from rollsift.transforms import (
    GenerateSettings,
    ReadKoalaPrompts,
    ReadRollouts,
    ScoreRollouts,
    ScoreSettings,
    WriteShards,
)


class Parts:
    """Also tells the launcher where the job works, and what its results depend on."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.write = WriteShards(job.files.output, job.write, config=job.config())
        self.folder = self.write.folder
        self.saved = SavedWork(self.folder.saved, job.score.max_failure_rate)
        reads = _reads(job, self.folder)
        self.read_prompts = reads[0] if job.files.prompts else None
        self.read_rollouts = reads[-1] if job.files.rollouts else None
        self.files = [file for read in reads for file in read.plan.files]
        self.folder.check_not_a_source(file.place for file in self.files)
        MONITOR.expect("reading", sum(file.size for file in self.files))
        self.score = ScoreRollouts(_scoring(job, reads[0]), device=job.select.device)
        self.score.plan.store = self.saved
        self.text_left_in = reads[0].plan if self._can_leave_text(reads[0].plan) else None

    def _can_leave_text(self, source: SourcePlan) -> bool:
        """Whether the writer is the first to need the prompts and the responses."""
        job = self._job
        if job.files.prompts or job.export.export or job.score.num_examine:
            return False
        if not is_worth_rereading(source):
            return False
        rewards = self.score.plan.rewards(columns.empty_batch(source.schema))
        if any(reward.form not in (Form.COLUMN, Form.VECTOR) for reward in rewards):
            return False
        named = (job.filter.filter_metric, *(reward.target for reward in rewards))
        return not any(is_left_empty(source.schema, name) for name in named if name)

    @property
    def reward_code(self) -> dict[str, str]:
        """Complete only once the graph is built, which chooses the default reward."""
        return self.score.plan.code()

    def export_context(self) -> Context:
        job = self._job
        return Context(
            job.export,
            tokenizer=job.score.tokenizer,
            filter_metric=job.filter.filter_metric,
            seed=job.select.seed,
            keep_order=job.write.keep_order,
            scored_by_model=self.score.plan.has_model(),
            asked_as_chat=_asks_as_chat(job.generate),
        )


def _reads(job: Job, output: OutputFolder) -> list[ReadKoalaPrompts | ReadRollouts]:
    named = ((ReadKoalaPrompts, job.files.prompts), (ReadRollouts, job.files.rollouts))
    sources = [(read, source) for read, source in named if source]
    output.check_not_a_source(
        StoragePath.of(entry) for _, source in sources for entry in entries_of(source)
    )
    settings = job.read
    if job.encode.tokenizer and settings.pad_token_id is None:
        settings = replace(settings, pad_token_id=load_tokenizer(job.encode.tokenizer).pad_token_id)
    reads = [read(source, settings, joined=len(sources) > 1) for read, source in sources]
    for flag, complaint in reads[0].plan.absent.items():
        if all(flag in read.plan.absent for read in reads):
            raise UserError(complaint)
    return reads


def _scoring(job: Job, read: ReadKoalaPrompts | ReadRollouts) -> ScoreSettings:
    """A score that is stored with a prompt says nothing about a response that is yet to be made."""
    if job.score.reward or not job.generate.generator:
        return job.score
    if columns.DATA_SOURCE not in read.plan.schema.names:
        raise UserError(
            "--generator needs --reward, as math or FILE.py:FUNCTION, or prompts with a data source"
        )
    return replace(job.score, reward=("auto",))


def _asks_as_chat(how: GenerateSettings) -> bool:
    """A local model without a chat template continues the text as it is."""
    if not how.generator or how.raw_prompts:
        return False
    return how.is_server or bool(load_tokenizer(how.tokenizer or how.generator).chat_template)
