# The start of the sweeps on ALFWorld's real games: GiGPO with the benchmark's own reward, which is
# only for a win, from the model that the stage `sft` of configs/alfworld_cpu.yaml trains.
trainer:
  max_steps: 40
  val_check_interval: 20

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/ALFWorld-v0
    env_kwargs:
      data_dir: official
      anchor: observation
      max_episode_steps: 16
    train_split: valid_train
    val_split: valid_seen
    val_tasks: null
    groups: 2
    group_size: 8

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: runs/alfworld_cpu/sft/model
    freeze_embeddings: true
    freeze_layers: 0.5
    agent:
      system_prompt: You are in a household.
      turn_prompt: "{observation}"
      constrain: true
      max_tokens: 24
    sampler:
      class_path: envhub.integrations.transformers.TransformersSampler
      init_args: {cache_tokens: 100000}
    estimator: envhub.lightning_modules.GiGPO
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 4.0e-5, betas: [0.9, 0.99], weight_decay: 0.0, fused: true}
    schedule: {warmup: 5, decay: linear, floor: 0.2}
