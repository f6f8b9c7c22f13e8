# Qwen2.5-7B on ALFWorld across two machines, with the settings of the GiGPO paper.
# It is laid out for 8 GPUs of 80 GB on each, and has not been run on a GPU. The run's folder must
# be on a file system that both share. On each machine, with its own NODE_RANK, 0 or 1:
#   torchrun --nnodes 2 --nproc-per-node 8 --node-rank $NODE_RANK --master-addr $FIRST_MACHINE \
#     -m envhub fit --config alfworld_7b_two_nodes.yaml --data.env_kwargs.data_dir DATA
seed_everything: 0
prompt_file: null # a YAML file with your own system_prompt, turn_prompt and history_prompt

trainer:
  default_root_dir: runs/alfworld_7b_two_nodes
  max_steps: 150
  val_check_interval: 5
  accelerator: gpu
  devices: 8
  num_nodes: 2
  precision: bf16-mixed
  strategy:
    class_path: envhub.lightning_modules.FSDP
    init_args:
      replicas: 2 # each machine has a copy of the shards, so only gradients travel between them

data:
  class_path: envhub.lightning_modules.TaskDataModule
  init_args:
    env: envhub/ALFWorld-v0
    env_kwargs:
      data_dir: ??? # required, so that nobody trains on generated content by accident
      anchor: observation
      max_episode_steps: 50
    groups: 16
    group_size: 8
    val_split: valid_unseen # rooms that are never trained on
    val_tasks: null
    protocols:
      paper: # the figure to compare with the paper's
        label: the GiGPO paper's protocol
        split: valid_seen
        tasks: 128

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: Qwen/Qwen2.5-7B-Instruct
    sampler:
      class_path: envhub.integrations.vllm.VLLMSampler
      init_args:
        engine_args:
          max_model_len: 2560
    agent:
      system_prompt: "" # so the chat template's own default applies
      turn_prompt: |-
        You are carrying out a household task in a text-based room.
        Your task: {instruction}

        Your most recent steps, with what you saw and the action that you took:
        {history}

        This is step {step}. You now see:
        {observation}

        Admissible actions:
        {actions}

        Decide on your next action. You must first reason step by step about your situation, and put that reasoning inside <think> </think> tags. Then write exactly one admissible action inside <action> </action> tags.
      reply_format:
        class_path: envhub.agents.TaggedAction
        init_args:
          lowercase: true
          allow_trailing_text: true
          allow_chinese: false
      history: 2
      max_tokens: 512
      max_prompt_tokens: 2048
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
        mode: mean_std_norm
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
    mini_batch_size: 256
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1.0e-6
    gradient_checkpointing: true
    pack_tokens: 8192
