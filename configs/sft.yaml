# SFT on a dataset of `envhub dataset build`. Add --data.path FILE
seed_everything: 0

trainer:
  default_root_dir: runs/sft
  max_epochs: 2

data:
  class_path: envhub.lightning_modules.SampleDataModule
  init_args:
    path: ???
    batch_size: 8 # episodes

model:
  class_path: envhub.lightning_modules.SFTModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 1.0e-4
