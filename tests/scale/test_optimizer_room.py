import json

import pytest

from tests.scale.launch import Process, free_port, torchrun
from tests.support import adam_state
from tests.support.runs import MIXED

pytestmark = [pytest.mark.scale, pytest.mark.thorough]

STRATEGIES = ("ddp", "deepspeed_stage_2", "deepspeed_stage_3", "fsdp")


def test_each_rank_knows_the_size_of_its_share_of_adams_state(model, tmp_path):
    runs = [
        [
            *("fit", f"--config={MIXED}", f"--model.policy={model}"),
            *(f"--trainer.default_root_dir={tmp_path / strategy}", "--trainer.max_steps=1"),
            *(f"--trainer.strategy={strategy}", "--trainer.devices=2"),
            *adam_state.FLAGS,
        ]
        for strategy in STRATEGIES
    ]
    (tmp_path / "runs.json").write_text(json.dumps(runs))
    script = ["-m", "tests.scale.parts", tmp_path / "runs.json"]
    output = Process(tmp_path / "log", *torchrun(free_port()), *script).finish()
    assert output.count("Adam's state was foreseen.") == 2 * len(STRATEGIES)
