"""Estimates a model's need for memory from its configuration, without its weights."""

import math

import torch
import transformers

_MARGIN, _GB_FOR_THE_REST = 1.25, 4  # for the head and the activations; for Python, torch and Beam


def gigabytes_to_load(name: str, on_a_gpu: bool) -> int:
    """Returns the main memory of a machine that can load it. A CPU runs it in float32."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    stored = getattr(config, "dtype", None)
    width = stored.itemsize if on_a_gpu and isinstance(stored, torch.dtype) else 4
    auto = transformers.AutoModel
    if type(config) not in transformers.MODEL_MAPPING:
        auto = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        parameters = auto.from_config(config, trust_remote_code=False).num_parameters()
    return math.ceil(_MARGIN * width * parameters / 1e9) + _GB_FOR_THE_REST
