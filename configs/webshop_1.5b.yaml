# Qwen2.5-1.5B on WebShop (1,000 products), with the settings of the GiGPO paper (arXiv 2505.10978).
# It is laid out for 2 GPUs of 80 GB, and has not been run on a GPU: try `envhub preflight` first.
# Get the data with `envhub data webshop --nouns`, and add --data.env_kwargs.data_dir official
seed_everything: 0
prompt_file: null # a YAML file with your own system_prompt, turn_prompt and history_prompt

trainer:
  default_root_dir: runs/webshop_1.5b
  max_steps: 150
  val_check_interval: 5
  accelerator: gpu
  devices: 2
  precision: bf16-mixed
  strategy:
    class_path: envhub.lightning_modules.DeepSpeed
    init_args:
      stage: 2

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/WebShop-v0
    env_kwargs:
      data_dir: ??? # required, so that nobody trains on generated content by accident
      anchor: observation
      max_episode_steps: 15
    groups: 16
    group_size: 8
    val_tasks: 128 # of the goals 500 to 1499, which are never trained on
    protocols:
      paper: # the figure to compare with the paper's
        label: the GiGPO paper's protocol
        split: all
        tasks: 128

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: Qwen/Qwen2.5-1.5B-Instruct
    sampler:
      class_path: envhub.integrations.vllm.VLLMSampler
      init_args:
        engine_args:
          max_model_len: 4608
    agent:
      system_prompt: "" # so the chat template's own default applies
      turn_prompt: |-
        You are buying a product for a customer in an online shop.
        The customer's request: {instruction}

        Your most recent steps, with the page that you saw and the action that you took:
        {history}

        This is step {step}. The page now shows:
        {observation}

        Admissible actions:
        {actions}

        Decide on your next action. You must first reason step by step about your situation and about which action best serves the request, and put that reasoning inside <think> </think> tags. Then write exactly one admissible action inside <action> </action> tags.
      reply_format:
        class_path: envhub.agents.TaggedAction
        init_args:
          lowercase: true
          allow_trailing_text: true
          allow_chinese: false
      history: 2
      max_tokens: 512
      max_prompt_tokens: 4096
    val_temperature: 0.4
    rewards:
      - class_path: envhub.agents.SuccessBonus
        init_args:
          value: 10.0
    estimator:
      class_path: envhub.lightning_modules.GiGPO
      init_args:
        gamma: 0.95
        step_weight: 1.0
        mode: mean_norm
        baseline: turns
        invalid_penalty: 0.1
        invalid_when: format
    loss:
      class_path: envhub.lightning_modules.ClippedLoss
      init_args:
        dual_clip: 3.0
        entropy_bonus: 0.001
    kl:
      weight: 0.01
      estimator: k3
    mini_batch_size: 64
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1.0e-6
    gradient_checkpointing: true
    pack_tokens: 8192
