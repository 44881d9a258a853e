"""llama.cpp's server on the loopback address, with a small chat model."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import urllib3

from tests.support import ROOT

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    """The model in llama.cpp's format, since conda-forge's package has no converter."""
    import gguf
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL)
    config, tokenizer = model.config, AutoTokenizer.from_pretrained(CHAT_MODEL)
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    kinds, added = gguf.TokenType, tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokens)
    file.add_token_types(
        [kinds.CONTROL if n in added else kinds.NORMAL for n in range(len(tokens))]
    )
    file.add_token_merges([" ".join(pair) for pair in merges])
    file.add_bos_token_id(tokenizer.bos_token_id)
    file.add_eos_token_id(tokenizer.eos_token_id)
    file.add_add_bos_token(False)
    file.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    types = gguf.GGMLQuantizationType
    for name, parameter in model.named_parameters():
        values = parameter.detach().float().numpy()
        if "q_proj" in name or "k_proj" in name:  # it rotates neighbours, and not a head's halves
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = types.Q8_0 if values.ndim == 2 else types.F32
        name = names.get_name(name, try_suffixes=[".weight"])
        file.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


class LlamaServer:
    def __init__(self, port):
        self.address = f"http://127.0.0.1:{port}"

    def get(self, path):
        return urllib3.request("GET", self.address + path, retries=False)

    def is_up(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return self.get("/health").status == 200

    def steps(self):
        """How often the model has run, by the server's own count."""
        lines = (line.split() for line in self.get("/metrics").data.decode().splitlines())
        return next(int(line[1]) for line in lines if line[0] == "llamacpp:n_decode_total")


@contextlib.contextmanager
def serve(folder):
    """CI has installed it, so there its absence is a failure."""
    places = os.pathsep.join([str(ROOT / "build/llama/bin"), os.environ["PATH"]])
    if not (program := shutil.which("llama-server", path=places)):
        assert os.environ.get("CI") != "true"
        pytest.skip("there is no llama-server; .ci/run installs one")
    write_gguf(model := Path(folder, "chat.gguf"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = LlamaServer(port := free.getsockname()[1])
    flags = f"--host 127.0.0.1 --port {port} --threads 1 --metrics"
    with subprocess.Popen([program, "--model", model, "--offline", *flags.split()]) as process:
        try:
            while not server.is_up():
                assert process.poll() is None
                time.sleep(0.2)
            yield server
        finally:
            process.kill()
            model.unlink()
