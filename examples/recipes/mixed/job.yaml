sources:
  sums:
    prompts: examples/recipes/mixed/sums.jsonl
    set: {ground_truth: "split_part(answer, '#### ', 2)"}
    prompt_template: "{prompt}\nPut your answer in a box."
  quiz:
    prompts: examples/recipes/mixed/quiz.jsonl
    where: "subject like '%physics'"
  functions:
    prompts: examples/recipes/mixed/functions.jsonl
source_reward: {sums: math, quiz: choice, functions: code}
num_generations: 64
min_pass_rate: 0.01
max_pass_rate: 0.8
mix: data_source=sums:0.5,quiz:0.25,functions:0.25
order_by: pass_rate desc
export: verl
