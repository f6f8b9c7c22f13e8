"""A resumed run's folder holds one history, and what it displaces is kept."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import yaml
from lightning.pytorch import Callback

from envhub.agents import EpisodeStore
from envhub.agents.prompting.file_memory import read_memory
from envhub.cli import lightning
from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers import LoRA
from envhub.lightning_modules import SampleDataModule
from envhub.lightning_modules.callbacks.held_out import files_digest
from envhub.lightning_modules.checkpointing.run_folder import RunFolder
from tests.integrations.datasets.inputs import chat, write_rows
from tests.support.runs import ROOT, metrics, summary
from tests.support.tiny import tiny_policy
from tests.support.toys import make_episode


class KeepFirst(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            trainer.save_checkpoint(f"{trainer.default_root_dir}/checkpoints/first.ckpt")


def stored(folder):
    with EpisodeStore(folder / "episodes.sqlite") as store:
        return [entry[1:] for entry in store.entries()]


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_a_resume_takes_everything_back_to_its_checkpoint(lake, tmp_path):
    run, memory = tmp_path / "run", tmp_path / "memory.sqlite"
    args = lake(
        *("--save_every=1", "--trainer.val_check_interval=1", "--data.group_size=2"),
        *("--model.agent.memory=FileMemory", f"--model.agent.memory.path={memory}"),
        *("--data.groups=2", "--data.val_tasks=1", "--data.env_kwargs.max_episode_steps=2"),
        *("--model.agent.history=null", f"--trainer.callbacks={__name__}.KeepFirst"),
    )
    assert lightning([*args, "--ckpt_path=last"]) == 0  # with no checkpoint yet
    whole, remembered = stored(run), read_memory(memory)
    for draft in (".model.0123abcd.draft", "checkpoints/.last.ckpt.0123abcd.draft"):
        (run / draft).touch()
    (run / "models/iteration-1").rename(run / "models/.iteration-1.0123abcd.old")

    first = f"--ckpt_path={run / 'checkpoints/first.ckpt'}"
    assert lightning([*args, first, "--trainer.max_steps=2"]) == 0
    aside = run / "abandoned/1"
    assert stored(run) == [entry for entry in whole if entry[1] <= 2]
    assert stored(aside) == [entry for entry in whole if entry[1] > 1]
    assert [len(metrics(folder)) for folder in (run, aside)] == [3, 4]
    assert [path.name for path in sorted(run.glob("models/*"))] == ["iteration-1", "iteration-2"]
    assert {"models/iteration-3", "model", "checkpoints/last.ckpt"} <= {*names(aside)}
    assert read_memory(aside / "memory-1.sqlite") == remembered
    assert read_memory(memory) == remembered[:4] != remembered
    assert not [*run.rglob("*.draft")]

    (run / "checkpoints/last.ckpt").unlink()
    assert lightning([*args, "--ckpt_path=last", "--trainer.max_steps=1"]) == 0
    assert stored(run) == [entry for entry in whole if entry[1] <= 1]
    assert read_memory(memory) == remembered[:2]


def test_before_is_measured_anew_only_if_what_is_held_out_changed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    agent = {"max_tokens": 1, "system_prompt": "", "reply_format": {"class_path": "PlainAnswer"}}
    data = {"tasks": "tasks.jsonl", "reward": "own_grade.grade", "groups": 1, "group_size": 2}
    config = {
        "trainer": {"default_root_dir": "run", "precision": "32-true", "accelerator": "cpu"},
        "data": {"class_path": "TaskDataModule", "init_args": data | {"isolation": "inline"}},
        "model": {"class_path": "RLModule", "init_args": {"policy": {"width": 16}, "agent": agent}},
    }
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))

    def before(steps, training_rows, worth, code=""):
        rows = [{"question": "held out", "worth": worth, "split": "val"}]
        rows += [{"question": f"{n}", "worth": 0, "split": "train"} for n in range(training_rows)]
        (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (tmp_path / "own_grade.py").write_text(f"def grade(a): return a.task['worth']\n{code}")
        flags = ["--config=run.yaml", "--ckpt_path=last", f"--trainer.max_steps={steps}"]
        assert lightning(["fit", *flags]) == 0
        result = summary(tmp_path / "run")["val_before"]
        return result["iteration"], result["score"], "measured anew" in capsys.readouterr().out

    assert before(1, 3, worth=0) == before(2, 4, worth=0) == (0, 0, False)
    assert before(3, 4, worth=1) == (2, 1, True)
    assert before(3, 4, worth=1, code="# edited") == (3, 1, True)
    assert [it for phase, it, _ in stored(tmp_path / "run") if phase == "val"] == [0, 1, 2, 3]


def test_an_edit_of_held_out_samples_changes_their_digest(tmp_path):
    def digest(trained, held_out):
        write_rows(tmp_path / "data.jsonl", [chat("a", trained)])
        write_rows(tmp_path / "data.val.jsonl", [chat("b", held_out)])
        samples = SampleDataModule(str(tmp_path / "data.jsonl")).val_dataloader().samples
        return files_digest({"data": {}, "model": {}}, None, samples)

    assert digest("x", "y") == digest("z", "y") != digest("x", "z")


def test_a_run_goes_on_beside_a_reader_that_locks_its_store(tmp_path):
    shutil.copytree(ROOT / "tests/stored/v1/run", run := tmp_path / "run")
    folder = RunFolder(run, "", run / "checkpoints/last.ckpt")
    with closing(folder), closing(sqlite3.connect(run / "episodes.sqlite")) as reader:
        rows = reader.execute("SELECT * FROM episodes")
        folder.check({}, Ranks())
        folder.open(2)
        folder.store([make_episode()], "train", 3)
        assert len(rows.fetchall()) == 6
    assert stored(run)[6:] == [("train", 3, make_episode())]


@pytest.mark.parametrize("roles", [None, ["one", "two"]])
def test_saving_a_model_replaces_its_files_and_keeps_all_others(tmp_path, roles):
    (folder := tmp_path / "far/model").mkdir(parents=True)
    (link := tmp_path / "model").symlink_to(folder)
    mine = ["README.md", "adapter/notes.txt", "mine.safetensors", "q4/config.json", "roles/cast"]
    for name in mine:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("nowhere")
    own = names(folder)
    (adapted := tiny_policy()).add_adapters(LoRA(rank=2, roles=roles))
    adapted.save(link, any_folder=True)
    for stale in ("model-00001-of-00002.safetensors", "model.safetensors.index.json"):
        (folder / stale).touch()
    for place in (link, tmp_path / "plain"):
        tiny_policy().save(place)
    assert names(folder) == sorted(own + names(tmp_path / "plain"))
    assert [(link / name).read_text() for name in mine] == mine
    assert link.is_symlink()
