# Qwen3-VL-8B on the simulated phone, with the recipe of MAI-UI (arXiv 2512.22047).
# It is laid out for 8 GPUs of 80 GB, and has not been run on a GPU: try `envhub preflight` first.
# docs/gui.md lists where it differs from the paper.
seed_everything: 0
prompt_file: null # a YAML file with your own system_prompt, such as a checkpoint's

trainer:
  default_root_dir: runs/mobile_8b
  max_steps: 200
  val_check_interval: 10
  accelerator: gpu
  devices: 8
  precision: bf16-mixed
  strategy:
    class_path: envhub.lightning_modules.DeepSpeed
    init_args:
      stage: 3

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/Mobile-v0
    env_kwargs:
      width: 720
      max_episode_steps: 50
    groups: 16
    group_size: 16
    train_tasks: 1000 # so that tasks come back, which replay and the curriculum need
    curriculum:
      revisit: 0.5
    val_tasks: 128

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: Qwen/Qwen3-VL-8B-Instruct
    images:
      max_pixels: 1200000 # a 720 x 1600 screenshot; vLLM sets memory aside for the largest image
    sampler:
      class_path: envhub.integrations.vllm.VLLMSampler
      init_args:
        engine_args:
          max_model_len: 18432
          gpu_memory_utilization: 0.65
    agent:
      reply_format:
        class_path: envhub.agents.MobileUse
      screenshots: 3
      max_tokens: 2048
      max_prompt_tokens: 16384
    val_temperature: 0.0
    rewards:
      - class_path: envhub.agents.SuccessBonus
      - class_path: envhub.agents.RepetitionPenalty
    replay:
      capacity: 1000
    estimator:
      class_path: envhub.lightning_modules.GRPO
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        clip_low: 0.2
        clip_high: 0.3
    mini_batch_size: 512 # in a single step, the ratio would be 1 and never be clipped
    importance: {cap: 2} # a replayed episode was sampled by older weights
    aggregation:
      mode: token_mean
    kl: null
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1.0e-6
    gradient_checkpointing: true
    pack_tokens: 16384
