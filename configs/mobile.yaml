# SmolVLM-256M on screenshots of the simulated phone, in MAI-UI's format, sized for two CPU cores.
# An episode is one action. It shows the whole path at work, and is too short to learn.
# mobile_text.yaml learns on a CPU.
seed_everything: 0

trainer:
  default_root_dir: runs/mobile
  max_steps: 8

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/Mobile-v0
    env_kwargs:
      task_types: settings.switch
      start: app
      max_episode_steps: 1
    groups: 4
    group_size: 16
    val_tasks: 8

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolVLM-256M-Instruct
    images:
      do_image_splitting: false # 64 tokens for a screenshot
    freeze_embeddings: true
    agent:
      system_prompt: You operate a phone.
      reply_format:
        class_path: envhub.agents.MobileUse
      constrain: true
      max_tokens: 40
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        entropy_bonus: 0.02
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 2.0e-5
