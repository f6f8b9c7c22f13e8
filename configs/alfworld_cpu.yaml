# For `envhub pipeline`: SFT and then GiGPO on ALFWorld's real games, within two hours on two CPU cores.
# Get the data with `envhub data alfworld`, or give --set env_kwargs.data_dir=FOLDER.
folder: runs/alfworld_cpu
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: envhub/ALFWorld-v0
env_kwargs:
  data_dir: official
agent:
  system_prompt: You are in a household.
  turn_prompt: "{observation}"
  constrain: true
  max_tokens: 24

stages:
  # Demonstrations by an expert who has to search, and whose hand slips in one turn of ten.
  real:
    run: rollout
    player: expert
    noise: 0.1
    split: valid_train
    tasks: 150
    max_steps: 30
    env_kwargs: {expert: search}
  generated:
    run: rollout
    player: expert
    noise: 0.1
    tasks: 150
    max_steps: 30
    env_kwargs: {data_dir: null, expert: search}
  data:
    run: dataset

  sft:
    trainer: {max_epochs: 1}
    data: {batch_size: 2}
    model:
      freeze_embeddings: true
      freeze_layers: 0.5
      optimizer:
        class_path: torch.optim.AdamW
        init_args: {lr: 3.0e-4, betas: [0.9, 0.99], weight_decay: 0.0, fused: true}
      schedule: {warmup: 5, decay: linear, floor: 0.05, iterations: 150}

  rl:
    trainer:
      max_steps: 60
      limit_val_batches: 0 # the usual validation split, valid_seen, is one that the report is on
    checkpoint_every: 10
    data:
      envs:
        real:
          env: ${env}
          env_kwargs:
            data_dir: ${env_kwargs.data_dir}
            reward: progress
            anchor: observation
            max_episode_steps: 16
          train_split: valid_train
          share: 2
        generated:
          env: ${env}
          env_kwargs:
            reward: progress
            anchor: observation
            max_episode_steps: 16
          share: 1
      groups: 3
      group_size: 4
    model:
      freeze_embeddings: true
      freeze_layers: 0.5
      estimator:
        class_path: envhub.lightning_modules.GiGPO
        init_args:
          gamma: 0.0 # a step's progress already accounts for what comes later
          step_weight: 20 # so that a step is judged by its own reward, far more than by its episode's
          similarity: 0.6 # so that nearly every turn has others to be compared with
      optimizer:
        class_path: torch.optim.AdamW
        init_args: {lr: 4.0e-5, betas: [0.9, 0.99], weight_decay: 0.0, fused: true}
      schedule: {warmup: 5, decay: linear, floor: 0.2}

  # The same with longer episodes, since it is late in a search that the model starts to go in circles.
  rl_long:
    run: rl
    seed_everything: 1 # so that the games come in another order than above
    trainer: ${stages.rl.trainer}
    checkpoint_every: 10
    data:
      env_kwargs: {reward: progress, anchor: observation, max_episode_steps: 30}
      train_split: valid_train
      groups: 3
      group_size: 4
    model: ${stages.rl.model}

  unseen:
    run: eval
    split: valid_unseen
    tasks: all
    checkpoints:
      - base=${model}
      - sft=${folder}/sft/model
      - rl_long=${folder}/rl_long/model
  seen:
    run: eval
    split: valid_seen
    tasks: all
    checkpoints: ${stages.unseen.checkpoints}
