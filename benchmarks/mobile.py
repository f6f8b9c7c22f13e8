"""Speed and memory of the simulated phone, through `gym.make`, over all its templates."""

import random
import time

from harness import in_fresh_process, make_parser, peak_megabytes, report


def measure(mode: str, episodes: int) -> dict[str, float]:
    """The expert's episodes are recorded in another environment, and their replay is timed."""
    start = time.process_time()
    import gymnasium as gym

    env = gym.make("envhub:envhub/Mobile-v0", split="all", observation_mode=mode)
    env.reset(seed=0)
    start_up = time.process_time() - start

    teacher = gym.make("envhub/Mobile-v0", split="all", observation_mode="text")
    tasks, rng = teacher.get_wrapper_attr("tasks"), random.Random(0)
    plays = []
    for seed, task in enumerate(rng.choices(tasks.first_of_each(100), k=episodes)):
        teacher.reset(seed=seed, options={"task": task})
        actions, is_over = list[str](), False
        while not is_over:
            actions.append(teacher.get_wrapper_attr("expert_action")())
            is_over = any(teacher.step(actions[-1])[2:4])
        plays.append((seed, task, actions))

    start, wins = time.process_time(), 0.0
    for seed, task, actions in plays:
        env.reset(seed=seed, options={"task": task})
        wins += sum(float(env.step(action)[1]) for action in actions)
    seconds, steps = time.process_time() - start, sum(len(actions) for *_, actions in plays)
    return {
        "steps_per_cpu_second": steps / seconds,  # the resets are in the time, but not in the count
        "steps": steps,
        "expert_success": wins / episodes,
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
    counts = {"screenshot": args.episodes, "text": 5 * args.episodes}
    report({mode: in_fresh_process(measure, mode, n) for mode, n in counts.items()}, args.json)


if __name__ == "__main__":
    main()
