import gc
import os
import signal
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

import envhub
from envhub.tools import Sandbox

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# W&B reads these when it is imported, which other libraries may do. With them it sends nothing.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The imports leave millions of objects, which every full collection would go through."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("sandbox"):
        try:
            Sandbox()
        except envhub.ConfigError as error:
            pytest.skip(str(error))
    for marker, env_id in {"browser": "envhub/MiniWoB-v0", "desktop": "envhub/Desktop-v0"}.items():
        if item.get_closest_marker(marker):
            try:
                envhub.registry.make(env_id).close()
            except (envhub.ConfigError, envhub.MissingExtraError) as error:
                pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENVHUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("DOCKER_HOST", f"unix://{os.devnull}")  # no test may find a real engine
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder for one test."""
    monkeypatch.setenv("ENVHUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("ENVHUB_REFERENCE_DATA")
    if not folder:
        pytest.skip("ENVHUB_REFERENCE_DATA is not set")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def roots(reference, tmp_path_factory):
    """The folder of the recorded games' three data roots: original, patched and regenerated."""
    folder = tmp_path_factory.mktemp("games")
    with tarfile.open(reference / "alfworld/games.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def page():
    """A tab in a real Chromium, which all tests with the marker `browser` share."""
    from tests.support.pages import Page

    with closing(Page()) as opened:
        yield opened
