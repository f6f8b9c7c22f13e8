"""Speed and memory of the simulated phone, through `gym.make`, over all its templates."""

import random
import time

from harness import in_fresh_process, make_parser, peak_megabytes, report

Play = tuple[int, str, list[str]]
"""A seed, a task and its actions."""


def record(episodes: int) -> list[Play]:
    """The expert's episodes, with each template as likely as any other."""
    import gymnasium as gym

    env = gym.make("envhub:envhub/Mobile-v0", split="all", observation_mode="text")
    tasks = env.get_wrapper_attr("tasks")
    rng = random.Random(0)
    plays = []
    templates = {task.split("/")[1]: task.rpartition("/")[0] for task in tasks.first_of_each(1)}
    for seed, prefix in enumerate(rng.choices([*templates.values()], k=episodes)):
        task = f"{prefix}/{rng.randrange(100)}"
        actions = list[str]()
        is_over = False
        env.reset(seed=seed, options={"task": task})
        while not is_over:
            actions.append(env.get_wrapper_attr("expert_action")())
            is_over = any(env.step(actions[-1])[2:4])
        plays.append((seed, task, actions))
    return plays


def measure(mode: str, plays: list[Play]) -> dict[str, float]:
    """Replay episodes. Run it in a fresh process, so that no cache holds their screens."""
    start = time.process_time()
    import gymnasium as gym

    env = gym.make("envhub:envhub/Mobile-v0", split="all", observation_mode=mode)
    env.reset(seed=0)
    start_up = time.process_time() - start

    resetting = 0.0
    stepping = 0.0
    wins = 0.0
    for seed, task, actions in plays:
        start = time.process_time()
        env.reset(seed=seed, options={"task": task})
        between = time.process_time()
        wins += sum(float(env.step(action)[1]) for action in actions)
        resetting += between - start
        stepping += time.process_time() - between
    steps = sum(len(actions) for *_, actions in plays)
    return {
        "steps_per_cpu_second": steps / stepping,
        "steps_per_cpu_second_with_resets": steps / (stepping + resetting),
        "reset_cpu_milliseconds": 1000 * resetting / len(plays),
        "steps": steps,
        "expert_success": wins / len(plays),
        "start_up_cpu_seconds": start_up,
        "peak_megabytes": peak_megabytes(),
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--episodes",
        type=int,
        default=400,
        help="with screenshots; text mode plays five times as many (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.episodes < 1:
        parser.error("--episodes must be at least 1")
    plays = record(5 * args.episodes)
    modes = {"screenshot": plays[: args.episodes], "text": plays}
    report({mode: in_fresh_process(measure, mode, some) for mode, some in modes.items()}, args.json)


if __name__ == "__main__":
    main()
