from pathlib import Path

from tests.public_api import as_text


def test_the_public_api_is_as_pinned():
    """A release's names, arguments and flags work for good, so a change to the file may only add
    optional ones. To write it: `python -m tests.public_api > tests/public_api.txt`."""
    pinned = Path(__file__).with_name("public_api.txt").read_text()
    assert as_text().splitlines() == pinned.splitlines()
