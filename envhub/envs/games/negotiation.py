"""Two agents split items that they value privately, as in Deal or No Deal (Lewis et al. 2017)."""

import itertools
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from envhub.actions import ActionSchema
from envhub.contract import Split
from envhub.envs.games.game import TurnBasedGame, quoted
from envhub.errors import ConfigError, check_count
from envhub.registry.task_ids import split_of

Amounts = tuple[int, ...]

_ITEMS = ("book", "hat", "ball")
_ROLES = ("player_0", "player_1")
_TOTAL = 10
_ACTION = re.compile(
    r"(accept|leave)|(?:offer ?\[([^\]]{0,80})\])?\s*(?:say ?\[(.*)\])?", re.S | re.I
)
_AMOUNT = re.compile(r"(\d{1,3}) *(?:(book|hat|ball)s?)?", re.A | re.I)


class Scenario(NamedTuple):
    """How many of each item there are, and what one is worth to each role."""

    counts: Amounts
    values: Mapping[str, Amounts]


class Negotiation(TurnBasedGame):
    """A deal pays each agent the share of its total value that it gets, and no deal pays nothing.

    Half of that value or more is a success. An illegal action costs `illegal_cost` and the turn.

    Args:
        max_cycles: How many turns each agent has.
        messages: Whether agents can write to each other.
        counts: With `values`, by role, one scenario in the place of the generated ones.
    """

    simulated = True
    guide = (
        "You and another player divide some items, and each of you values them differently. An "
        "offer names what you keep: the other gets the rest. With no deal, you both get nothing."
    )

    def __init__(
        self,
        *,
        split: Split = "train",
        max_cycles: int = 5,
        messages: bool = True,
        illegal_cost: float = 0.1,
        counts: Sequence[int] | None = None,
        values: Mapping[str, Sequence[int]] | None = None,
        render_mode: None = None,
    ) -> None:
        super().__init__(_ROLES, split, illegal_cost, render_mode)
        check_count("max_cycles", max_cycles)
        self.max_cycles = max_cycles
        self._messages = messages
        self._given = None if counts is None and values is None else _checked(counts, values)
        self.source = "a given scenario" if self._given else "generated"
        share = {"share": "What you keep, such as: 1 book, 0 hats, 2 balls"}
        self.tools = [
            ActionSchema("offer", "offer[<share>]", "Propose a split.", share),
            ActionSchema("accept", "accept", "Take the other player's offer.", {}),
            ActionSchema("leave", "leave", "End with no deal.", {}),
        ]
        if messages:
            self.tools += [
                ActionSchema("say", "say[<text>]", "Write to them.", {"text": "A line."})
            ]
            self.guide += " A message can also follow an offer: offer[...] say[...]"

    def observe(self, agent: str) -> str:
        lines = ["That action was not admissible, and cost your turn."] * (not self._valid[agent])
        lines += [self._instruction(agent)] * (self._turns < 2 and not self._has_left(agent))
        lines += self._news[agent]
        if self._shares:
            return "\n".join([*lines, f"Deal. You get {self._priced(agent, self._shares[agent])}."])
        if self._has_left(agent):
            return "\n".join([*lines, "There is no deal."])
        if (offered := self._offered_to(agent)) is not None:
            lines.append(f"If you accept, you get {self._priced(agent, offered)}.")
        return "\n".join([*lines, f"Turns left for you: {self._turns_left}"])

    def expert_action(self, agent: str) -> str:
        """It knows only its own values. It asks for less as time runs out, and for few items."""
        self._require_reset()
        total = self._worth(agent, self._scenario.counts)
        left = self._turns_left
        wanted = total * (0.5 + 0.3 * (left - 1) / max(self.max_cycles - 1, 1))
        is_last = self._turns == 2 * self.max_cycles - 1
        offered = self._offered_to(agent)
        if offered is not None and self._worth(agent, offered) >= (1 if is_last else wanted):
            return "accept"
        enough = (share for share in self._splits() if self._worth(agent, share) >= wanted)
        return _offer(min(enough, key=lambda share: (self._worth(agent, share), sum(share))))

    def _start(self) -> None:
        self._scenario = self._given or _draw(self._task)
        self._turns = 0
        self._news = {role: list[str]() for role in _ROLES}
        self._offer: tuple[str, Amounts] | None = None
        self._shares: dict[str, Amounts] = {}
        self._pass_to(_ROLES[0])

    def _play(self, agent: str, action: str) -> bool:
        other = _ROLES[agent == _ROLES[0]]
        found = _ACTION.fullmatch(action)
        word, share, text = found.groups() if found else (None, None, None)
        word = (word or "").lower()
        kept = None if share is None else self._read(share)
        offered = self._offered_to(agent)
        news = []
        valid = bool(
            word == "leave" or (word and offered is not None) or kept or (text and not share)
        )
        valid &= (share is None or kept is not None) and (self._messages or text is None)
        if not valid:
            word = ""
            news = ["They lose their turn."]
        elif word == "accept" and offered is not None:
            self._shares = {agent: offered, other: self._rest(offered)}
            self.rewards |= {role: self._score(role) for role in _ROLES}
        if valid and kept:
            self._offer = (agent, kept)
            news = [f"They would keep {_listed(kept)}."]
        if valid and text:
            news.append(f"They say: {quoted(text)}")
        self._news = {agent: [], other: news}
        self._turns = self._turns + 1
        if word or self._turns >= 2 * self.max_cycles:
            self.terminations = dict.fromkeys(self.agents, True)
        self._pass_to(other)
        return valid

    def _describe(self, agent: str) -> dict[str, Any]:
        actions = ["accept"] * (self._offered_to(agent) is not None)
        actions += [*map(_offer, self._splits()), *["say[<text>]"] * self._messages, "leave"]
        instruction = self._instruction(agent)
        score = self._score(agent)
        known = instruction, self._turns, self._offer, self._news[agent], self._shares
        moves = actions if self._is_to_move(agent) else ()
        info = self._info(instruction, moves, self._valid[agent], score, known)
        return info | {"success": score >= 0.5}

    @property
    def _turns_left(self) -> int:
        return self.max_cycles - self._turns // 2

    def _instruction(self, agent: str) -> str:
        counts = self._scenario.counts
        values = self._scenario.values[agent]
        prices = ", ".join(f"a {item} {n}" for item, n in zip(_ITEMS, values, strict=True))
        return f"Divide {_listed(counts)}. The points that each gives you: {prices}."

    def _splits(self) -> list[Amounts]:
        return [*itertools.product(*(range(count + 1) for count in self._scenario.counts))]

    def _read(self, share: str) -> Amounts | None:
        """Three numbers, or amounts of named items. One that is not named is 0."""
        found = [_AMOUNT.fullmatch(part.strip()) for part in share.split(",")]
        parts = [(part[2] and part[2].lower(), int(part[1])) for part in found if part]
        if not any(name for name, _ in parts) and len(parts) == len(_ITEMS):
            parts = [*zip(_ITEMS, (number for _, number in parts), strict=True)]
        named = dict(parts)
        kept = tuple(named.get(item, 0) for item in _ITEMS)
        is_clear = len(named) == len(found) and None not in named
        return kept if is_clear and min(self._rest(kept)) >= 0 else None

    def _rest(self, kept: Amounts) -> Amounts:
        return tuple(a - b for a, b in zip(self._scenario.counts, kept, strict=True))

    def _offered_to(self, agent: str) -> Amounts | None:
        return self._rest(self._offer[1]) if self._offer and self._offer[0] != agent else None

    def _worth(self, agent: str, share: Amounts) -> int:
        return _worth(self._scenario.values[agent], share)

    def _priced(self, agent: str, share: Amounts) -> str:
        total = self._worth(agent, self._scenario.counts)
        return f"{_listed(share)}: {self._worth(agent, share)} of {total} points"

    def _score(self, agent: str) -> float:
        got = self._worth(agent, self._shares[agent]) if self._shares else 0
        return got / self._worth(agent, self._scenario.counts)


