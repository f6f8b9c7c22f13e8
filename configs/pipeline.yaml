# For `envhub pipeline`: a few demonstrations, SFT on them, RL from there, and a report on all three.
# The shop is the quickstart's, which is far easier than the benchmark.
folder: runs/pipeline
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: envhub/WebShop-v0
env_kwargs:
  observation_mode: compact
  suggest_query: true
  look_alikes: 1
  page_size: 3
  max_results: 3
  max_episode_steps: 5
agent:
  system_prompt: You are shopping online.
  turn_prompt: "{observation}"
  constrain: true
  max_tokens: 32

stages:
  collect:
    run: rollout
    player: expert
    tasks: 64
  data:
    run: dataset
    min_score: 1
    val_fraction: 0.25
  sft:
    trainer: {max_epochs: 1}
    data: {batch_size: 4}
    model:
      freeze_embeddings: true
      freeze_layers: 0.5
      optimizer: {class_path: torch.optim.AdamW, init_args: {lr: 1.0e-4, fused: true}}
  rl:
    trainer: {max_steps: 40, val_check_interval: 20}
    data: {groups: 2, group_size: 8, val_tasks: 32}
    model:
      freeze_embeddings: true
      freeze_layers: 0.5
      rewards:
        - class_path: envhub.agents.EnvReward
        - class_path: envhub.agents.SuccessBonus
      estimator: {class_path: envhub.lightning_modules.GiGPO, init_args: {gamma: 1.0, mode: mean_norm}}
      optimizer: {class_path: torch.optim.AdamW, init_args: {lr: 3.0e-5, fused: true}}
  report:
    run: eval
    tasks: 100
