"""`python -m benchmarks [NAME...]` runs the named benchmarks or, by default, all speed benchmarks."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.common.timing import describe_machine

PACKAGE_BY_BENCHMARK = {
    path.stem: path.parent.name
    for package in ("speed", "accuracy")
    for path in Path(__file__).parent.glob(f"{package}/[!_]*.py")
}

print(describe_machine())
for name in sys.argv[1:] or sorted(name for name, package in PACKAGE_BY_BENCHMARK.items() if package == "speed"):
    if name not in PACKAGE_BY_BENCHMARK:
        sys.exit(f"unknown benchmark {name!r}: expected one of {', '.join(sorted(PACKAGE_BY_BENCHMARK))}")
    print(f"\n## {name}", flush=True)
    import_module(f"benchmarks.{PACKAGE_BY_BENCHMARK[name]}.{name}").main()
