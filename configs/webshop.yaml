# The quickstart: GiGPO teaches a 135M model to shop, in about ten minutes on two CPU cores.
# The shop is generated and far easier than the benchmark. For that, see webshop_cpu.yaml.
seed_everything: 0

trainer:
  default_root_dir: runs/webshop
  max_steps: 90 # iterations: play a batch of tasks, then update
  val_check_interval: 45

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/WebShop-v0
    env_kwargs:
      observation_mode: compact
      suggest_query: true
      look_alikes: 1
      page_size: 3
      max_results: 3
      max_episode_steps: 5 # search, open, two options, buy
    groups: 2
    group_size: 8
    val_tasks: 64

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    freeze_embeddings: true
    freeze_layers: 0.5 # the lower half, so the update takes a third less time
    agent:
      system_prompt: You are shopping online.
      turn_prompt: "{observation}"
      constrain: true
      max_tokens: 32
    rewards:
      - class_path: envhub.agents.EnvReward
      - class_path: envhub.agents.SuccessBonus
    estimator:
      class_path: envhub.lightning_modules.GiGPO
      init_args:
        gamma: 1.0 # with a discount, buying at once would look better than it is
        mode: mean_norm
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        entropy_bonus: 0.05 # keeps it trying options until it finds that they pay
        barrier: 0.04 # and brings them back if it has learnt to buy at once
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 6.0e-5
        betas: [0.9, 0.99]
        weight_decay: 0.0
        fused: true
    schedule: {decay: linear, floor: 0.3, iterations: 90}
    val_temperature: 0.4 # as in the GiGPO paper; at 1, it still explores
