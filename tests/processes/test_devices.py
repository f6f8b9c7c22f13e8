import os

import pytest

from envhub.errors import ConfigError
from envhub.processes.devices import device_settings, run_jobs


def test_a_process_that_dies_fails_only_its_own_job():
    failures = dict(run_jobs({"fine": int, "dies": os._exit}, [{}, {}]))
    assert [*failures] == ["dies"]
    assert "status 1" in str(failures["dies"])


def test_each_device_is_one_of_the_gpus_in_view(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert [own["CUDA_VISIBLE_DEVICES"] for own in device_settings(2, True)] == ["5", "3"]
    with pytest.raises(ConfigError, match="--devices is 3"):
        device_settings(3, True)
