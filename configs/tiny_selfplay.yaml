# A transformer with random weights learns tic-tac-toe by playing itself, in a few minutes.
# Validation is against a random player, from either seat. Random play wins about 44% of those.
seed_everything: 0

trainer:
  default_root_dir: runs/tiny_selfplay
  max_steps: 100
  val_check_interval: 50

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/TicTacToe-v0
    groups: 4
    group_size: 32
    val_tasks: 1000

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy:
      words: You are X O 1 2 3 4 5 6 7 8 9
    workflow:
      class_path: envhub.agents.MultiAgent
      init_args:
        opponent: [policy, earlier] # half of the groups meet a frozen earlier version
    snapshots:
      every: 20
      keep: 6
    val_workflow:
      class_path: envhub.agents.MultiAgent
      init_args:
        opponent: random
    agent:
      system_prompt: ""
      turn_prompt: "{observation}"
      history: 0
      constrain: true
    estimator:
      class_path: envhub.lightning_modules.GiGPO
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        entropy_bonus: 0.1 # with 0.01, some seeds stop improving at about 0.6
    epochs: 2
    mini_batch_size: 128
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1.0e-3
    schedule:
      warmup: 5
      decay: linear
      floor: 0.1
