# Over alfworld.yaml: distillation alone, from the model that the stage `rl` trains.
trainer:
  max_steps: 36
  val_check_interval: 12
data:
  init_args:
    groups: 4
    group_size: 1
model:
  init_args:
    teacher:
      model: runs/alfworld_cpu/rl/model
      reward_weight: 0
      temperature: 0.5
    optimizer:
      init_args: {lr: 3.0e-5, betas: [0.5, 0.99]}
    schedule: {warmup: 2}
