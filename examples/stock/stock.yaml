# Run it in this folder: lightning fit --config stock.yaml
trainer:
  default_root_dir: runs/stock
  max_steps: 30
  val_check_interval: 10

data:
  env: stock:Stock-v0
  env_kwargs:
    guide: >-
      First look the item up, as in stock[pins].
      Then answer with the number that you got, as in answer[17].
  isolation: inline # the tool is quick, and can't crash
  groups: 2
  group_size: 8

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    freeze_embeddings: true
    freeze_layers: 0.5
    agent:
      constrain: true
      max_tokens: 8
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-5
