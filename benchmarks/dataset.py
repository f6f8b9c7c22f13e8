"""Time and peak memory of `envhub dataset build` on MobileWorld's bundles, and ten times that.

The episodes of all bundles go into one bundle, once or ten times under new names, so that memory
stays flat only if a single file is streamed.
"""

import gzip
import json
import tempfile
import time
from pathlib import Path

from harness import in_fresh_process, make_parser, peak_megabytes, report

from envhub.integrations.datasets import BuildSettings, build_dataset
from envhub.integrations.datasets.writers.layouts import LAYOUTS
from envhub.io.jsonstream import read_object


def join(bundles: list[Path], times: int, path: Path) -> None:
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write("{")
        for number, bundle in enumerate(bundles * times):
            for name, run in read_object(bundle):
                if name != "_meta":
                    file.write(f"{json.dumps(f'{name}-{number}')}: {json.dumps(run)},")
        file.write('"_meta": {}}')


def measure(bundle: Path, output_format: str) -> dict[str, object]:
    output = bundle.with_name("set.jsonl")
    start = time.perf_counter()
    stats = build_dataset(bundle, output, BuildSettings(output_format=output_format))
    return {
        "episodes": stats.total_trajectories,
        "steps_read": stats.total_steps,
        "steps_written": stats.written_steps,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time(),
        "peak_megabytes": peak_megabytes(),
        "output_megabytes": output.stat().st_size / 1e6,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("bundles", type=Path, help="a folder of *.json.gz")
    parser.add_argument("--output-format", choices=LAYOUTS, default="full_trajectory")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    results = {}
    bundles = sorted(options.bundles.glob("*.json.gz"))
    if not bundles:
        parser.error(f"{options.bundles} has no *.json.gz")
    for times in options.times:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "all.json.gz")
            join(bundles, times, path)
            results[f"times_{times}"] = in_fresh_process(measure, path, options.output_format)
    report(results, options.json)


if __name__ == "__main__":
    main()
