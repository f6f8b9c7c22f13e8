"""How the GPU configs' tasks and prompts compare with the GiGPO paper's, on the official data.

For WebShop, one fixed script plays every goal, and its successes are weighted as each way to draw
goals would weight them. For ALFWorld, the searching expert plays `valid_seen` with long replies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import yaml
from harness import make_parser, report

from envhub.agents import (
    Agent,
    EnvPool,
    ModelPlayer,
    Move,
    MultiTurn,
    PromptTooLong,
    Reply,
    Request,
    RolloutEngine,
    Session,
    TaggedAction,
    Turn,
)
from envhub.components import from_config
from envhub.envs.webshop.commands import as_argument

SHOP = "envhub:envhub/WebShop-v0"
CONFIG = Path(__file__).parents[1] / "configs/alfworld_1.5b.yaml"
SHUFFLES = 1000
ITERATIONS = 150
GROUPS = 16


def script_wins(env: Any, task: str) -> bool:
    """Search for the instruction, open the first hit, click the goal's options, and buy."""
    _, info = env.reset(options={"task": task})
    *_, info = env.step(f"search[{as_argument(info['instruction'])}]")
    env.step(info["actions"][2])  # the first two are the page's buttons
    for value in env.unwrapped._goal.option_values():
        env.step(f"click[{value}]")
    return bool(env.step("click[buy now]")[-1]["success"])


def released_chances(weights: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each goal's chance in WebShop's own draw, which takes the goal after the one it weighed."""
    chances = np.zeros(len(order))
    chances[order[1:]] = weights[order[:-1]]
    chances[order[-1]] += weights[order[-1]]
    return np.asarray(chances / chances.sum())


def measure_webshop(folder: Path) -> dict[str, Any]:
    env: Any = gym.make(SHOP, data_dir=folder, split="all", weighted=True)
    tasks = env.unwrapped.tasks
    weights = env.unwrapped.task_weights
    wins = np.array([script_wins(env, task) for task in tasks])
    rng = np.random.default_rng(0)
    draws = [released_chances(weights, rng.permutation(len(tasks))) for _ in range(SHUFFLES)]
    never_drawn = np.prod([(1 - chances) ** ITERATIONS for chances in draws[:GROUPS]], axis=0)
    with EnvPool(SHOP, {"data_dir": folder}, split="val") as pool:
        held_out = [int(task.id) for task in pool.sample_tasks(128)]
    goals = [env.reset(options={"task": task})[1]["instruction"] for task in tasks]
    trained = set(goals[1500:])
    unshuffled = released_chances(weights, np.arange(len(tasks)))
    return {
        "script_success": {
            "released_draw": fmean(chances @ wins for chances in draws),
            "released_draw_in_webshops_order": unshuffled @ wins,
            "uniform": wins.mean(),
            "held_out_128": wins[held_out].mean(),
            "weighted": np.average(wins, weights=weights),
        },
        "goals_trained_on": {
            "released_draw": 1 - never_drawn.mean(),
            "configs": ITERATIONS * GROUPS / len(tasks),
        },
        "held_out_with_a_training_goals_text": sum(goals[n] in trained for n in held_out),
    }


@dataclass(frozen=True)
class SetReply:
    """A sampler with one reply, which counts a prompt's tokens as a local model does."""

    text: str
    tokenizer: Any
    sizes: list[int]

    async def sample(self, request: Request) -> Reply:
        chat = [{"role": m.role, "content": m.content} for m in request.messages]
        encoded = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        size = len(encoded["input_ids"])
        if request.max_prompt_tokens and size > request.max_prompt_tokens:
            raise PromptTooLong(f"the prompt has {size} tokens")
        self.sizes.append(size)
        return Reply(self.text)


@dataclass(frozen=True)
class WordyExpert:
    """Plays the expert's action through an agent, after 500 tokens of reasoning."""

    agent: Agent
    sampler: SetReply

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        text = f"<think>{' so' * 500}</think><action>{await session.expert_action()}</action>"
        player = ModelPlayer(replace(self.sampler, text=text), self.agent)
        return await player.act(session, turns, seed)


def measure_alfworld(folder: Path, tokenizer_name: str) -> dict[str, Any]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    config = yaml.safe_load(CONFIG.read_text())
    shipped = Agent(**from_config(config["model"]["init_args"]["agent"]))
    listing = "{observation}\n\nAdmissible actions:\n{actions}"
    chat = replace(shipped, system_prompt=None, turn_prompt=listing, reply_format=TaggedAction())
    agents = {"config": shipped, "chat": chat, "chat_untrimmed": replace(chat, trim_history=False)}
    settings = {"data_dir": folder, "expert": "search", "max_episode_steps": 50}
    results = {}
    with EnvPool("envhub/ALFWorld-v0", settings, split="valid_seen") as pool:
        for name, agent in agents.items():
            sizes = list[int]()
            workflow = MultiTurn(pool, WordyExpert(agent, SetReply("", tokenizer, sizes)))
            episodes = [g.episodes[0] for g in RolloutEngine().run(workflow, pool.sample_tasks())]
            results[name] = {
                "episodes": len(episodes),
                "success": fmean(episode.success for episode in episodes),
                "ended_by_the_limit": fmean(e.termination == "prompt_limit" for e in episodes),
                "mean_prompt": fmean(sizes),
                "longest_prompt": max(sizes),
            }
    return results


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--webshop", type=Path, help="a folder with WebShop's small catalog")
    parser.add_argument("--alfworld", type=Path, help="the root of ALFWorld's games")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    if not (options.webshop or options.alfworld):
        parser.error("give --webshop, --alfworld or both")
    results = {}
    if options.webshop:
        results["webshop"] = measure_webshop(options.webshop)
    if options.alfworld:
        results["alfworld"] = measure_alfworld(options.alfworld, options.tokenizer)
    report(results, options.json)


if __name__ == "__main__":
    main()
