"""A user whose home folder can't be written."""

import os
import stat
import tempfile

import gymnasium as gym
import pytest

from envhub import DataError
from envhub.envs.devices.leases import Leases
from envhub.io.cache import cache_dir, cache_entry, locked, official_dir
from envhub.tools import Corpus


@pytest.fixture
def private(tmp_path, monkeypatch):
    """The folder that stands in for the cache. The home is below a file, which stops root too."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    monkeypatch.delenv("ENVHUB_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"envhub-{os.geteuid()}"


def test_what_can_be_rebuilt_goes_to_a_private_folder(private, tmp_path):
    shop = gym.make("envhub/WebShop-v0", split="all", num_products=40, winnable_only=True)
    assert shop.reset(seed=0)[0].startswith("WebShop")
    (tmp_path / "Otter.txt").write_text("Otters swim.")
    assert Corpus(tmp_path / "Otter.txt").read("Otter") == "Otters swim."
    leases = Leases(["phone"], [], wait_seconds=0, aside_seconds=0)
    assert leases.take(str) == "phone"
    leases.release()
    assert {path.name for path in private.iterdir()} == {"corpora", "leases", "locks", "webshop"}
    assert stat.S_IMODE(private.stat().st_mode) == 0o700


@pytest.mark.parametrize("flaw", ["open to all", "a link", "another user's"])
def test_a_folder_that_others_could_have_filled_is_refused(flaw, private, tmp_path, monkeypatch):
    if flaw == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif flaw == "a link":
        private.symlink_to(tmp_path)
    else:
        private.mkdir()
        private.chmod(0o777)
    with pytest.raises(DataError, match="not your private folder: set ENVHUB_CACHE"):
        gym.make("envhub/WebShop-v0", num_products=40)


def test_a_download_needs_the_real_cache_or_a_folder_of_its_own(private, tmp_path):
    with pytest.raises(DataError, match="set ENVHUB_CACHE"), locked(official_dir("webshop") / "a"):
        pass
    with locked(tmp_path / "own/a"):
        assert (private / "locks").is_dir()


def test_an_index_in_a_read_only_cache_is_used(private, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (built := cache_dir() / "corpora/built").mkdir(parents=True)
    built.parent.chmod(0o555)
    assert cache_entry("corpora", "built") == built
    built.parent.chmod(0o755)
