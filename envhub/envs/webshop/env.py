"""The WebShop environment, `envhub/WebShop-v0`."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from envhub.actions import as_pattern
from envhub.contract import Split
from envhub.envs.simulated import SimulatedEnv
from envhub.envs.webshop import expert
from envhub.envs.webshop.commands import CLICK, SEARCH, parse_action
from envhub.envs.webshop.content.catalogue import ProductSource, open_catalogue
from envhub.envs.webshop.content.generator import GeneratedProducts, LookAlikes, OptionValues
from envhub.envs.webshop.content.goals import GoalSet
from envhub.envs.webshop.content.official import HUMAN_FILE, OfficialFiles, Size
from envhub.envs.webshop.reward import score_purchase
from envhub.envs.webshop.shop import ObservationMode, Shop
from envhub.envs.webshop.state import ShopState
from envhub.envs.webshop.tasks import GoalIds, SplitBy
from envhub.errors import ConfigError, DataError
from envhub.io.cache import resolve_data_dir
from envhub.validation import NonNegativeFloat, NonNegativeInt, PositiveInt, validated


class WebShopEnv(SimulatedEnv):
    """Search a shop, choose a product's options and buy it. The purchase's score is the reward.

    Args:
        split: `train`, `val`, `test` or `all`.
        data_dir: A folder with the official files, or `"official"` for the downloaded copy.
            By default the catalog is generated.
        catalogue: Which official files to read, `small` or `full`. By default the small ones,
            unless your folder has only the full ones.
        goals: `synthetic`, or `human` for the official crowd-written instructions.
        num_products: How many products to generate (1,000), or to read from the files (all).
        option_values: The values in each option group of a generated product (4, at most 5).
        look_alikes: How many near misses each generated product with goals has (3, at most 3).
        split_by: `goal` for the paper's splits, the default with official data; `product` for
            splits that share no product, the default with generated data.
        winnable_only: Leave out the goals on which their own product can't score 1.
        weighted: Draw synthetic goals by the rarity of their attributes, and not uniformly.
        anchor: What `info["anchor"]` stands for: the `state`, with the chosen options, or the
            `observation`, which is the page's text.
        observation_mode: The original's `text` or `text_rich`, or `compact` for small models.
        num_prev_obs: How many earlier pages to put before the current one.
        num_prev_actions: How many earlier actions to put before the current page.
        page_size: Products on a page of results.
        max_results: Products that a search finds at most.
        suggest_query: List one good search among the admissible actions, in place of free text.
        search_reward: For training, a search earns this divided by the rank of the goal's product,
            less what earlier searches have earned. The score depends on the purchase alone.
    """

    guide = (
        "You are shopping in an online store. Search with search[words], open a product, click "
        "the options that the instruction asks for, then click[buy now]. Click anything on a "
        "page with click[its text]."
    )
    tools = (SEARCH, CLICK)
    simulated = True
    tasks: GoalIds
    _shared = frozenset({"_shop", "_goal", "_state", "_page", "_past"})

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        data_dir: str | os.PathLike[str] | None = None,
        catalogue: Size | None = None,
        goals: GoalSet = "synthetic",
        num_products: PositiveInt | None = None,
        option_values: OptionValues | None = None,
        look_alikes: LookAlikes | None = None,
        split_by: SplitBy | None = None,
        winnable_only: Literal[True, False] = False,
        weighted: Literal[True, False] = False,
        anchor: Literal["state", "observation"] = "state",
        observation_mode: ObservationMode = "text",
        num_prev_obs: NonNegativeInt = 0,
        num_prev_actions: NonNegativeInt = 0,
        page_size: PositiveInt = 10,
        max_results: PositiveInt = 50,
        suggest_query: Literal[True, False] = False,
        search_reward: NonNegativeFloat = 0.0,
        render_mode: Literal[None] = None,
    ) -> None:
        super().__init__(split)
        if weighted and goals == "human":
            raise ConfigError("weighted is for synthetic goals: all human goals weigh the same")
        shape = {"option_values": option_values, "look_alikes": look_alikes}
        products = _choose_products(data_dir, catalogue, goals, num_products, shape)
        index = open_catalogue(products)
        default_split_by: SplitBy = "product" if data_dir is None else "goal"
        split_by = split_by or default_split_by
        self.tasks = GoalIds(index, goals, split, split_by, winnable_only)
        difficulty = {  # each setting that changes the difficulty, with its default
            "split_by": (split_by, default_split_by),
            "winnable_only": (winnable_only, False),
            "weighted": (weighted, False),
            "compact": (observation_mode == "compact", False),
            "page_size": (page_size, 10),
            "max_results": (max_results, 50),
            "suggest_query": (suggest_query, False),
        }
        self.source = f"{products.describe(len(index))}, {goals} goals"
        for name, (value, default) in difficulty.items():
            if value != default:
                self.source += f", {name}" if value is True else f", {name}={value}"
        self._shop = Shop(index, observation_mode, page_size, max_results)
        self._goal_set = goals
        self._weighted = weighted
        self._anchor_on_state = anchor == "state"
        self._suggest_query = suggest_query
        self._num_prev_obs = num_prev_obs
        self._num_prev_actions = num_prev_actions
        self._search_reward = search_reward
        self._state = ShopState()

    @property
    def task_weights(self) -> ArrayLike | None:  # type: ignore[override]
        """The goals' weights, if `weighted`. Few instances are asked, so none keeps them."""
        return self.tasks.rarity() if self._weighted else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._task = self.choose_task(options)
        self._goal = self._shop.catalogue.goals[self._goal_set][int(self._task)]
        self._past: tuple[tuple[str, str], ...] = ()  # (page, the action taken on it)
        self._earned_by_search = 0.0
        self._enter(ShopState())
        return self._page.text, self._info(valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        if depth := max(self._num_prev_obs, self._num_prev_actions):
            self._past = (*self._past, (self._page.text, action))[-depth:]
        state = self._successor(*parse_action(action))
        reward = 0.0
        receipt = {}
        if state is not None:
            product = state.product
            if state.kind == "done" and product:
                chosen = dict(state.options)
                reward, breakdown = score_purchase(self._goal, product, chosen.values())
                purchase = {"asin": product.asin, "options": chosen, "price": product.price}
                receipt = {"reward_info": breakdown, "purchase": purchase}
                state = state._replace(score=reward)
            elif self._search_reward:
                reward = self._reward_search(state.results)
            self._enter(state)
        info = self._info(valid=state is not None) | receipt
        return self._observation(), reward, self._state.kind == "done", False, info

    def expert_action(self) -> str:
        """The next step towards the goal's own product with its best options, from any page."""
        self._require_reset()
        return expert.next_action(self._shop, self._state, self._page, self._goal)

    def _successor(self, verb: str, argument: str) -> ShopState | None:
        if verb == "click":
            return self._shop.click(self._state, self._page, argument, self.np_random)
        if verb == "search" and self._state.kind != "done":
            return self._shop.search(self._state, argument, self.np_random)
        return None

    def _reward_search(self, results: Sequence[int]) -> float:
        if self._goal.position not in results:
            return 0.0
        earlier = self._earned_by_search
        rank = results.index(self._goal.position) + 1
        self._earned_by_search = max(earlier, self._search_reward / rank)
        return self._earned_by_search - earlier

    def _enter(self, state: ShopState) -> None:
        if not self._shop.looks_the_same(self._state, state):
            self._page = self._shop.page(state, self._goal.instruction)
        self._state = state
        if self._suggest_query and state.kind == "start":
            self._page = self._page._replace(actions=(as_pattern(self.expert_action()),))
        # The query is left out, so that GiGPO compares all visits to a page, however reached.
        if state.product:
            place = f"{state.product.asin} {sorted(state.options)}"
        else:
            place = f"{state.page} {state.shown(self._shop.page_size)}"
        self._anchor = f"{self._task} {state.kind} {place}"

    def _observation(self) -> str:
        if not self._past:
            return self._page.text
        parts = []
        for index, (page, action) in enumerate(self._past):
            age = len(self._past) - index
            if age <= self._num_prev_obs:
                parts.append(page)
            if age <= self._num_prev_actions:
                parts.append(action)
        return " [SEP] ".join([*parts, self._page.text])

    def _info(self, valid: bool) -> dict[str, Any]:
        return {
            "task": self._task,
            "source": self.source,
            "instruction": self._goal.instruction,
            "actions": self._page.actions,
            "valid": valid,
            "score": self._state.score,
            "success": self._state.score == 1,
            "anchor": self._anchor if self._anchor_on_state else self._page.text,
        }


def _choose_products(
    data_dir: str | os.PathLike[str] | None,
    size: Size | None,
    goals: GoalSet,
    num_products: int | None,
    shape: dict[str, int | None],
) -> ProductSource:
    if data_dir is None:
        if size or goals == "human":
            asked = f"catalogue={size!r}" if size else "goals='human'"
            raise ConfigError(f"{asked} needs the official files: set data_dir as well")
        settings = {"num_products": num_products, **shape}
        chosen = {name: value for name, value in settings.items() if value is not None}
        return GeneratedProducts(**chosen)
    for name, value in shape.items():
        if value is not None:
            raise ConfigError(f"{name} shapes generated products: leave it out with data_dir")
    folder = resolve_data_dir(data_dir, "webshop")
    if data_dir == "official" and size is None:
        size = "small"
    files = OfficialFiles.find(folder, size, num_products)
    if goals == "human" and files.human is None:
        raise DataError(f"{folder} has no {HUMAN_FILE}: `envhub data webshop` downloads it")
    return files
