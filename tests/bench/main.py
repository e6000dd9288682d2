"""Runs the benchmarks named, or all. Exits with 1 if a target is missed. It needs root.

A benchmark is a file NAME_bench.py, whose run() prints its figures and says if it met its targets.
"""

import importlib
import sys
from pathlib import Path

BENCHMARKS = sorted(
    path.name.removesuffix("_bench.py") for path in Path(__file__).parent.glob("*_bench.py")
)


def main(chosen):
    unknown = set(chosen) - set(BENCHMARKS)
    if unknown:
        sys.exit(f"No benchmark is called {unknown.pop()}. There are: {', '.join(BENCHMARKS)}.")
    met = []
    for name in chosen or BENCHMARKS:
        benchmark = importlib.import_module(f"{name}_bench")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        met.append(benchmark.run())
    sys.exit(0 if all(met) else 1)


main(sys.argv[1:])
