sources:
  gsm8k:
    prompts: examples/mixed/sums.jsonl
    set: {ground_truth: "split_part(answer, '#### ', 2)"}
    prompt_template: "{prompt}\nPut your answer in a box."
  mmlu:
    prompts: examples/mixed/quiz.jsonl
    where: "subject like '%physics'"
  humaneval:
    prompts: examples/mixed/functions.jsonl
dedupe: true
near_dedupe: 0.8
exclude: examples/mixed/benchmark.jsonl
mix: data_source=gsm8k:0.5,mmlu:0.25,humaneval:0.25
export: verl
