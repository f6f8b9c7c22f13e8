"""Compare `envhub preflight --estimate` with the measured memory of small runs on the CPU.

The cases with DeepSpeed are left out unless it is installed.
"""

import importlib
import importlib.util
import sys
import tempfile
from pathlib import Path

from harness import make_parser, report


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1]))  # the tests check the same cases
    peaks = importlib.import_module("tests.support.peaks")
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(peaks.CASES)} (default: all)")
    options = parser.parse_args()
    if unknown := set(options.cases) - peaks.CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    has_zero = importlib.util.find_spec("deepspeed") is not None
    names = options.cases or [n for n in peaks.CASES if has_zero or not n.startswith("zero")]

    comparisons = {}
    for ranks in sorted({peaks.CASES[name].ranks for name in names}):
        with tempfile.TemporaryDirectory() as folder:
            alike = [name for name in names if peaks.CASES[name].ranks == ranks]
            comparisons |= peaks.compare_in_processes(alike, Path(folder))
    results = {
        name: {"peak_megabytes": comparison.update[1] / 1e6}
        | {f"{part}_ratio": pair[0] / pair[1] for part, pair in comparison._asdict().items()}
        for name, comparison in comparisons.items()
    }
    report(results, options.json)


if __name__ == "__main__":
    main()
