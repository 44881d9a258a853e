from rollsift.transforms import GenerateRollouts, GenerateSettings
from tests.generation.openai_server import serve
from tests.transforms.beam import through


def test_each_different_prompt_becomes_one_group():
    with serve() as server:
        generate = GenerateRollouts(GenerateSettings(generator=server.address, num_generations=2))
        seen = through(generate, [{"prompt": p} for p in ("mixed", "flat", "mixed")])
    made = sorted((row["prompt"], row["response"][-1]) for row in seen.kept)
    assert made == [("flat", "0"), ("flat", "0"), ("mixed", "0"), ("mixed", "1")]
    assert seen.reasons() == ["duplicate_prompt"]
