# Over alfworld.yaml: GiGPO as in the stage `rl` that trains the teacher, with a reward for each step.
trainer:
  max_steps: 16
  val_check_interval: 4
data:
  init_args:
    env_kwargs: {reward: progress}
    groups: 3
    group_size: 4
model:
  init_args:
    estimator:
      class_path: envhub.lightning_modules.GiGPO
      init_args: {gamma: 0.0, step_weight: 20, similarity: 0.6}
    schedule: {iterations: 60}
