# DPO on a dataset that has better and worse episodes of the same tasks. Add --data.path FILE
seed_everything: 0

trainer:
  default_root_dir: runs/dpo
  max_epochs: 1

data:
  class_path: envhub.lightning_modules.PairDataModule
  init_args:
    path: ???
    batch_size: 4 # pairs

model:
  class_path: envhub.lightning_modules.DPOModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    beta: 0.1
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 2.0e-5
