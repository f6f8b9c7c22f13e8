"""Success and model calls of each search, with one weak policy and equal budgets.

The policy is a script in a model's place: it plays the expert's move with some chance, and
otherwise any admissible one. Each of its moves counts as a call.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from harness import make_parser, report

from envhub import agents
from envhub.agents import EnvPool, Move, RolloutEngine, Session, Turn, summarise

ENVS = {  # with the step limit, and the chance of the expert's move
    "sokoban": ("envhub/Sokoban-v0", 15, 0.1),
    "alfworld": ("envhub/ALFWorld-v0", 15, 0.2),
}
GUIDED = {
    "beam": agents.BeamSearch,
    "depth_first": agents.DepthFirstSearch,
    "graph": agents.GraphOfThoughts,
    "mcts": agents.MCTS,
}
VALUES = {"rollouts": agents.RolloutValue(), "score": agents.ScoreValue()}


@dataclass(frozen=True)
class WeakPlayer:
    skill: float

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        rng = random.Random(seed)
        if rng.random() < self.skill:
            return Move(await session.expert_action())
        return Move(rng.choice(session.info["actions"]))


def measure(env: str, steps: int, skill: float, tasks: int, budget: int) -> dict[str, object]:
    workflows = {"no_search": agents.MultiTurn, "best_of_n": partial(agents.BestOfN, budget=budget)}
    for name, search in GUIDED.items():
        for value_name, value in VALUES.items():
            workflows[f"{name}_by_{value_name}"] = partial(search, budget=budget, value=value)
    results: dict[str, object] = {}
    with EnvPool(env, {"max_episode_steps": steps}, split="test") as envs:
        for name, make in workflows.items():
            groups = RolloutEngine().run(
                make(envs, WeakPlayer(skill)), envs.sample_tasks(tasks, shuffle=False)
            )
            summary = summarise(episode for group in groups for episode in group.episodes)
            results[name] = {"success": summary.success, "model_calls": summary.model_calls}
    return results


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--tasks", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--budget", type=int, default=200, help="default: %(default)s")
    args = parser.parse_args()
    if min(args.tasks, args.budget) < 1:
        parser.error("--tasks and --budget must be at least 1")
    results = {name: measure(*env, args.tasks, args.budget) for name, env in ENVS.items()}
    report({"tasks": args.tasks, "budget": args.budget, **results}, args.json)


if __name__ == "__main__":
    main()
