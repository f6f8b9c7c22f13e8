import pytest

from tests.support.runs import QUICKSTART, TINY
from tests.support.tiny import tiny_policy


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "model"
    tiny_policy(initializer_range=0.05).save(folder)
    return folder


@pytest.fixture
def command(model, tmp_path):
    def command(*overrides, folder="run", verb="fit"):
        return [
            *(
                verb,
                "--config",
                str(QUICKSTART),
                f"--model.policy={model}",
                "--trainer.accelerator=cpu",
            ),
            *(f"--trainer.default_root_dir={tmp_path / folder}", "--trainer.max_steps=4"),
            *("--trainer.val_check_interval=2", "--data.val_tasks=4", "--data.group_size=4"),
            *("--model.optimizer.lr=1e-3", *overrides),
        ]

    return command


@pytest.fixture
def lake(tmp_path):
    """The command for a few small iterations of the random model."""

    def lake(*overrides, folder="run", config=TINY):
        return [
            *("fit", "--config", str(config), f"--trainer.default_root_dir={tmp_path / folder}"),
            *("--trainer.max_steps=3", "--trainer.accelerator=cpu", "--trainer.precision=32-true"),
            *("--data.groups=4", "--data.group_size=4", "--data.val_tasks=4", *overrides),
        ]

    return lake
