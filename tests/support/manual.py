"""Following a page of the manual: saving its files, and running its shell commands in order.

Long commands are cut short, tiny models stand in for the real ones, and servers take any free port.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))

ELSEWHERE = {
    r"^make |^pip |^apt |^source ": "the rest of CI does this",
    r"^envhub data ": "it downloads",
    r"pipeline --config \w+_cpu": "test_recipes.py runs it, on the recorded data",
    r"pipeline --config terminal": "test_recipes.py runs it",
    r"(Reasoning|Browser|Agent)Gym-v0": "it needs a server, or what only test-heavy installs",
    r"^adb |spares=": "it needs a device",
    r"alfworld_7b|preflight --config run|^torchrun|^srun|serve-vllm": "it needs GPUs",
    r"kwargs.data_dir": "tests/scale runs the GPU configs",
}
STAND_INS = {
    r"HuggingFaceTB/SmolLM2-135M-Instruct": "{text}",
    r"(data_dir(=|: ))official": r"\1{games}",
    r"accelerator: gpu\n  devices: 2\n  precision: bf16-mixed": "accelerator: cpu",
    r"http://127\.0\.0\.1:8000/v1": "{endpoint}/v1",
    r"(http://)?127\.0\.0\.1:\d+": "{served}",
}
SHORTER = {
    r" --data-dir official": "",
    r"(Desktop-v0 .*--tasks) \d+": r"\1 1",
    r"--tasks (\d\d+|all)": "--tasks 10",
    r"^(envhub eval(?!.*--tasks).*)": r"\1 --tasks 2",
    r"--max-steps 30": "--max-steps 3",
    r"^(envhub eval(?!.*--max-steps).*(--model|--endpoint).*)": r"\1 --max-steps 3",
    r"^(envhub rollout .*--model.*) --max-steps \d+": r"\1 --max-steps 3 --tasks 2",
    r"^(envhub rollout .*--noise.*)": r"\1 --tasks 2",
    r"--data.val_tasks 32": "--data.val_tasks 2 --data.env_kwargs.max_episode_steps 3",
    r"^(envhub eval(?!.*--max-tokens).*--model.*)": r"\1 --max-tokens 8",
    r"(lightning (fit|test) .*)": r"\1 --trainer.max_steps 2",
    r"(lightning (fit|test)(?!.*sft\.yaml) .*)": r"\1 --data.val_tasks 2 --data.groups 1",
    r"(lightning test .*)": r"\1 --data.test_tasks 2",
    r"((fit|preflight) --config (?!.*save_every)(run|webshop|sft|stock)\.yaml.*)": (
        r"\1 --model.policy {text}"
    ),
    r"(--config (rl|maths|support)\.yaml.*)": r"\1 --data.group_size 2 --trainer.max_steps 1",
    r"(--config mobile\.yaml.*)": r"\1 --model.policy {vision}",
    r"(pipeline --config \S+)": r"\1 --set model={text} --set stages.rl.trainer.max_steps=2 "
    "--set stages.rl.data.val_tasks=2 --set stages.report.tasks=2 --set stages.collect.tasks=8",
    r"(envhub sweep --config .*)--seeds 3": r"\1--seeds 1 --trainer.max_steps 1 --data.val_tasks 2",
    r"max_steps=80": "max_steps=3",
    r"--save_every 20": "--save_every 1",
    r"--iteration 90": "--iteration 1",
    r" --min-score 1| --compact": "",  # the tiny model never wins
    r'"tasks": 8, "group_size": 4': '"tasks": 1, "group_size": 1',
    r"^(envhub (serve|view).*)": r"\1 --port 0",
    r"^curl": "curl --fail --silent",
}
SERVER = re.compile(r"envhub (serve|view)")


def commands_of(page):
    text = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = re.sub(r" +# .*", "", text.replace("\\\n", "")).splitlines()
    return [line for line in lines if line and not re.search("|".join(ELSEWHERE), line)]


def files_of(page):
    """The blocks that the reader is told to save, by the names in their titles."""
    return dict(re.findall(r'```\w+ title="(.+?)"\n(.*?)```', page.read_text(), re.DOTALL))


def follow(pages, folder, stand_ins):
    """Fail at the first command that does. Returns all that the commands printed."""
    known = dict(stand_ins)

    def adapted(text, rules):
        for pattern, replacement in rules.items():
            text = re.sub(pattern, replacement, text)
        return re.sub(r"\{(text|vision|games|endpoint|served)}", lambda m: str(known[m[1]]), text)

    for page in pages:
        for name, text in files_of(page).items():
            (folder / name).write_text(adapted(text, STAND_INS))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = {"cwd": folder, "env": os.environ | {"PATH": path}, "shell": True, "text": True}
    printed = ""
    with ExitStack() as servers:
        for written in (command for page in pages for command in commands_of(page)):
            command = adapted(written, SHORTER | STAND_INS)
            if SERVER.match(command):
                server = subprocess.Popen(f"exec {command}", stdout=subprocess.PIPE, **shell)
                servers.enter_context(server)
                servers.callback(server.terminate)
                [known["served"], *_] = re.findall(r"http://[\d.]+:\d+", server.stdout.readline())
            else:
                done = subprocess.run(command, input="?\n" * 30, capture_output=True, **shell)
                assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
                printed += done.stdout
    return printed
