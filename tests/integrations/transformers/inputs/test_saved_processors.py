"""A saved Qwen model has the video processor's file, without which vLLM builds another one."""

import json

import pytest

from envhub.integrations.transformers import Policy
from tests.support.vision import save_vision_model

VIDEO = "video_preprocessor_config.json"
SETTINGS = {"video_processor_type": "Qwen3VLVideoProcessor", "fps": 3}


def saved_video_settings(source, folder):
    Policy.load(source).save(folder)
    return json.loads((folder / VIDEO).read_text())


@pytest.mark.parametrize(
    ("name", "content"),
    [(VIDEO, SETTINGS), ("processor_config.json", {"video_processor": SETTINGS})],
)
def test_a_models_own_video_settings_are_kept(tmp_path, name, content):
    source = save_vision_model(tmp_path / "source")
    (source / name).write_text(json.dumps(content))
    assert saved_video_settings(source, tmp_path / "saved") == SETTINGS


def test_a_qwen3_folder_without_video_settings_gets_those_of_its_images(tmp_path):
    settings = saved_video_settings(save_vision_model(tmp_path / "source"), tmp_path / "saved")
    assert settings["video_processor_type"] == "Qwen3VLVideoProcessor"
    assert (settings["patch_size"], settings["merge_size"]) == (8, 2)
