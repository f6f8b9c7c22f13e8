# GRPO teaches a 135M model to find the switch that a task names, on the text-only phone.
# An episode is one tap, inside Settings, where the switches' order varies. Real tasks are far longer.
seed_everything: 0

trainer:
  default_root_dir: runs/mobile_text
  max_steps: 50
  val_check_interval: 50

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/Mobile-v0
    env_kwargs:
      observation_mode: text
      task_types: settings.switch
      start: app
      max_episode_steps: 1
    groups: 6
    group_size: 16
    val_tasks: 100

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    freeze_embeddings: true
    freeze_layers: 0.5
    agent:
      system_prompt: You operate a phone.
      turn_prompt: "{observation}\n{instruction}"
      constrain: true
      max_tokens: 16
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        entropy_bonus: 0.08
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 5.0e-5
        betas: [0.9, 0.99]
        weight_decay: 0.0
        fused: true
    schedule:
      decay: linear
      floor: 0.2
