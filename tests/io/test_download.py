import hashlib
import random

import pytest

from envhub import DataError
from envhub.io.download import RemoteFile, download
from tests.support.servers import refusing, serving

CONTENT = random.Random(0).randbytes(300_000)
FILE = RemoteFile("data.bin", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("envhub.io.download._PAUSE_SECONDS", 0)


def mirror(content=CONTENT, *, ranges=True, drop_after=None, starts=None):
    def respond(handler):
        asked = handler.headers.get("Range") if ranges else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        if starts is not None:
            starts.append(start)
        rest = content[start:]
        handler.send(206 if asked else 200, rest[:drop_after], {"Content-Length": len(rest)})

    return serving(respond)


def visible(folder):
    return sorted(path.name for path in folder.iterdir())


def test_dropped_connections_resume_and_a_finished_file_is_not_fetched_again(tmp_path, capsys):
    starts = []
    with mirror(drop_after=70_000, starts=starts) as url:
        assert download(FILE, [url], tmp_path).read_bytes() == CONTENT
        download(FILE, [url], tmp_path)
    assert starts == [0, 70_000, 140_000, 210_000, 280_000]
    assert visible(tmp_path) == ["data.bin"]
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("part", [CONTENT[:999], b"damaged", CONTENT, CONTENT * 2], ids=range(4))
def test_any_earlier_part_ends_in_the_right_file(tmp_path, ranges, part):
    (tmp_path / "data.bin.part").write_bytes(part)
    with mirror(ranges=ranges) as url:
        assert download(FILE, [url], tmp_path).read_bytes() == CONTENT


def test_a_server_that_always_starts_over_and_drops_is_given_up(tmp_path):
    with (
        mirror(ranges=False, drop_after=500) as url,
        pytest.raises(DataError, match="again to resume"),
    ):
        download(FILE, [url], tmp_path)
    assert visible(tmp_path) == ["data.bin.part"]


def test_each_bad_mirror_is_explained_and_the_next_is_tried(tmp_path):
    with (
        refusing() as down,
        serving(lambda handler: handler.send(404)) as missing,
        mirror(b"<html>Quota exceeded") as page,
        mirror(CONTENT[::-1]) as wrong,
        mirror() as good,
        serving(lambda handler: handler.send(302, b"", {"Location": good})) as moved,
    ):
        with pytest.raises(DataError, match=r"ConnectError.*HTTP 404.*has 20 bytes.*checksum"):
            download(FILE, [down, missing, page, wrong], tmp_path)
        assert visible(tmp_path) == []
        assert download(FILE, [down, wrong, moved], tmp_path).read_bytes() == CONTENT


def test_a_users_own_file_is_not_overwritten(tmp_path):
    (tmp_path / "data.bin").write_text("mine")
    with mirror() as url, pytest.raises(DataError, match="not the official file"):
        download(FILE, [url], tmp_path)
    assert (tmp_path / "data.bin").read_text() == "mine"
