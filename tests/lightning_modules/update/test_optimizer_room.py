from envhub.cli import main
from tests.support import adam_state
from tests.support.runs import MIXED
from tests.support.tiny import tiny_policy


def test_the_size_of_adams_state_is_known_before_its_first_step(tmp_path, capsys):
    tiny_policy().save(tmp_path / "model")
    command = ["fit", f"--config={MIXED}", f"--model.policy={tmp_path / 'model'}"]
    command += [f"--trainer.default_root_dir={tmp_path / 'run'}", "--trainer.max_steps=1"]
    assert main([*command, *adam_state.FLAGS]) == 0
    assert "Adam's state was foreseen." in capsys.readouterr().out
