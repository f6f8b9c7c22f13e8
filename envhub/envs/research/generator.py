"""A made-up atlas of towns, rivers, firms and ships, and questions that follow its links."""

import itertools
from functools import cache, partial
from random import Random
from typing import NamedTuple

from envhub.envs.generated_tasks import Fields
from envhub.tools import Corpus

_SYLLABLES = (
    "bel dor fen gal hul kor lum mar nev pol quar ros sil tam vor wen",
    "a e i o u ar en ul",
    "bek dun gat holm mir nak rith sund tel vik",
)
_COUNTS = {"river": 120, "town": 300, "firm": 300, "ship": 400}


class _Fact(NamedTuple):
    """A fact about an entry of `kind`. Its value is an entry of `target`, or a number in it."""

    kind: str
    sentence: str
    phrase: str
    target: str | range


_FACTS = (
    _Fact("ship", "It was built by {}.", "the firm that built {}", "firm"),
    _Fact("ship", "Its home port is {}.", "the home port of {}", "town"),
    _Fact("ship", "It was launched in {}.", "the year in which {} was launched", range(1890, 2020)),
    _Fact("firm", "Its head office is in {}.", "the town with the head office of {}", "town"),
    _Fact("firm", "Its flagship is the {}.", "the flagship of {}", "ship"),
    _Fact("firm", "It has {} employees.", "the number of employees of {}", range(20, 5000)),
    _Fact("town", "It lies on the river {}.", "the river on which {} lies", "river"),
    _Fact("town", "Its largest employer is {}.", "the largest employer in {}", "firm"),
    _Fact("town", "It has {} inhabitants.", "the population of {}", range(900, 90_000)),
    _Fact("river", "It rises near {}.", "the town near which {} rises", "town"),
    _Fact("river", "It is {} km long.", "the length in km of {}", range(15, 900)),
)


class _AtlasEntry(NamedTuple):
    kind: str
    facts: dict[_Fact, str]


@cache
def _atlas() -> dict[str, _AtlasEntry]:
    rng = Random("atlas")
    spellings = ["".join(parts).title() for parts in itertools.product(*map(str.split, _SYLLABLES))]
    unused = iter(rng.sample(spellings, len(spellings)))
    names = {kind: [*itertools.islice(unused, count)] for kind, count in _COUNTS.items()}

    def draw(fact: _Fact) -> str:
        if isinstance(fact.target, str):
            return rng.choice(names[fact.target])
        return str(rng.choice(fact.target))

    return {
        name: _AtlasEntry(kind, {fact: draw(fact) for fact in _FACTS if fact.kind == kind})
        for kind in names
        for name in names[kind]
    }


class _AtlasCorpus(Corpus):
    def __reduce__(self) -> tuple[object, ...]:
        return corpus, ()


@cache
def corpus() -> Corpus:
    """The atlas, with a document for each entry."""
    documents = []
    for name, (kind, facts) in _atlas().items():
        sentences = [fact.sentence.format(value) for fact, value in facts.items()]
        documents.append((name, " ".join([f"{name} is a {kind}.", *sentences])))
    return _AtlasCorpus(documents)


def _question(hops: int, rng: Random) -> Fields:
    """A question that follows `hops` links. All that start from one entry are in one split."""
    atlas = _atlas()
    while True:
        path = [rng.choice([*atlas])]
        phrase = f"the {atlas[path[0]].kind} {path[0]}"
        for hop in range(1, hops + 1):
            facts = atlas[path[-1]].facts
            fact = rng.choice([f for f in facts if hop == hops or isinstance(f.target, str)])
            phrase = fact.phrase.format(phrase)
            path.append(facts[fact])
        if len(set(path)) == len(path):
            return {
                "key": path[0],
                "instruction": f"What is {phrase}?",
                "answers": [path[-1]],
                "expert_actions": [*(f"read[{name}]" for name in path[:-1]), f"answer[{path[-1]}]"],
            }


GENERATORS = {"two_hops": partial(_question, 2), "three_hops": partial(_question, 3)}
