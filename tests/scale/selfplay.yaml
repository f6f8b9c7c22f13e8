# The first player moves more often than the second, and each rank meets another opponent.
trainer: {accelerator: cpu, precision: 32-true, max_steps: 4, limit_val_batches: 0, enable_progress_bar: false}
data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args: {env: envhub/TicTacToe-v0, groups: 2, group_size: 4, val_tasks: 2}
model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: ???
    workflow:
      class_path: envhub.agents.MultiAgent
      init_args: {opponent: [policy, earlier, random]}
    snapshots: {every: 2}
    agent: {system_prompt: "", turn_prompt: "{observation}", constrain: true}
    pack_tokens: 400
    optimizer:
      class_path: torch.optim.SGD
      init_args: {lr: 0.05, momentum: 0.9}
