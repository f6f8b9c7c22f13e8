"""Time and peak memory of exports and datasets from a store, at a usual size and ten times that.

The store holds copies of the expert's WebShop episodes, with their prompts.
"""

import tempfile
import time
from pathlib import Path

from harness import in_fresh_process, make_parser, peak_megabytes, report

from envhub.agents import (
    Agent,
    Demonstrator,
    EnvPool,
    Episode,
    EpisodeStore,
    ExpertPlayer,
    MultiTurn,
    RolloutEngine,
)
from envhub.integrations.datasets import build_dataset
from envhub.integrations.exports import export, read_episodes

FORMATS = ("dataset", "jsonl", "sharegpt", "parquet")
TASKS = 50


def demonstrations() -> list[Episode]:
    with EnvPool("envhub/WebShop-v0") as envs:
        workflow = MultiTurn(envs, Demonstrator(ExpertPlayer(), Agent()))
        groups = RolloutEngine().run(workflow, envs.sample_tasks(TASKS))
    return [episode for group in groups for episode in group.episodes]


def measure(store: Path, format: str) -> dict[str, float]:
    output = store.with_name("out.parquet" if format == "parquet" else "out.jsonl")
    start = time.process_time()
    if format == "dataset":
        build_dataset(store, output)
    else:
        export(read_episodes(store), output, format)
    return {
        "cpu_seconds": time.process_time() - start,
        "peak_megabytes": peak_megabytes(),
        "output_megabytes": output.stat().st_size / 1e6,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--episodes", type=int, nargs="+", default=[500, 5_000])
    options = parser.parse_args()
    episodes = demonstrations()
    results = {}
    for count in options.episodes:
        with tempfile.TemporaryDirectory() as folder:
            with EpisodeStore(Path(folder, "episodes.sqlite"), create=True) as store:
                store.add(episodes[number % TASKS] for number in range(count))
            measured = {format: in_fresh_process(measure, store.path, format) for format in FORMATS}
            size = store.path.stat().st_size / 1e6
            results[f"episodes_{count}"] = {"store_megabytes": size, **measured}
    report(results, options.json)


if __name__ == "__main__":
    main()