def _worth(values: Amounts, share: Amounts) -> int:
    return sum(value * count for value, count in zip(values, share, strict=True))


def _listed(share: Amounts) -> str:
    return ", ".join(f"{n} {item}{'s' * (n != 1)}" for item, n in zip(_ITEMS, share, strict=True))


def _offer(share: Amounts) -> str:
    return f"offer[{_listed(share)}]"


def _draw(task: str) -> Scenario:
    """All is worth 10 to each, every item is wanted, and some item by both."""
    rng = random.Random(task)
    while True:
        counts = tuple(rng.randint(1, 4) for _ in _ITEMS)
        prices = itertools.product(*(range(_TOTAL // count + 1) for count in counts))
        if 5 <= sum(counts) <= 7 and (fair := [p for p in prices if _worth(p, counts) == _TOTAL]):
            first = rng.choice(fair)
            second = rng.choice(fair)
            pairs = [*zip(first, second, strict=True)]
            content = str((counts, sorted([first, second])))
            if all(map(any, pairs)) and any(map(all, pairs)) and task.startswith(split_of(content)):
                return Scenario(counts, dict(zip(_ROLES, (first, second), strict=True)))


def _checked(counts: Any, values: Any) -> Scenario:
    rows: Any = [counts, *map(values.get, _ROLES)] if isinstance(values, Mapping) else [None]
    if not all(isinstance(row, list | tuple) and len(row) == len(_ITEMS) for row in rows):
        raise ConfigError(f"counts, and values for each of {_ROLES}, are three numbers: {_ITEMS}")
    for count, *prices in zip(*rows, strict=True):
        check_count("each of counts", count, 0, 9)
        for price in prices:
            check_count("each of values", price, 0)
    if not all(_worth(row, counts) for row in rows[1:]):
        raise ConfigError("the items must be worth something to each role")
    return Scenario(tuple(counts), {role: tuple(values[role]) for role in _ROLES})
