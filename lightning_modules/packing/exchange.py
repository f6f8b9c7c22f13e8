"""Moving episodes, tokens and images to the ranks that need them.

Records travel as JSON, which names each image by its digest. An image's bytes stay on the rank
that played it until another rank asks for them, and so they reach each rank at most once.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from envhub.agents import Group, Task, TokenRecord
from envhub.agents.records.codec import Json, from_json, records_from_json, records_to_json, to_json
from envhub.images import Image
from envhub.integrations.ranks import Ranks

_SIZE_BYTES = 8


class Exchange:
    """One iteration's transfers between ranks. All ranks call each method together."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._images = dict[str, Image]()  # all that this rank has named or heard of, by digest
        self._holders = dict[str, int]()  # for those that it heard of first, a rank that has them

    def gather(self, own: Sequence[Group]) -> list[Group]:
        """On the first rank, all ranks' groups in order. Each rank has the items `[index::count]`.

        The other ranks get no groups. What they played arrives with empty images.
        """
        ranks = self.ranks
        if ranks.count == 1:
            return list(own)
        messages: list[Any] = [[] for _ in range(ranks.count)]
        if ranks.is_first:
            for image in _shown_in(own):  # others may have seen the same screens
                self._name(image)
        else:
            messages[0] = [self._write_group(group) for group in own]
        _, *others = ranks.swap(messages)
        if not ranks.is_first:
            return []
        by_rank = [own, *([*map(self._read_group, message)] for message in others)]
        return [group for row in itertools.zip_longest(*by_rank) for group in row if group]

    def scatter(
        self, records: Sequence[TokenRecord], shares: Sequence[Sequence[int]]
    ) -> list[TokenRecord]:
        """Those of the first rank's `records` that this rank's share lists, with their images."""
        ranks = self.ranks
        messages: list[Any] = [None] * ranks.count
        if ranks.is_first:
            by_share = [[records[index] for index in share] for share in shares]
            written = {n: records_to_json(by_share[n], self._name) for n in set(ranks.shares[1:])}
            messages[1:] = [written[share] for share in ranks.shares[1:]]
        message = ranks.swap(messages)[0]
        own = by_share[ranks.share] if ranks.is_first else records_from_json(message, self._find)
        self._fetch(image for record in own for image in record.images)
        return own

    def fetch_for_first(self) -> None:
        """Give the first rank all images of the groups that it has gathered."""
        self._fetch(self._images.values() if self.ranks.is_first else ())

    def _fetch(self, images: Iterable[Image]) -> None:
        """Fill those of `images` that are empty, each from the rank that holds it."""
        wanted: list[list[str]] = [[] for _ in range(self.ranks.count)]
        for digest in dict.fromkeys(image.digest for image in images if image.is_empty):
            wanted[self._holders[digest]].append(digest)
        asked = self.ranks.swap(wanted)
        answers = [_join(self._images[digest].data for digest in digests) for digests in asked]
        for digests, answer in zip(wanted, self.ranks.swap_bytes(answers), strict=True):
            for digest, data in zip(digests, _split(answer), strict=True):
                self._images[digest].fill(data)

    def _name(self, image: Image) -> tuple[str, str, int]:
        digest = image.digest
        self._images.setdefault(digest, image)
        return digest, image.media_type, self._holders.get(digest, self.ranks.index)

    def _find(self, name: tuple[str, str, int]) -> Image:
        digest, media_type, holder = name
        if digest not in self._images:
            self._images[digest] = Image.empty(digest, media_type)
            self._holders[digest] = holder
        return self._images[digest]

    def _write_group(self, group: Group) -> Json:
        task = group.task
        episodes = [to_json(episode, self._name) for episode in group.episodes]
        return {"task": [task.env, task.id, task.seed], "episodes": episodes}

    def _read_group(self, data: Json) -> Group:
        episodes = (from_json(episode, self._find) for episode in data["episodes"])
        return Group(Task(*data["task"]), tuple(episodes))


def _shown_in(groups: Iterable[Group]) -> Iterator[Image]:
    turns = (turn for group in groups for episode in group.episodes for turn in episode.turns)
    return (image for turn in turns if turn.tokens for image in turn.tokens.images)


def _join(files: Iterable[bytes]) -> bytes:
    return b"".join(len(data).to_bytes(_SIZE_BYTES) + data for data in files)


def _split(joined: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(joined):
        start = end + _SIZE_BYTES
        end = start + int.from_bytes(joined[end:start])
        yield joined[start:end]
