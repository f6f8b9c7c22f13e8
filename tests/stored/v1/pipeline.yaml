folder: pipeline
env: envhub/Mobile-v0
env_kwargs: {width: 180, task_types: settings.switch, start: app}
stages:
  rollout: {player: expert, tasks: 1, reply_format: mobile-use, system_prompt: ""}
  dataset: {}
  eval: {player: expert, tasks: 1, split: val}
