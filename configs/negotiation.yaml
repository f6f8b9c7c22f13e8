# A 135M model learns to strike deals, against itself and a scripted negotiator, on two CPU cores.
seed_everything: 0

trainer:
  default_root_dir: runs/negotiation
  max_steps: 40
  val_check_interval: 20

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/Negotiation-v0
    env_kwargs:
      max_cycles: 3
    groups: 2
    group_size: 8
    val_tasks: 128

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    freeze_embeddings: true
    freeze_layers: 0.5
    workflow:
      class_path: envhub.agents.MultiAgent
      init_args:
        opponent: [policy, expert]
    val_workflow:
      class_path: envhub.agents.MultiAgent
      init_args:
        opponent: expert
    agent:
      system_prompt: "{guide}"
      turn_prompt: "{observation}"
      constrain: true
      max_tokens: 12
    estimator:
      class_path: envhub.lightning_modules.GiGPO
      init_args:
        gamma: 1.0
        mode: mean_norm
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        entropy_bonus: 0.02
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-5
        betas: [0.9, 0.99]
        weight_decay: 0.0
        fused: true
