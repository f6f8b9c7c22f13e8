site_name: EnvHub
use_directory_urls: false # so that the built pages open from disk

theme:
  font: false # or the pages would fetch fonts
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # read the source, and import nothing
            filters: public
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/own-task.md
      - tutorials/strands-agent.md
      - tutorials/support-agent.md
      - tutorials/sft-then-rl.md
      - tutorials/own-algorithm.md
      - tutorials/gpus.md
      - coming-from.md
  - Environments:
      - environments.md
      - webshop.md
      - alfworld.md
      - puzzles.md
      - tool-environments.md
      - tau.md
      - terminal.md
      - swe.md
      - mobile.md
      - devices.md
      - desktop.md
      - gui.md
      - games.md
      - adapters.md
      - tools.md
      - conversations.md
      - workspaces.md
  - Training:
      - training.md
      - algorithms.md
      - distillation.md
      - data.md
      - chat-files.md
      - finetuning.md
      - pipeline.md
      - sweeps.md
      - recipes.md
      - scaling.md
      - vllm.md
      - preflight.md
      - gpu-configs.md
  - Agents:
      - agents.md
      - chat-templates.md
      - workflows.md
      - search.md
      - strands.md
      - server.md
      - chat-apis.md
  - Results:
      - evaluation.md
      - saved-settings.md
      - viewer.md
      - export.md
      - benchmarks.md
  - Reference:
      - glossary.md
      - cli.md
      - formats.md
      - troubleshooting.md
      - architecture.md
  - API:
      - api/envhub.md
      - api/agents.md
      - api/training.md
      - api/samplers.md
      - api/integrations.md
