import os
import time

import pytest

from envhub.errors import ConfigError, DataError
from envhub.processes.devices import device_settings, run_jobs, shared_devices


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


def test_jobs_that_are_given_up_get_to_save_their_work(tmp_path):
    def wait(device):
        try:
            (tmp_path / "started").touch()
            time.sleep(120)
        finally:
            (tmp_path / "saved").touch()

    def fail(device):
        while not (tmp_path / "started").exists():
            time.sleep(0.01)
        raise DataError(f"device {device} is {os.environ['COLOR']}")

    failures = run_jobs({"waits": wait, "fails": fail}, [{"COLOR": "red"}, {"COLOR": "blue"}])
    name, error = next(failures)
    failures.close()
    assert (name, type(error), str(error)) == ("fails", DataError, "device 1 is blue")
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("gpus", "ranks", "jobs", "most", "shares", "threads"),
    [
        ("530", 1, None, 9, ["5", "3", "0"], "5"),
        ("530", 1, None, 2, ["5", "3"], "8"),
        ("01234", 2, None, 9, ["0,1", "2,3"], "4"),
        ("01", 1, 3, 9, ["0", "1", "0"], "5"),
        ("0", 1, 20, 20, ["0"] * 20, "1"),
        ("", 1, None, 9, [None] * 4, "4"),
        ("", 8, None, 9, [None], "2"),
    ],
)
def test_jobs_share_the_devices(gpus, ranks, jobs, most, shares, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    devices = shared_devices([*gpus], ranks, jobs, most)
    assert [own.get("CUDA_VISIBLE_DEVICES") for own in devices] == shares
    assert {own["OMP_NUM_THREADS"] for own in devices} == {threads}
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert "OMP_NUM_THREADS" not in shared_devices([*gpus], ranks, jobs, most)[0]
