# A vision model on two screens. Only the first has pictures, so with two ranks one may have none.
trainer: {accelerator: cpu, precision: 32-true, max_steps: 4, limit_val_batches: 0, enable_progress_bar: false}
data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    envs:
      seen: {env: "tests.support.vision:Lamps-v0", env_kwargs: {max_episode_steps: 3}}
      read: {env: "tests.support.vision:Lamps-v0", env_kwargs: {max_episode_steps: 2, observation_mode: text}}
    groups: 2
    group_size: 4
    val_tasks: 2
model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: ???
    agent: {system_prompt: "", turn_prompt: Tap, screenshots: 2, constrain: true, max_tokens: 8}
    rewards:
      - class_path: envhub.agents.EnvReward
      - class_path: envhub.agents.LengthPenalty # so that episodes differ
        init_args: {limit: 200, per: episode}
    pack_tokens: 400
    optimizer:
      class_path: torch.optim.SGD
      init_args: {lr: 0.05, momentum: 0.9}
