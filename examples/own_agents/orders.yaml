# Run it in this folder: lightning fit --config orders.yaml
trainer:
  default_root_dir: runs/orders
  max_steps: 40
  val_check_interval: 20

data:
  tasks: orders.csv
  reward: orders.reward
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
        factory: orders.make_agent
        anchor: orders.known_so_far
        max_turns: 4
    agent:
      constrain: true
      max_tokens: 48
    estimator:
      class_path: envhub.lightning_modules.GiGPO
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 3.0e-5
