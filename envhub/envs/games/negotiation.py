"""Two agents split items that they value privately, as in Deal or No Deal (Lewis et al. 2017)."""

import itertools
import random
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Interval

from envhub.actions import ActionSchema
from envhub.contract import Split
from envhub.envs.games.game import TurnBasedGame, quoted
from envhub.envs.generated_tasks import draw_in_split
from envhub.errors import ConfigError
from envhub.validation import NonNegativeFloat, NonNegativeInt, PositiveInt, validated

Amounts = tuple[int, ...]

_ITEMS = ("book", "hat", "ball")
_ROLES = ("player_0", "player_1")
_TOTAL = 10
_ACTION = re.compile(r"(?si)(accept|leave)|(?:offer ?\[([^\]]{0,80})\])?\s*(?:say ?\[(.*)\])?")
_AMOUNT = re.compile(r"(\d{1,3}) *(?:(book|hat|ball)s?)?", re.A | re.I)


class Scenario(NamedTuple):
    """How many of each item there are, and what one is worth to each role."""

    counts: Amounts
    values: Mapping[str, Amounts]


class Negotiation(TurnBasedGame):
    """A negotiation over books, hats and balls. With no deal, both agents get 0.

    A deal pays each agent the share of its total value that it gets. Half or more is a success.

    Args:
        max_cycles: How many turns each agent has.
        messages: Whether agents can write to each other.
        illegal_cost: The penalty for an illegal action, which also costs the turn.
        counts: The number of each item, for a fixed scenario in place of the generated ones.
        values: What each item is worth to each role in that scenario.
    """

    simulated = True
    guide = (
        "You and another player divide some items, and each of you values them differently. An "
        "offer names what you keep: the other gets the rest. With no deal, you both get nothing."
    )

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        max_cycles: PositiveInt = 5,
        messages: bool = True,
        illegal_cost: NonNegativeFloat = 0.1,
        counts: Sequence[Annotated[int, Interval(ge=0, le=9)]] | None = None,
        values: Mapping[str, Sequence[NonNegativeInt]] | None = None,
        render_mode: Literal[None] = None,
    ) -> None:
        super().__init__(_ROLES, split, illegal_cost)
        self.max_cycles = max_cycles
        self._messages = messages
        self._fixed = None
        if counts is not None or values is not None:
            self._fixed = _fixed_scenario(counts or (), values or {})
            self.source = "a given scenario"
        share = {"share": "What you keep, such as: 1 book, 0 hats, 2 balls"}
        self.tools = [
            ActionSchema("offer", "offer[<share>]", "Propose a split.", share),
            ActionSchema("accept", "accept", "Take the other player's offer.", {}),
            ActionSchema("leave", "leave", "End with no deal.", {}),
        ]
        if messages:
            say = ActionSchema("say", "say[<text>]", "Write to them.", {"text": "A line."})
            self.tools.append(say)
            self.guide += " A message can also follow an offer: offer[...] say[...]"

    def observe(self, agent: str) -> str:
        lines = []
        if not self._valid[agent]:
            lines.append("That action was not admissible, and cost your turn.")
        if self._turns < 2 and not self._has_left(agent):
            lines.append(self._instruction(agent))
        lines += self._news[agent]
        if self._shares:
            return "\n".join([*lines, f"Deal. You get {self._priced(agent, self._shares[agent])}."])
        if self._has_left(agent):
            return "\n".join([*lines, "There is no deal."])
        if (offered := self._offered_to(agent)) is not None:
            lines.append(f"If you accept, you get {self._priced(agent, offered)}.")
        return "\n".join([*lines, f"Turns left for you: {self._turns_left}"])

    def expert_action(self, agent: str) -> str:
        """The action of a player who knows only its own values, and concedes as time runs out."""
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
        self._scenario = self._fixed or draw_in_split(self._task, _draw_scenario, _split_key)
        self._turns = 0
        self._news = {role: list[str]() for role in _ROLES}
        self._offer: tuple[str, Amounts] | None = None
        self._shares: dict[str, Amounts] = {}
        self._pass_turn_to(_ROLES[0])

    def _play(self, agent: str, action: str) -> bool:
        other = _ROLES[1 - _ROLES.index(agent)]
        news: list[str] = []
        self._news = {agent: [], other: news}
        valid = self._act(agent, other, action, news)
        if not valid:
            news.append("They lose their turn.")
        self._turns += 1
        if self._turns >= 2 * self.max_cycles:
            self.terminations = dict.fromkeys(self.agents, True)
        self._pass_turn_to(other)
        return valid

    def _act(self, agent: str, other: str, action: str, news: list[str]) -> bool:
        """Carry out an action if it is legal, and add to `news` what the other agent learns."""
        found = _ACTION.fullmatch(action)
        ending, share, message = found.groups() if found else (None, None, None)
        if ending:
            if ending.lower() == "accept":
                offered = self._offered_to(agent)
                if offered is None:
                    return False
                self._shares = {agent: offered, other: self._rest(offered)}
                self.rewards |= {role: self._score(role) for role in _ROLES}
            self.terminations = dict.fromkeys(self.agents, True)
            return True
        if message is not None and not self._messages:
            return False
        if share is not None:
            kept = self._parse_share(share)
            if kept is None:
                return False
            self._offer = (agent, kept)
            news.append(f"They would keep {_listed(kept)}.")
        if message:
            news.append(f"They say: {quoted(message)}")
        return bool(news)

    def _agent_info(self, agent: str) -> dict[str, Any]:
        actions = []
        if self._is_to_move(agent):
            accept = [] if self._offered_to(agent) is None else ["accept"]
            say = ["say[<text>]"] if self._messages else []
            actions = [*accept, *map(_offer, self._splits()), *say, "leave"]
        instruction = self._instruction(agent)
        score = self._score(agent)
        known = instruction, self._turns, self._offer, self._news[agent], self._shares
        info = self._info(instruction, actions, self._valid[agent], score, known)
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

    def _parse_share(self, share: str) -> Amounts | None:
        """The amounts in three numbers or in a list of named items, or None if they are illegal."""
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
    pairs = zip(_ITEMS, share, strict=True)
    return ", ".join(f"{n} {item}{'' if n == 1 else 's'}" for item, n in pairs)


