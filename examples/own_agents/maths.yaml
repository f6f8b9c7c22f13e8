# Run it in this folder: lightning fit --config maths.yaml
trainer:
  default_root_dir: runs/maths
  max_steps: 40
  val_check_interval: 20

data:
  tasks: maths.csv
  reward: maths.reward
  isolation: inline # the reward is quick, and can't crash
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
        factory: maths.make_agent
        max_turns: 3
    agent:
      constrain: true
      max_tokens: 48
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-5
