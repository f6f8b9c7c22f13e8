# For `envhub pipeline`: SFT and then GiGPO on WebShop's real 1,000 products, within two hours on two CPU cores.
# Get the data with `envhub data webshop`, or give --set env_kwargs.data_dir=FOLDER.
folder: runs/webshop_cpu
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: envhub/WebShop-v0
env_kwargs:
  data_dir: official
  max_episode_steps: 15
agent:
  system_prompt: You are shopping online.
  turn_prompt: "{observation}"
  unchanged_text: Done. # choosing an option shows the whole page again
  constrain: true
  max_tokens: 64

stages:
  rollout:
    player: expert
    tasks: 160
    env_kwargs: {winnable_only: true}
  dataset: {}

  sft:
    trainer: {max_epochs: 1}
    data: {batch_size: 1}
    model:
      freeze_embeddings: true
      freeze_layers: 0.5
      optimizer:
        class_path: torch.optim.AdamW
        init_args: {lr: 2.0e-4, betas: [0.9, 0.99], weight_decay: 0.0, fused: true}
      schedule: {warmup: 5, decay: linear, floor: 0.05, iterations: 160}

  rl:
    seed_everything: 1 # so that goals do not come in the order of the demonstrations
    trainer:
      max_steps: 120
      limit_val_batches: 0 # a validation would take as long as many iterations
    checkpoint_every: 10
    data:
      envs:
        # These end after the search, so the model never has to read the long page of results.
        search:
          env: ${env}
          env_kwargs:
            data_dir: ${env_kwargs.data_dir}
            search_reward: 2
            max_episode_steps: 1
          share: 7
        shop:
          env: ${env}
          env_kwargs:
            data_dir: ${env_kwargs.data_dir}
            search_reward: 2
            winnable_only: true
            max_episode_steps: 7
          share: 1
      groups: 8
      group_size: 8
    model:
      freeze_embeddings: true
      freeze_layers: 0.5
      rewards:
        - class_path: envhub.agents.EnvReward
        - class_path: envhub.agents.SuccessBonus
      estimator:
        class_path: envhub.lightning_modules.GiGPO
        init_args:
          gamma: 1.0 # with a discount, buying at once would look better than it is
      optimizer:
        class_path: torch.optim.AdamW
        init_args: {lr: 5.0e-5, betas: [0.9, 0.99], weight_decay: 0.0, fused: true}
      schedule: {warmup: 5, decay: linear, floor: 0.2}

  eval: {split: test, tasks: 400}
