"""A model or a server that makes rollouts, and the form in which it is given its prompts."""

import uuid
from dataclasses import replace
from functools import partial

import pyarrow as pa

from rollsift.cache.folder import Cache
from rollsift.curation.prompts import encode_prompts, with_options_asked
from rollsift.curation.tokenizer import load_tokenizer, with_variables
from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.errors import UserError
from rollsift.generation import chat_server
from rollsift.generation.kwargs import check_kwargs, template_variables
from rollsift.generation.sampler import Sampler
from rollsift.generation.system_prompt import with_system_prompt
from rollsift.run_state import RunState
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings, PromptSettings


class Generator:
    """The plan of --generator. Raises if it cannot be used, as far as that shows unasked."""

    def __init__(
        self,
        settings: GenerateSettings,
        group_size: int | None = None,
    ) -> None:
        if not settings.generator:
            raise UserError("there is no --generator")
        check(
            group_size in (None, settings.num_generations),
            f"--group_size is {group_size}, and --num_generations {settings.num_generations}",
        )
        check_kwargs(settings)
        if settings.is_server:
            chat_server.connect(settings)
        else:
            from rollsift.generation.local_model import check_model

            check_model(settings.generator)
        if name := settings.policy_tokenizer:
            check(
                load_tokenizer(name).chat_template or not settings.system_prompt,
                f"--system_prompt needs a chat template, and {name} has none",
            )
        self.settings, self.group_size = settings, group_size
        self.template_variables = template_variables(settings)
        self._id = uuid.uuid4().hex

    def sampler(self, run: RunState, cache: Cache | None) -> Sampler:
        return run.share(self._id, partial(Sampler, self.settings, run, cache))

    def encoding(self, how: PromptSettings) -> PromptSettings:
        """Returns these settings with the policy's tokenizer and chat template."""
        name = self.settings.policy_tokenizer or how.tokenizer
        return replace(how, tokenizer=with_variables(name, self.template_variables))

    def encoded(self, prompts: pa.RecordBatch, how: PromptSettings | None = None) -> Outcome:
        """Encodes prompts as the policy will see them, unless an earlier stage has done so."""
        instructed = with_system_prompt(with_options_asked(prompts), self.settings.system_prompt)
        if columns.is_ours(prompts.schema, columns.PROMPT_IDS):
            return instructed
        how = how or self.encoding(PromptSettings())
        return encode_prompts(instructed.kept, how, not self.settings.raw_prompts).after(instructed)