def _offer(share: Amounts) -> str:
    return f"offer[{_listed(share)}]"


def _draw_scenario(rng: random.Random) -> Scenario | None:
    """A scenario that is worth 10 to each role, with every item wanted, and some item by both."""
    counts = tuple(rng.randint(1, 4) for _ in _ITEMS)
    if not 5 <= sum(counts) <= 7:
        return None
    candidates = itertools.product(*(range(_TOTAL // count + 1) for count in counts))
    fair = [values for values in candidates if _worth(values, counts) == _TOTAL]
    if not fair:
        return None
    values = {role: rng.choice(fair) for role in _ROLES}
    by_item = list(zip(*values.values(), strict=True))
    return Scenario(counts, values) if all(map(any, by_item)) and any(map(all, by_item)) else None


def _split_key(scenario: Scenario) -> str:
    return str((scenario.counts, sorted(scenario.values.values())))


def _fixed_scenario(counts: Sequence[int], values: Mapping[str, Sequence[int]]) -> Scenario:
    scenario = Scenario(tuple(counts), {role: tuple(values.get(role, ())) for role in _ROLES})
    if any(len(row) != len(_ITEMS) for row in (counts, *scenario.values.values())):
        raise ConfigError(f"counts, and values for each of {_ROLES}, are three numbers: {_ITEMS}")
    if not all(_worth(row, scenario.counts) for row in scenario.values.values()):
        raise ConfigError("the items must be worth something to each role")
    return scenario
