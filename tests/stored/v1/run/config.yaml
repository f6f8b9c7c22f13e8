# The resolved config of an EnvHub run.
seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: -1
  min_epochs: null
  max_steps: 2
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: 50
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: run
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy:
      words: up down left right ice hole edge goal
      layers: 1
      width: 8
      heads: 2
    agent:
      system_prompt: ''
      turn_prompt: '{observation}'
      reply_format: null
      memory: null
      history: null
      screenshots: 3
      max_actions: 1
      constrain: true
      temperature: 1.0
      max_tokens: 256
      max_prompt_tokens: null
    workflow: null
    snapshots: null
    rewards: null
    allocation:
      mode: turns
      gamma: null
    replay:
      capacity: 2
      max_age: 50
    resample_rounds: 0
    filters: null
    estimator:
      class_path: envhub.lightning_modules.GAE
      init_args:
        gamma: 1.0
        lam: 1.0
        whiten: true
        critic:
          model: null
          lr: null
          weight: 1.0
          clip: 0.5
    loss: null
    aggregation:
      mode: null
      sequence: episode
      max_length: null
    kl: null
    importance: null
    epochs: 1
    mini_batch_size: null
    optimizer: null
    schedule:
      warmup: 0
      decay: constant
      floor: 0.0
      iterations: null
    max_grad_norm: 1.0
    lora: null
    freeze_embeddings: false
    freeze_layers: 0.0
    freeze_vision: true
    images: null
    gradient_checkpointing: false
    pack_tokens: 2048
    sampler: null
    overlap: 0
    max_sampler_gap: null
    engine:
      concurrency: 256
      timeout: null
      retries: 2
    val_temperature: null
    val_workflow: null
data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/FrozenLake-v0
    env_kwargs:
      observation_mode: local
      max_episode_steps: 3
    envs: null
    tasks: null
    reward: null
    groups: 1
    group_size: 2
    train_tasks: null
    val_tasks: 1
    test_tasks: 500
    curriculum: null
    isolation: auto
    max_workers: 16
    step_timeout: 120.0
checkpoint_every: null
save_every: null
prompt_file: null
