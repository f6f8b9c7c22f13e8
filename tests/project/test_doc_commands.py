"""The docs' shell commands run, page by page, in a folder outside the checkout.

Long ones are cut short, tiny models stand in for the real ones, and servers take any free port.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.runs import ROOT
from tests.support.servers import serving
from tests.support.tiny import tiny_policy
from tests.support.vision import save_vision_model

pytestmark = pytest.mark.learning

ELSEWHERE = {
    r"^make |^pip |^apt ": "the rest of CI does this",
    r"^envhub data ": "it downloads",
    r"pipeline --config \w+_cpu": "test_recipes.py runs it, on the recorded data",
    r"^adb |spares=": "it needs a device",
    r"alfworld_7b|^envhub preflight|^torchrun|^srun|serve-vllm|kwargs.data_dir": "it needs GPUs",
}
SHORTER = {
    r" --data-dir official": "",
    r"--tasks (\d\d+|all)": "--tasks 10",
    r"^(envhub eval(?!.*--tasks).*)": r"\1 --tasks 2",
    r"^(envhub eval(?!.*--max-steps).*(--model|--endpoint).*)": r"\1 --max-steps 3",
    r"^(envhub rollout .*--model.*) --max-steps \d+": r"\1 --max-steps 3 --tasks 2",
    r"^(envhub rollout .*--noise.*)": r"\1 --tasks 2",
    r"--data.val_tasks 32": "--data.val_tasks 2 --data.env_kwargs.max_episode_steps 3",
    r"^(envhub eval(?!.*--max-tokens).*--model.*)": r"\1 --max-tokens 8",
    r"(lightning (fit|test) .*)": r"\1 --trainer.max_steps 2",
    r"(lightning (fit|test)(?!.*sft\.yaml) .*)": r"\1 --data.val_tasks 2 --data.groups 1",
    r"(lightning test .*)": r"\1 --data.test_tasks 2",
    r"(fit --config (?!.*save_every)(run|webshop|sft|stock)\.yaml.*)": r"\1 --model.policy {text}",
    r"(--config mobile\.yaml.*)": r"\1 --model.policy {vision}",
    r"(pipeline --config \S+)": r"\1 --set model={text} --set stages.rl.trainer.max_steps=2 "
    "--set stages.rl.data.val_tasks=2 --set stages.report.tasks=2 --set stages.collect.tasks=8",
    r"max_steps=80": "max_steps=3",
    r"--save_every 20": "--save_every 1",
    r"--iteration 90": "--iteration 1",
    r" --min-score 1| --compact": "",  # the tiny model never wins
    r'"tasks": 8, "group_size": 4': '"tasks": 1, "group_size": 1',
    r"HuggingFaceTB/SmolLM2-135M-Instruct": "{text}",
    r"http://127\.0\.0\.1:8000/v1": "{endpoint}/v1",
    r"(http://)?127\.0\.0\.1:\d+": "{served}",
    r"^(envhub (serve|view).*)": r"\1 --port 0",
    r"^curl": "curl --fail --silent",
}
SERVER = re.compile(r"envhub (serve|view)")


def commands_of(page):
    text = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = re.sub(r" +# .*", "", text.replace("\\\n", "")).splitlines()
    return [line for line in lines if line and not re.search("|".join(ELSEWHERE), line)]


PAGES = {p.stem: commands_of(p) for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES["training"] += PAGES.pop("export")  # which reads its run


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_policy(initializer_range=0.02, max_position_embeddings=8192).save(folder / "text")
    vision = save_vision_model(folder / "vision", "idefics3")
    with serving(lambda handler: handler.send_chat("wait")) as url:
        yield {"text": folder / "text", "vision": vision, "endpoint": url}


@pytest.mark.parametrize("page", [page for page, commands in PAGES.items() if commands])
def test_the_commands_of_a_page_run_in_order(page, stand_ins, tmp_path):
    shutil.copytree(ROOT / "examples/stock", tmp_path, dirs_exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "shell": True, "text": True}
    known = dict(stand_ins)
    with ExitStack() as servers:
        for command in PAGES[page]:
            for pattern, shorter in SHORTER.items():
                command = re.sub(pattern, shorter, command)
            command = re.sub(
                r"\{(text|vision|endpoint|served)}", lambda m: str(known[m[1]]), command
            )
            if SERVER.match(command):
                server = subprocess.Popen(f"exec {command}", stdout=subprocess.PIPE, **shell)
                servers.enter_context(server)
                servers.callback(server.terminate)
                [known["served"], *_] = re.findall(r"http://[\d.]+:\d+", server.stdout.readline())
            else:
                done = subprocess.run(command, input="?\n" * 30, capture_output=True, **shell)
                assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
