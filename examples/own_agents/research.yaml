# Run it in this folder: lightning fit --config research.yaml
trainer:
  default_root_dir: runs/research
  max_steps: 40
  val_check_interval: 20

data:
  env: envhub/Research-v0
  env_kwargs:
    metric: f1
  groups: 2
  group_size: 8
  val_tasks: 32

model:
  class_path: envhub.lightning_modules.RLModule
  init_args:
    policy: HuggingFaceTB/SmolLM2-135M-Instruct
    freeze_embeddings: true
    freeze_layers: 0.5
    workflow:
      class_path: envhub.integrations.strands.StrandsWorkflow
      init_args:
        factory: research.make_agent
        max_turns: 10
    agent:
      constrain: true
      max_tokens: 48
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-5
