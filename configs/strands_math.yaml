# GiGPO teaches a Strands agent on a 135M model to use its calculator, on two CPU cores.
# The problems are generated, and the easiest of Math-v0: "What is 417 * 38 + 205?"
seed_everything: 0

trainer:
  default_root_dir: runs/strands_math
  max_steps: 40
  val_check_interval: 20

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    # The tasks and their reward. For your own, give `tasks` and `reward` in the place of these.
    env: envhub/Math-v0
    env_kwargs:
      task_types: [arithmetic]
      max_episode_steps: 2 # calculate, answer
    groups: 2
    group_size: 8
    val_tasks: 64

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    freeze_embeddings: true
    freeze_layers: 0.5
    workflow:
      class_path: envhub.integrations.strands.StrandsWorkflow
      init_args:
        factory: envhub.integrations.strands.stock_agent # or a function of yours
        max_turns: 2
    agent:
      constrain: true # this model was never taught the format of a call
      max_tokens: 48
    estimator:
      class_path: envhub.lightning_modules.GiGPO
      init_args:
        mode: mean_norm
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-5
        betas: [0.9, 0.99]
        weight_decay: 0.0
        fused: true
