from tests.support.public_api import PINNED, as_text


def test_the_public_api_is_as_pinned():
    """A release's names, arguments and flags work for good, so a change to the file may only add
    optional ones. To write it: `python -m tests.support.public_api`."""
    assert as_text().splitlines() == PINNED.read_text().splitlines()
